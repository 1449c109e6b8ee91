"""The lines that close a run in which tests were skipped."""

import subprocess
import sys

import pytest

SUITE = """
import pytest
from tests.support.browser import chromium
from tests.support.skips import NO_PUBLISHED_FILES

@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser

@pytest.mark.parametrize("n", range(3))
def test_page(browser, n): ...

@pytest.mark.parametrize("model", "ab")
def test_golden(model):
    NO_PUBLISHED_FILES.skip(model)

@pytest.mark.skipif(True, reason="needs plain AVX2")
def test_kernel(): ...

@pytest.mark.xfail
def test_plain_expected_failure():
    assert False

def test_plain(): ...
"""


@pytest.fixture
def run(tmp_path, pytestconfig):
    """Runs SUITE under this project's conftest, with nothing on the PATH."""
    (tmp_path / "test_suite.py").write_text(SUITE)
    bare = {"PYTHONPATH": str(pytestconfig.rootpath), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*flags, **variables):
        command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-ra", *flags]
        environment = bare | {"PATH": str(tmp_path)} | variables
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.stdout.splitlines()

    return run


def test_each_cause_has_one_line_just_above_the_total(run):
    *_, page, golden, other, total = run()
    assert page == "Skipped 3 tests of the page: install chromium (apt-get install chromium)."
    assert golden.startswith("Skipped 2 tests of the golden prompts: set PUBLISHED_CHECKPOINTS, or")
    assert other == "Skipped 1 test in test_suite.py: needs plain AVX2."
    assert "1 passed, 6 skipped, 1 xfailed" in total


def test_nothing_is_added_when_nothing_skips(run):
    lines = run("-k", "plain or page", REQUIRE_CHROMIUM="1")
    assert not [line for line in lines if "Skipped" in line]
    assert "1 passed, 3 deselected, 1 xfailed, 3 errors" in lines[-1]
