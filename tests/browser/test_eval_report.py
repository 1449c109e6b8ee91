"""The report of `lorascope eval`, opened as a file."""

import json
import subprocess

import pytest

from tests.support.evaluating import write_rows
from tests.support.images import blotches
from tests.support.scripted_answers import answering_server
from tests.support.server import LORASCOPE
from tests.support.trainer_folders import checkpoint

MARKUP = "</pre><script>document.title = 'ran'</script><img src=x><b>"


@pytest.fixture(scope="module")
def report(style, compiler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")
    blotches(1, (2000, 1500)).save(folder / "a.jpg")
    label = json.dumps({"total": "7.50", MARKUP: "x"})
    rows = [{"image": "a.jpg", "question": "<b>?", "answer": label, MARKUP: MARKUP * 999}] * 14
    with answering_server(style, compiler, folder) as (engine, client):
        answers = {"base": MARKUP, "early": "{}", "late": label.replace("7.50", "<b>7")}
        engine.answer = lambda model, _: answers[model]
        for step, name in ((10, "early"), (20, "late")):
            client.load(name, checkpoint(folder / f"checkpoint-{step}", seed=step))
        data = write_rows(folder / "<b>.jsonl", [*rows, json.dumps(MARKUP)])
        flags = "--url", client.url, "--data", data, "--report", folder / "r.html"
        # Playwright's event loop is running in this thread.
        subprocess.run([LORASCOPE, "eval", "early", "late", *flags], check=True)
    return folder / "r.html"


@pytest.mark.parametrize("width", [360, 1280])
def test_it_stands_alone_fits_the_screen_and_shows_text_as_text(width, report, blank_tab):
    page, requests = blank_tab.page, []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(report.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.inner_text("h1") == "late is the best."
    assert page.locator("#charts circle").count() == 4  # Two checkpoints, by score and by loss.
    assert page.locator("#fields tbody tr").first.inner_text().split() == ["total", *["0.0%"] * 3]
    assert "Row 15" in page.inner_text("#failures")

    worst = page.locator("article").first
    assert (worst.locator("del").first.inner_text(), worst.locator("ins").first.inner_text()) == (
        '"7.50"',
        '"<b>7"',
    )
    assert MARKUP in worst.locator("details").inner_text()
    assert page.locator("script, pre b, dl b").count() == 0
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth)") == [768] * 12
    assert report.stat().st_size < 2**20
