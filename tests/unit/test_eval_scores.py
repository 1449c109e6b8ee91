"""Metrics and statistics, against outside implementations."""

import random

import jiwer
import numpy as np
import pytest
from anls import anls_score
from scipy import stats

from lorascope.cli import eval as command
from lorascope.tasks.eval.fields import marks, name_of
from lorascope.tasks.eval.metrics import ANLS, CER, EXACT, FIELDS, LOSS, METRICS, UNSCORED, Score
from lorascope.tasks.eval.page.chart import chart_of
from lorascope.tasks.eval.page.diff import MAX_SHOWN, diff
from lorascope.tasks.eval.statistics import Sums
from lorascope.tasks.eval.survey import LabelledSet, Survey
from tests.support.evaluating import write_rows


def garbled_pairs(count=300):
    rng = random.Random(0)
    for _ in range(count):
        label = "x" + "".join(rng.choices("aAbé字 1", k=rng.randrange(12))).rstrip()
        kept = (c if rng.random() < 0.7 else rng.choice(["", "z", c + "B"]) for c in label)
        yield label, "".join(kept)


def sums_of(metric, *by_model):
    sums = Sums(metric, len(by_model))
    for row in zip(*by_model, strict=True):
        sums.add([score if isinstance(score, Score) else Score(score) for score in row])
    return sums


def test_the_flag_offers_every_metric():
    assert tuple(METRICS) == command.METRICS


def test_the_character_error_rate_is_jiwers():
    labels, answers = map(list, zip(*garbled_pairs(), strict=True))
    scores = [CER.of_answer([label], a) for label, a in zip(labels, answers, strict=True)]
    assert sums_of(CER, scores).estimate(0).value == pytest.approx(jiwer.cer(labels, answers))


def test_anls_is_the_anls_packages():
    values = set()
    for label, answer in garbled_pairs():
        values.add(value := ANLS.of_answer(["xab", label], answer).value)
        assert value == pytest.approx(anls_score(answer, ["xab", label], threshold=0.5))
    assert len(values) > 10


@pytest.mark.parametrize(
    ("label", "answer", "is_right"),
    [
        ("New York", " new  york.\n", True),
        ("é", "e\u0301", True),
        ("7.50", "7.5", False),
        ("3", "It is 3", False),
        ('{"a": 1, "b": 2}', '{"b":2,"a":1}', True),
        ('{"a": "x"}', '{"a": "X"}', False),
    ],
)
def test_exact_match(label, answer, is_right):
    assert EXACT.of_answer([label], answer).value == is_right


@pytest.mark.parametrize(
    ("label", "answer", "share"),
    [
        ('{"a": "1", "b": null}', '```json\n{"b": null, "a": 1.0}\n```', 1),
        ('{"a": "1"}', '{"a": "1", "invented": 2}', 0.5),
        ('{"a": "007", "b": true, "c": []}', '{"a": "7", "b": 1, "c": {}}', 0),
        ('{"zip": "01234", "n": "1_0"}', '{"zip": 1234, "n": 10}', 0),
        ('{"a": "0.50", "b": -1e2, "c": 0}', '{"a": 0.5, "b": "-100", "c": "0"}', 1),
        ('{"a": "e\u0301"}', '{"a": "é"}', 1),
        ('{"a": {"b": 1}}', '{"a.b": 1}', 0),
        ('{"items": [{"n": 1}, {"n": 2}]}', '{"items": [{"n": 1}]}', 0.5),
        ('{"a": 1}', '{"a": "sNaN"}', 0),
        ('{"a": 1}', "[" * 100_000, 0),
        ("{}", "{}", 1),
        ("{}", "", 0),
        ("unreadable", "unreadable", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_field_accuracy(label, answer, share):
    assert FIELDS.of_answer([label], answer).value == share


def test_the_items_of_a_list_share_a_name():
    assert list(map(name_of, marks('{"a": [{"n": 1}, {"n": 2}]}', None))) == ["a[].n"] * 2


@pytest.mark.parametrize(
    ("labels", "metric"),
    [
        (['{"a": 1}', '<think>Hm.</think>\n{"a": 2}', "none"], FIELDS),
        (["7", "$1,250.00", "B", "(c)"], EXACT),
        (["cat", "Dog"] * 3, EXACT),
        (["Alder Cafe", "Birch Deli", "12"], ANLS),
        (["A whole line of a page, as a scanner has read it out. " * 2], CER),
    ],
)
def test_the_metric_fits_the_labels(labels, metric, tmp_path):
    rows = write_rows(tmp_path / "a.jsonl", [{"query": "?", "answer": label} for label in labels])
    assert Survey.of(LabelledSet(rows)).choice()[0] is metric


@pytest.mark.parametrize(("right", "rows"), [(0, 1), (0, 20), (7, 20), (20, 20), (950, 1000)])
def test_a_shares_interval_is_wilsons(right, rows):
    estimate = sums_of(EXACT, [1] * right + [0] * (rows - right)).estimate(0)
    wanted = stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(wanted))


def test_right_and_wrong_get_mcnemars_test():
    sums = sums_of(EXACT, [1] * 9 + [0] + [1] * 30, [0] * 9 + [1] + [1] * 30)
    lead = sums.compare(0, 1)
    assert (lead.wins, lead.losses, lead.is_clear) == (9, 1, True)
    assert lead.p_value == pytest.approx(stats.binomtest(9, 10).pvalue)
    assert not sums.compare(1, 0).is_clear


def test_other_scores_get_the_paired_t_test():
    rng = np.random.default_rng(0)
    other = rng.uniform(0.2, 0.8, 40)
    one = other + rng.normal(0.03, 0.05, 40)
    lead = sums_of(ANLS, one, other).compare(0, 1)
    assert lead.p_value == pytest.approx(stats.ttest_rel(one, other).pvalue)
    assert lead.is_clear
    assert stats.ttest_ind(one, other).pvalue > 0.05  # Without the pairing it would not show.
    estimate = sums_of(LOSS, one).estimate(0)
    wanted = stats.ttest_1samp(one, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(wanted))


def test_a_rates_interval_agrees_with_the_bootstrap():
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 200, 400)
    edits = rng.binomial(lengths, rng.beta(2, 10, 400))
    estimate = sums_of(CER, list(map(Score, edits, lengths))).estimate(0)
    wanted = stats.bootstrap(
        (edits, lengths),
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        n_resamples=2000,
        rng=rng,
    ).confidence_interval
    assert (estimate.low, estimate.high) == pytest.approx(tuple(wanted), abs=0.002)


def test_a_few_rows_that_agree_prove_nothing():
    assert sums_of(ANLS, [0.9] * 3, [0.8] * 3).compare(0, 1).p_value == 0.25
    assert sums_of(ANLS, [0.9] * 30, [0.9] * 30).compare(0, 1).p_value == 1


def test_a_blank_page_that_is_left_blank_is_a_win():
    pages = ["", "text"] * 20
    honest = [CER.of_answer([page], page) for page in pages]
    inventive = [CER.of_answer([page], page or "made up") for page in pages]
    lead = sums_of(CER, honest, inventive).compare(0, 1)
    assert (lead.wins, lead.losses, lead.is_clear) == (20, 0, True)


def test_a_model_with_no_loss_has_no_estimate():
    sums = sums_of(LOSS, [Score(1, 2)] * 9, [UNSCORED] * 9)
    assert (sums.estimate(1).value, sums.compare(1, 0).is_clear) == (None, False)


def test_a_diff_gives_back_both_texts():
    for label, answer in garbled_pairs(100):
        pieces = diff(label := f"so it is {label}", answer := f"so it is {answer}")
        assert "".join(text for kind, text in pieces if kind != "added") == label
        assert "".join(text for kind, text in pieces if kind != "missing") == answer


@pytest.mark.parametrize("losses", [(2, 0.5, 0.001), (0.9, 0.52, 0.51), (1, 0, 0), (None, 3, 3)])
def test_a_chart_holds_its_points_and_falls_with_the_loss(losses):
    models = [
        {"run": "a", "step": step, "scores": {"loss": {"value": loss, "low": 0, "high": None}}}
        for step, loss in zip((None, 10, 1234), losses, strict=True)
    ]
    early, late = chart_of(LOSS, models).runs["a"]
    assert 0 < early.x < late.x <= 100
    assert 0 <= early.y <= late.y <= late.bottom <= 100
    assert (early.y < late.y) == (losses[1] > losses[2])


def test_a_diff_is_short_and_finds_a_late_fault():
    pieces = diff("word " * 3000 + "seven", "word " * 3000 + "eleven")
    assert pieces[-2:] == [("missing", "seven"), ("added", "eleven")]
    for answer in ("other " * 3000, "word and " * 3000):
        assert sum(len(text) for _, text in diff("word " * 3000, answer)) < 1.5 * MAX_SHOWN
