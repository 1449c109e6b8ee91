"""The plugin's arithmetic, against the normal form written out row by row."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lorascope.core.normal_form import Delta, NormalForm
from lorascope.plugin.adapters.runs import Batch, RunLayer
from lorascope.plugin.adapters.shards import Shard
from lorascope.plugin.kernels.library import build
from tests.support.layers import COLUMNS, DELTAS, ROWS, WEIGHT, WHOLE, expected, joined

CPU = torch.device("cpu")


@pytest.mark.parametrize("kernel", [None, build(torch.float32)], ids=["torch", "kernel"])
@given(st.lists(st.sampled_from([0, *DELTAS]), min_size=1, max_size=12), st.sampled_from([1, 40]))
def test_any_mix_of_rows(kernel, owners, run_length):
    ids = [owner for owner in owners for _ in range(run_length)]
    batch = Batch(kernel)
    layer = RunLayer("layer", batch)
    batch.assign(ids, {n: {"layer": joined(n, WHOLE)} for n in DELTAS}, CPU)
    x = torch.randn(len(ids), COLUMNS)
    before = x.clone()
    y = layer(x, lambda x: x @ WEIGHT.T)
    torch.testing.assert_close(y, expected(x, ids), atol=1e-4, rtol=1e-4)
    assert torch.equal(x, before)


def on_rank(shard, adapter, x):
    batch = Batch()
    batch.assign_all({"layer": joined(adapter, shard)})
    rows, columns = [row for own in shard.own_rows for row in own], list(shard.own_columns)
    return RunLayer("layer", batch)(x[:, columns], lambda x: x @ WEIGHT[rows][:, columns].T)


@given(st.sampled_from(list(DELTAS)))
def test_ranks_that_split_the_columns_add_up(adapter):
    x = torch.randn(3, COLUMNS)
    halves = [Shard((ROWS,), COLUMNS, (range(ROWS),), range(n, n + 4), ROWS) for n in (0, 4)]
    total = sum(on_rank(shard, adapter, x) for shard in halves)
    torch.testing.assert_close(total, expected(x, [adapter] * 3), atol=1e-4, rtol=1e-4)


@given(st.sampled_from(list(DELTAS)))
def test_a_rank_with_half_the_queries_and_a_copy_of_the_only_key_head(adapter):
    x = torch.randn(3, COLUMNS)
    shard = Shard((8, 4, 4), COLUMNS, (range(4, 8), range(8, 12), range(12, 16)), range(8), 12)
    wanted = expected(x, [adapter] * 3)[:, 4:]
    torch.testing.assert_close(on_rank(shard, adapter, x), wanted, atol=1e-4, rtol=1e-4)


def test_a_compiled_file_outlives_its_name(tmp_path):
    a = torch.randn(2, 3)
    form = NormalForm([Delta("head", 0, 2, a=a, b=a[:, :2])], {"tower.norm.weight": a[0]})
    form.save(tmp_path / "file")
    loaded = NormalForm.load(tmp_path / "file")
    (tmp_path / "file").unlink()
    assert torch.equal(loaded.deltas[0].b, a[:, :2])
    assert torch.equal(loaded.parameters["tower.norm.weight"], a[0])
