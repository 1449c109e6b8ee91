"""The kernels' tests once more with AVX2's narrower tiles, whichever CPU this is."""

import pytest

from lorascope.plugin.kernels import library
from tests.unit.test_cpu_kernels import (  # noqa: F401
    test_a_decoder_gives_each_sequence_its_own_adapter_over_several_steps,
    test_a_linear_layer,
    test_a_towers_attention,
    test_adapters_of_any_rank_in_one_call,
)


@pytest.fixture(scope="module", params=library.FORMATS, ids=str)
def kernels(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", "g++ -mno-avx512f")
        built = library.build.__wrapped__(request.param)
    assert built.panel == 16
    return built
