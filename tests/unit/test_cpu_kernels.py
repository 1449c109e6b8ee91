"""The C++ kernels against torch in float64, at sizes around every tile's edge."""

import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from lorascope.core.normal_form import Delta
from lorascope.plugin.adapters.delta_kernel import add_deltas
from lorascope.plugin.adapters.fused_decoder import FusedDecoder
from lorascope.plugin.adapters.runs import Batch
from lorascope.plugin.adapters.shards import LayerDelta
from lorascope.plugin.kernels import library
from lorascope.plugin.kernels.attention import full_attention
from lorascope.plugin.kernels.matrix import Matrix, layer_matrix
from lorascope.vllm_compat import layers
from lorascope.vllm_compat.decoders import Layer, Step, plain_decoders

few_examples = settings(max_examples=30)


@pytest.fixture(scope="module", params=library.FORMATS, ids=str)
def kernels(request):
    return library.build(request.param)


@pytest.fixture(scope="module", autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def error_of(actual, exact):
    """In units of what the format's rounding explains."""
    rounding = 0.02 if actual.dtype is torch.bfloat16 else 1e-5
    worst = (actual.double() - exact).abs().max()
    return float(worst / exact.abs().max()) / rounding


def random(kernels, *shape):
    return torch.randn(shape).to(kernels.dtype)


@few_examples
@given(
    rows=st.sampled_from([1, 4, 5, 11, 13, 121, 247]),
    words=st.integers(1, 40),
    outputs=st.integers(2, 100),
    has_bias=st.booleans(),
    is_bfloat16=st.booleans(),
)
def test_a_linear_layer(kernels, rows, words, outputs, has_bias, is_bfloat16):
    inputs = words * kernels.per_word
    weight, x = random(kernels, outputs, inputs), random(kernels, 2, inputs, rows).mT
    weight = weight.bfloat16().to(kernels.dtype) if is_bfloat16 else weight
    bias = random(kernels, outputs) if has_bias else None
    exact = x.double() @ weight.double().T + (bias if has_bias else 0)
    matrix = Matrix.of(weight, kernels, is_bfloat16 and kernels.dtype is torch.float32)
    assert error_of(matrix(x, None, bias), exact) < 1
    assert matrix(x[:0], None, bias).shape == (0, rows, outputs)


def test_a_weight_is_never_rounded():
    kernels, weight = library.build(torch.float32), torch.randn(32, 8).bfloat16().float()
    assert layer_matrix(kernels, weight).nbytes == weight.nbytes / 2
    weight[31, 7] = 1 + 2**-10
    assert layer_matrix(kernels, weight).nbytes == weight.nbytes


def test_bfloat16_rounds_as_torch_does_and_keeps_what_is_not_finite():
    kernels = library.build(torch.bfloat16)
    x = torch.randn(500, 2).bfloat16()
    x[:3, 0] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    y = Matrix.of(x.new_ones(1, 2), kernels)(x, None, None)
    torch.testing.assert_close(y[:, 0], x[:, 0] + x[:, 1], atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("inputs", "dtype"), [(6, None), (8, torch.half)])
def test_an_input_that_would_be_misread_is_refused(kernels, inputs, dtype):
    x = torch.zeros(2, inputs, dtype=dtype or kernels.dtype)
    with pytest.raises(ValueError, match="8 inputs"):
        Matrix.of(random(kernels, 16, 8), kernels)(x, None, None)


@few_examples
@given(
    lengths_and_ranks=st.lists(
        st.tuples(st.sampled_from([1, 2, 7, 31, 130]), st.integers(1, 35)), min_size=1, max_size=4
    ),
    words=st.integers(1, 20),
    slices=st.lists(st.integers(1, 50), min_size=1, max_size=3),
)
def test_adapters_of_any_rank_in_one_call(kernels, lengths_and_ranks, words, slices):
    rows, width = sum(length + 1 for length, _ in lengths_and_ranks), sum(slices)
    inputs = words * kernels.per_word
    x, y = random(kernels, rows, inputs), random(kernels, rows, width)
    exact, runs, first = y.double(), [], 0
    for length, rank in lengths_and_ranks:
        own, deltas, start = slice(first, first + length), [], 0
        for size in slices:
            a, b = random(kernels, rank, inputs), random(kernels, size, rank)
            scale = torch.randn(size)
            deltas.append(Delta("layer", start, start + size, a, b, scale=scale, shift=-scale))
            part = exact[own, start : start + size]
            part.copy_((part + x[own].double() @ (b.double() @ a.double()).T) * scale - scale)
            start += size
        runs.append((own, LayerDelta.join(deltas, width, kernels.dtype)))
        first += length + 1  # A row of the base model lies between two runs.
    assert add_deltas(kernels, y, x, runs)
    assert error_of(y, exact) < 1


@few_examples
@given(
    count=st.integers(1, 3),
    length=st.sampled_from([1, 2, 15, 33, 64, 101]),
    width=st.sampled_from([2, 16, 64, 72]),
    scale=st.sampled_from([0.1, 100.0]),
)
def test_a_towers_attention(kernels, count, length, width, scale):
    qkv = random(kernels, count, length, 3 * 2 * width)
    three = [x.view(count, length, 2, width) for x in qkv.chunk(3, dim=-1)]
    scale = min(scale, 1) if kernels.dtype is torch.float32 else scale  # Its sums round too.
    exact = scaled_dot_product_attention(*(x.double().transpose(1, 2) for x in three), scale=scale)
    if (out := full_attention(kernels, *three, scale)) is None:
        assert 1 in (count, length)  # torch may give such a dimension any stride.
    else:
        assert error_of(out, exact.transpose(1, 2)) < 1


def test_attention_across_two_lengths_is_left_to_torch(kernels):
    query, key = random(kernels, 2, 5, 2, 16), random(kernels, 2, 7, 2, 16)
    assert full_attention(kernels, query, key, key, 1.0) is None


class SmallDecoder:
    """Two layers, as `vllm_compat.decoders.Decoder` shows them, and their arithmetic in torch."""

    heads, kv_heads, head_size, scale, epsilon = 6, 2, 32, 0.2, 1e-5
    WIDTH, BLOCK = 40, 32
    SHAPES = (None, (320, 40), (40, 192), None, (128, 40), (40, 64))

    def __init__(self, kernels):
        self.kernels, self.weights = kernels, {}
        # What earlier requests left in the cache must not show.
        caches = torch.full((2, 12, 2, self.BLOCK, 64), torch.nan, dtype=kernels.dtype)
        self.layers = [
            Layer([self._step(f"{n}.{m}", shape) for m, shape in enumerate(self.SHAPES)], attention)
            for n, attention in enumerate(SimpleNamespace(kv_cache=cache) for cache in caches)
        ]

    def _step(self, name, shape):
        vector = random(self.kernels, shape[0] if shape else self.WIDTH)
        weight = shape and random(self.kernels, *shape) / 8
        self.weights[name] = weight, vector
        return Step(name, shape and Matrix.of(weight, self.kernels), vector)

    def adapter(self, rank):
        deltas = {}
        for name, (weight, _) in self.weights.items():
            if weight is None:
                deltas[name] = LayerDelta(gain=torch.randn(self.WIDTH) / 4)
                continue
            (rows, inputs), near_one = weight.shape, lambda size: 1 + torch.randn(size) / 4
            a, b = random(self.kernels, rank, inputs) / 8, random(self.kernels, rows, rank) / 8
            delta = Delta(name, 0, rows, a, b, near_one(rows), near_one(rows), near_one(inputs))
            deltas[name] = LayerDelta.join([delta], rows, self.kernels.dtype)
        return deltas

    def rotations(self, positions):
        angles = positions[:, None] * 0.7 ** torch.arange(self.head_size // 2)
        return torch.cat([angles.cos(), angles.sin()], dim=1).to(self.kernels.dtype)

    def sequence_tables(self):
        return self.tables

    def expected(self, x, deltas):
        def apply(name, x):
            (weight, vector), own = self.weights[name], deltas.get(name, LayerDelta())
            if weight is None:
                gain = 0 if own.gain is None else own.gain
                return rms_norm(x, [self.WIDTH], vector.double() + gain, self.epsilon)
            if own.a is None:
                return x @ weight.double().T + vector
            whole = weight.double().T + own.a.double() @ own.b[0][2].double()
            return (x * own.input_scale @ whole + vector) * own.scale + own.shift

        cos, sin = self.rotations(torch.arange(len(x))).double().chunk(2, dim=1)

        def rotate(heads):
            one, other = heads.chunk(2, dim=-1)
            return torch.cat([one * cos - other * sin, other * cos + one * sin], dim=-1)

        x = x.double()
        for n in range(len(self.layers)):
            qkv = apply(f"{n}.1", apply(f"{n}.0", x)).view(len(x), -1, self.head_size)
            q, k, v = qkv.transpose(0, 1).split([6, 2, 2])
            attended = scaled_dot_product_attention(
                rotate(q), rotate(k), v, is_causal=True, scale=self.scale, enable_gqa=True
            )
            x = x + apply(f"{n}.2", attended.transpose(0, 1).flatten(1))
            gates, values = apply(f"{n}.4", apply(f"{n}.3", x)).chunk(2, dim=1)
            x = x + apply(f"{n}.5", silu(gates) * values)
        return x


def test_a_decoder_gives_each_sequence_its_own_adapter_over_several_steps(kernels):
    torch.manual_seed(0)
    decoder, batch = SmallDecoder(kernels), Batch(kernels)
    batch.layers.update(decoder.weights)
    fused = FusedDecoder(decoder, kernels, batch, {name: name for name in decoder.weights})
    adapters, owners = {1: decoder.adapter(3), 2: decoder.adapter(40)}, [1, 0, 2]
    inputs, done = [random(kernels, 128, decoder.WIDTH) for _ in owners], [0, 0, 0]
    exact = [decoder.expected(x, adapters.get(n, {})) for x, n in zip(inputs, owners, strict=True)]
    blocks = torch.randperm(12, dtype=torch.int32).view(3, 4)
    for counts in ([33, 1, 97], [1, 1, 1], [1, 70, 4], [30, 1, 1]):
        spans = [torch.arange(at, at + count) for at, count in zip(done, counts, strict=True)]
        done = [int(span[-1]) + 1 for span in spans]
        slots = [blocks[n, span // 32] * 32 + span % 32 for n, span in enumerate(spans)]
        starts = torch.tensor([0, *counts]).cumsum(0).int()
        decoder.tables = starts, torch.tensor(done).int(), blocks, torch.cat(slots)
        batch.assign([owners[n] for n, span in enumerate(spans) for _ in span], adapters, None)
        y = fused(torch.cat([inputs[n][span] for n, span in enumerate(spans)]), torch.cat(spans))
        assert error_of(y, torch.cat([exact[n][span] for n, span in enumerate(spans)])) < 2
    assert error_of(y[:30], decoder.expected(inputs[0], {})[spans[0]]) > 10


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_a_decoder_of_the_transformers_backend_is_left_alone(kind):
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(kind, num_hidden_layers=1)
        )
    assert not list(plain_decoders(model))


def test_a_towers_layer_gets_each_tile_with_its_own_mask(monkeypatch):
    class Idefics2EncoderLayer(torch.nn.Module):
        def forward(self, hidden, attention_mask):
            assert len(hidden) == 1
            return hidden * attention_mask

    layers.encode_tile_by_tile(layer := Idefics2EncoderLayer())
    assert "forward" not in vars(layer)  # It only has the name of vLLM's class.
    monkeypatch.setattr(layers, "TOWER_LAYERS", {"towers": "Layer"})
    monkeypatch.setitem(
        sys.modules, "towers", SimpleNamespace(__spec__=object(), Layer=Idefics2EncoderLayer)
    )
    layers.encode_tile_by_tile(layer)
    hidden, mask = torch.randn(3, 4, 5), torch.randn(3, 1, 5)
    assert torch.equal(layer(hidden, attention_mask=mask), hidden * mask)


def test_the_library_is_kept_for_the_next_start_with_the_same_compiler(monkeypatch, tmp_path):
    (tmp_path / "one.cpp").write_text('extern "C" long panel_columns() { return COLUMNS; }')
    monkeypatch.setattr(library, "FOLDER", tmp_path)
    monkeypatch.setattr(library, "ARGUMENT_COUNTS", {})

    def build(columns, cache="cache"):
        monkeypatch.setenv("CXX", f"g++ -DCOLUMNS={columns}")
        monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / cache))
        built = library.build.__wrapped__(torch.float32)
        return built.panel, built._name.startswith(str(tmp_path / cache))

    assert [build(1), build(1), build(2)] == [(1, False), (1, True), (2, False)]
    [*_, damaged] = sorted(tmp_path.rglob("*.so"), key=lambda path: path.stat().st_mtime_ns)
    damaged.write_bytes(b"")
    assert [build(2), build(2)] == [(2, False), (2, True)]
    assert build(1, cache="one.cpp") == (1, False)  # No folder can be made there.


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "g++ 'open"])
def test_without_a_compiler_there_is_one_warning_and_no_library(compiler, monkeypatch, caplog):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(library, "build", library.build.__wrapped__)
    monkeypatch.setattr(library.log, "handlers", [caplog.handler])
    monkeypatch.setattr(library.log, "propagate", False)
    assert library.load_library(torch.float32) is None
    assert caplog.text.count("install g++") == 1
