"""The verdict of `lorascope verify`, on scores whose causes are known."""

import random

import pytest

from lorascope.core.naming import Part
from lorascope.tasks.verify.verdict import Expected, compare, distance

PLACES = [(question, (7,) * length) for question in range(3) for length in range(16)]
NOISE = 0.05
LANGUAGE, TOWER, PROJECTOR = Part.LANGUAGE, Part.TOWER, Part.PROJECTOR


def total(sizes):
    """The sum of one random pattern for each name, each of the given size."""
    scores = {place: dict.fromkeys(range(20), -5.0) for place in PLACES}
    for name, size in sizes.items():
        chance = random.Random(str(name))
        for step in scores.values():
            shared = chance.gauss(0, size / 2**0.5)  # As softmax moves all tokens together.
            step.update({t: v + shared + chance.gauss(0, size / 2**0.5) for t, v in step.items()})
    return scores


def judged(effects, served=(), noise=NOISE):
    """`served` gives the sizes that differ on the server."""
    without = {part: total(effects | {part: 0}) for part in effects}
    expected = Expected(total(effects), total({}), without, noise)
    result = compare(total(effects | {"noise": noise} | dict(served)), expected)
    return result, {part: judgement.finding for part, judgement in result.parts.items()}


def test_a_whole_adapter_matches():
    result, findings = judged({LANGUAGE: 1, TOWER: 0.3})
    assert (result.verdict, findings) == ("match", {LANGUAGE: "present", TOWER: "present"})
    assert (result.error, result.effect) == pytest.approx((NOISE, 1.04), rel=0.2)
    assert result.tokens == len(PLACES)


def test_a_missing_part_is_named_though_the_error_looks_like_noise():
    result, findings = judged({LANGUAGE: 1, PROJECTOR: 2 * NOISE}, {PROJECTOR: 0})
    assert result.error < 3 * NOISE
    assert (result.verdict, findings) == ("mismatch", {LANGUAGE: "present", PROJECTOR: "missing"})


def test_a_large_gap_neither_blames_nor_clears_a_small_part():
    result, findings = judged({LANGUAGE: 1, TOWER: 0.2}, {LANGUAGE: 0})
    assert (result.verdict, findings[LANGUAGE]) == ("mismatch", "missing")
    assert findings[TOWER] in ("faint", "unclear")


def test_two_small_missing_parts_are_no_match():
    small = dict.fromkeys([TOWER, PROJECTOR], 2 * NOISE)
    result, findings = judged({LANGUAGE: 1} | small, dict.fromkeys(small, 0))
    assert result.error < 4 * NOISE
    assert (result.verdict, findings[TOWER]) == ("inconclusive", "unclear")


@pytest.mark.parametrize("share", [0.7, 2])
def test_a_wrong_scale_is_a_mismatch(share):
    assert judged({LANGUAGE: 1}, {LANGUAGE: share})[0].verdict == "mismatch"


def test_a_faint_part_is_not_vouched_for():
    result, findings = judged({LANGUAGE: 1, TOWER: NOISE / 2})
    assert (result.verdict, findings[TOWER]) == ("match", "faint")


@pytest.mark.parametrize(("effect", "noise"), [(2 * NOISE, NOISE), (0, NOISE), (0, 0)])
def test_an_effect_near_the_noise_is_never_a_match(effect, noise):
    assert judged({LANGUAGE: effect}, noise=noise)[0].verdict == "inconclusive"


def test_only_the_same_answer_so_far_is_compared():
    ours = {(0, ()): {1: -1.0}, (0, (1,)): {1: -1.0}}
    assert distance(ours, {(0, ()): {1: -1.5}, (0, (2,)): {1: -9.0}}) == 0.5


def test_a_token_off_the_other_list_counts_for_the_least_that_it_must_differ():
    other = {(0, ()): {2: -1.0, 3: -4.0}}
    assert distance({(0, ()): {1: -1.0}}, other) == 3
    assert distance({(0, ()): {1: -6.0}}, other) == 0
