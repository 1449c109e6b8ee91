"""Learning a model's layout from vLLM's own class, so that no layer's name is typed out here."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from torch import Tensor

from lorascope.core.errors import CannotRunError, StartupError
from lorascope.core.layout import Layout, Span
from lorascope.core.naming import Naming, Part, bare_path
from lorascope.core.token_rows import VOCABULARY_PARTS
from lorascope.engine.vllm.load_trace import Copy, LoadTrace, trace_loading
from lorascope.engine.vllm.mixtures import read_mixtures
from lorascope.engine.vllm.model import VllmModel, as_startup_error
from lorascope.model.module_paths import loaded_paths
from lorascope.model.quantization import with_unpacked_shapes
from lorascope.plugin.adapters.parts import Parts
from lorascope.plugin.adapters.survey import find_layers, find_parameters
from lorascope.vllm_compat.meta_model import meta_model, require_every_weight, require_weight_files

CACHE_SCALES = ("k_scale", "v_scale", "q_scale", "kv_scale", "prob_scale")


def read_layout(model: VllmModel) -> Layout:
    usual, stored = Naming(model.family.modules), _as_if_unquantized(model)
    # Experts go by their decoder layer, and a mixture has tens of thousands of them.
    traced = {name: tensor for name, tensor in stored.items() if ".experts." not in name}
    loaded = loaded_paths(model.checkpoint.folder, traced)  # vLLM may yet patch that class.
    with _as_refusal(), meta_model(model.config) as live:
        if model.checkpoint.location.is_local:
            require_weight_files(live, model.checkpoint.folder)
        trace, parts = trace_loading(live, traced), Parts(live, usual)
        if trace.filled is not None and not model.quantization:
            experts = {name for name, _ in live.named_parameters() if ".experts." in name}
            require_every_weight(live, trace.filled | experts)
        layers = {name: layer.shape for name, layer in find_layers(live, parts).items()}
        swappable, mixtures = find_parameters(live, parts), read_mixtures(model, live)
    names = {name: _canonical(name, trace, parts, usual) for name in traced}
    naming = usual.knowing([*names.items(), *((p, names[n]) for n, p in loaded.paths.items())])
    spans: dict[str, Sequence[Span]] = {
        part: [Span(0, layers[part].slice_sizes[0], part.value, 0)]
        for part in VOCABULARY_PARTS
        if part in layers
    }
    parameters = {}
    for name, copies in trace.copies.items():
        own, shape = list(_joined(_spans(copies, parts))), stored[name].shape
        live_name = parts.name(copies[0].parameter)
        if name.endswith(".weight") and len(shape) == 2 and _is_whole(own, layers, shape[0]):
            spans[names[name].removesuffix(".weight")] = own
        elif len(copies) == 1 and live_name in swappable and swappable[live_name].shape == shape:
            parameters[names[name]] = live_name
    left_out = (names[name] for name in traced.keys() - trace.copies.keys() - trace.rebuilt)
    # A tied head is left out too, but only because vLLM has its values already.
    unused = frozenset(name for name in left_out if Part.of(name) not in VOCABULARY_PARTS)
    reordered = frozenset(names[name].removesuffix(".weight") for name in loaded.reordered)
    norms = sum(p.numel() for name, p in swappable.items() if Part.of(name) is Part.LANGUAGE)
    return Layout(naming, layers, spans, parameters, unused, mixtures, reordered, norms)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        with as_startup_error():
            yield
    except CannotRunError:
        raise
    except StartupError as error:
        raise CannotRunError(str(error)) from error


def _as_if_unquantized(model: VllmModel) -> Mapping[str, Tensor]:
    checkpoint = model.checkpoint
    tensors = with_unpacked_shapes(checkpoint.stored_tensors, checkpoint.quantization)
    if not checkpoint.quantization:
        return tensors

    def is_for_quantization(name: str) -> bool:
        module, _, leaf = name.rpartition(".")
        weight = tensors.get(f"{module}.weight")
        is_in_matrix = weight is not None and weight.ndim == 2
        return leaf in CACHE_SCALES or (is_in_matrix and leaf not in ("weight", "bias"))

    return {name: tensor for name, tensor in tensors.items() if not is_for_quantization(name)}


def _canonical(stored: str, trace: LoadTrace, parts: Parts, usual: Naming) -> str:
    """The usual name, unless vLLM puts the tensor in another part than that name says."""
    name = usual.canonical(stored)
    if stored not in trace.copies or Part.of(name) in VOCABULARY_PARTS:
        return name
    part = parts.of(trace.copies[stored][0].parameter)
    if part in (Part.of(name), Part.OTHER):
        return name
    return f"{part}.{stored.rpartition('.')[2] if part in VOCABULARY_PARTS else bare_path(stored)}"


def _spans(copies: Iterable[Copy], parts: Parts) -> list[Span]:
    return [
        Span(copy.start, copy.stop, parts.name(copy.parameter.rpartition(".")[0]), copy.offset)
        for copy in sorted(set(copies), key=lambda copy: (copy.parameter, copy.offset))
    ]


def _is_whole(spans: Sequence[Span], layers: Container[str], rows: int) -> bool:
    """Whether an adapter can change each row of a matrix, wherever vLLM has a copy of it."""
    copied = sum(span.stop - span.start for span in spans)
    return copied >= rows and all(span.layer in layers for span in spans)


def _joined(spans: Sequence[Span]) -> Iterator[Span]:
    """vLLM copies a matrix that covers several slices one slice at a time."""
    run = spans[0]
    for span in spans[1:]:
        shift, next_shift = run.offset - run.start, span.offset - span.start
        if (span.layer, span.start, next_shift) == (run.layer, run.stop, shift):
            run = replace(run, stop=span.stop)
        else:
            yield run
            run = span
    yield run
