from benchmarks.chart import PAGE, chart


def test_the_chart_shows_the_published_figures():
    assert PAGE.with_suffix(".svg").read_text() == chart(PAGE.read_text()), "Run `make chart`."
