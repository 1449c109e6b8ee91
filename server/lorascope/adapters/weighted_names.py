"""The values of `blend` and `split` in lorascope.yaml, in the forms that people type."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

from lorascope.config.settings import check_model_name
from lorascope.core.request import MAX_PARTS, MAX_SCALE

MAX_SHARE = 10**9
NUMBER_KEYS = {"scale", "share", "weight"}  # Beside `name`, in a list.
EXAMPLE = "give each name a number, as in {a: 3, b: 1}, with a space after the colon"

WeightedNames = tuple[tuple[str, float], ...]


def _scales(value: Any) -> WeightedNames:
    scales = tuple((name, _number(typed)) for name, typed in _pairs(value))
    if any(abs(scale) > MAX_SCALE for _, scale in scales):
        raise ValueError(f"each scale must be from -{MAX_SCALE} to {MAX_SCALE}")
    return scales


def _shares(value: Any) -> WeightedNames:
    """As fractions of the whole, rounded so that 90 to 10 is the same as 0.9 to 0.1."""
    pairs = _pairs(value)
    has_percent = any(map(_is_percent, (typed for _, typed in pairs)))
    shares = {name: _number(typed, percent=1) for name, typed in pairs}
    if len(shares) < len(pairs):
        raise ValueError("a name is there twice, so remove one")
    if not all(0 <= share <= MAX_SHARE for share in shares.values()) or not any(shares.values()):
        raise ValueError(f"each share must be from 0 to {MAX_SHARE:,}, and one above 0")
    total = math.fsum(shares.values())
    if has_percent and abs(total - 100) > 1:  # Three times 33% will do.
        raise ValueError(f"its percentages come to {total:g}, so make them 100 or drop the % signs")
    return tuple((name, round(share / total, 12)) for name, share in sorted(shares.items()))


def _pairs(value: Any) -> list[tuple[str, Any]]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    if len({isinstance(item, dict) for item in items}) > 1:
        raise ValueError(EXAMPLE)
    pairs = [(_name(name), typed) for item in items for name, typed in _pairs_in(item)]
    if not 0 < len(pairs) <= MAX_PARTS:
        raise ValueError(f"it takes 1 to {MAX_PARTS} names, as in {{a: 3, b: 1}}")
    return pairs


def _pairs_in(item: Any) -> Iterator[tuple[Any, Any]]:
    if not isinstance(item, dict):
        yield item, 1
        return
    keys = {str(key).lower(): value for key, value in item.items()}
    others = [key for key in keys if key != "name"]
    is_named = "name" in keys and (len(others) == 1 or isinstance(keys["name"], str))
    if is_named and len(others) <= 1 and NUMBER_KEYS.issuperset(others):
        yield keys["name"], keys[others[0]] if others else 1
    else:
        yield from item.items()


def _name(typed: Any) -> str:
    if isinstance(typed, bool) or not isinstance(typed, str | int):  # 1.10 has become 1.1.
        raise ValueError("each name must be text, so put it in quotes")
    if "\N{NO-BREAK SPACE}" in str(typed):  # Web pages have them, and YAML takes one for a letter.
        raise ValueError("it has a no-break space, so type a plain one in its place")
    return check_model_name(str(typed))


def _is_percent(typed: Any) -> bool:
    return isinstance(typed, str) and typed.rstrip().endswith("%")


def _number(typed: Any, percent: int = 100) -> float:
    """`percent` is how many percent make 1."""
    if typed is None:
        raise ValueError(EXAMPLE)
    try:
        number = float(str(typed).strip().removesuffix("%"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("each value must be a number, such as 2, 0.5 or 50%")
    return number / percent if _is_percent(typed) else number


Scales = Annotated[WeightedNames | None, BeforeValidator(_scales)]
Shares = Annotated[WeightedNames | None, BeforeValidator(_shares)]
