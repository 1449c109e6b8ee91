"""Why tests skip, and the lines that say so at the end of a run."""

from collections import Counter
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Cause:
    reason: str
    subject: str
    remedy: str

    def skip(self, detail=None):
        __tracebackhide__ = True
        pytest.skip(f"{self.reason}: {detail}" if detail else self.reason)


NO_CHROMIUM = Cause(
    "No chromium on the PATH", "the page", "install chromium (apt-get install chromium)"
)
NO_PUBLISHED_FILES = Cause(
    "No published files",
    "the golden prompts",
    "set PUBLISHED_CHECKPOINTS, or let the tests reach the model hub",
)


def closing_lines(skipped_reports):
    """One line for each cause, however many tests, files and details it has."""
    counts = Counter(map(_explanation, skipped_reports))
    return [f"Skipped {n} test{'s' * (n > 1)} {text}." for text, n in counts.most_common()]


def _explanation(report):
    reason = report.longrepr[2].removeprefix("Skipped: ")
    for cause in (NO_CHROMIUM, NO_PUBLISHED_FILES):
        if reason.startswith(cause.reason):
            return f"of {cause.subject}: {cause.remedy}"
    return f"in {report.nodeid.partition('::')[0]}: {reason.rstrip('.')}"
