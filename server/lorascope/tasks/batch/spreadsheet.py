"""Keeping a CSV's cell from being run as a formula, or changed into a number or a date."""

import re

MARK = "'"
FORMULA = re.compile(r"['\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")  # Also at full width.
UNCHANGED_NUMBER = re.compile(r"(?=.{1,11}\Z)(0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d*[1-9])", re.ASCII)
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Such as 007, 7.50, 1/2, $5, 1e5, 3 pm and MAR1.
CONVERTED = re.compile(rf"(?=.*\d)[\W\d]*+((e|t|[ap]m|{MONTH})[\W\d]*+)?|true|false", re.IGNORECASE)


def as_text(cell: str) -> str:
    """Taking off a leading `MARK` always gives the cell back."""
    is_at_risk = FORMULA.match(cell) or CONVERTED.fullmatch(cell.strip())
    return MARK + cell if is_at_risk and not UNCHANGED_NUMBER.fullmatch(cell) else cell
