import pytest

from lorascope.adapters.compiler import Compiler
from lorascope.checkpoint.hub import Location
from lorascope.checkpoint.model import Checkpoint
from tests.support.styles import style_of


@pytest.fixture(scope="session")
def checkpoint(tiny_model):
    return Checkpoint(Location(str(tiny_model)))


@pytest.fixture(scope="session")
def style(tiny_model):
    return style_of(tiny_model)


@pytest.fixture(scope="session")
def compiler(checkpoint, style, tmp_path_factory):
    return Compiler(checkpoint, style, tmp_path_factory.mktemp("compiled"))
