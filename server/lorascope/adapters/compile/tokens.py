"""Trainable tokens and resized vocabularies.

The adapter's embedding and head are compiled at their own size, like any other matrix. What lies
within the base's rows stays a delta, and the rest is multiplied out to whole rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from lorascope.adapters.compile.base_weights import PLAIN_FLOATS, BaseWeights, Block, Target
from lorascope.adapters.compile.keys import ModuleTensors
from lorascope.adapters.compile.methods import Fault, MatrixTuning, Method, TensorError
from lorascope.adapters.compile.vocabulary_size import (
    TOKENS_ROLE,
    indices_for,
    missing_rows,
    vocabulary_size,
)
from lorascope.core.errors import AdapterRefusedError
from lorascope.core.naming import Part
from lorascope.core.normal_form import Delta
from lorascope.core.token_rows import VOCABULARY_PARTS, Rows, TokenRows
from lorascope.model.added_tokens import AddedTokens


class TokenBuilder:
    def __init__(
        self,
        method: Method,
        base: BaseWeights,
        modules: Mapping[str, ModuleTensors],
        added: AddedTokens,
    ) -> None:
        self._method, self._base = method, base
        canonical = {name: base.naming.canonical(name) for name in modules}
        self._parts = {name: Part(c) for name, c in canonical.items() if c in VOCABULARY_PARTS}
        own = {part: modules[name] for name, part in self._parts.items()}
        self._targets = {part: t for part in VOCABULARY_PARTS if (t := base.target(part))}
        self._base_size = min(map(_tokens_of, self._targets.values()), default=0)
        self._size = vocabulary_size(method, base, own, added, self._base_size)
        has_rows = any(TOKENS_ROLE in module.tuned for module in own.values())
        self._is_needed = self._size != self._base_size or has_rows or bool(method.trained_tokens)
        self._trained: dict[Part, Rows] = {}
        self._new: dict[Part, Rows] = {}
        self._biases: dict[Part, Tensor | None] = {}
        self._own_copies: set[Part] = set()
        self._head_delta = Delta(Part.HEAD, 0, 0)

    def takes(self, name: str) -> bool:
        return self._is_needed and self._parts.get(name) in self._targets

    def add(self, name: str, module: ModuleTensors) -> Iterator[Delta]:
        """Keep the module's own rows, and give what it does to the base's."""
        part, tuned = self._parts[name], dict(module.tuned)
        if module.saved.keys() - {"weight", "bias"}:
            raise TensorError(Fault.UNKNOWN)
        if (values := tuned.pop(TOKENS_ROLE, None)) is not None:
            if tuned:
                raise TensorError(Fault.CONFIG, "trainable tokens allow no other tuning")
            self._trained[part] = self._trained_rows(part, name, values)
        if self._method.saves(name):
            self._own_copies.add(part)
        paths = (name,) if module.path == name else (name, module.path)
        weight, bias = module.saved.get("weight"), module.saved.get("bias")
        resized = self._resized(part)
        whole = MatrixTuning(self._method, paths, resized, tuned, weight, bias).delta()
        if not all(tensor.isfinite().all() for tensor in whole.tensors.values()):
            raise TensorError(Fault.NOT_FINITE)
        self._keep_new_rows(resized, whole)
        if part is Part.HEAD:
            self._head_delta = whole
        return self._targets[part].split(self._at_base_size(part, whole))

    def finish(self) -> TokenRows | None:
        if not self._is_needed:
            return None
        shares_rows = self._base.is_tied and Part.HEAD not in self._own_copies
        if shares_rows and Part.EMBEDDING in self._trained:  # PEFT then saves them only once.
            self._trained.setdefault(Part.HEAD, self._in_tied_head(self._trained[Part.EMBEDDING]))
        self._require_trained_rows()
        for part in self._targets.keys() - self._biases.keys():
            self._keep_new_rows(self._resized(part), Delta(part, 0, 0))
        return TokenRows(self._size, self._base_size, *map(self._rows_of, VOCABULARY_PARTS))

    def _trained_rows(self, part: Part, path: str, values: Tensor) -> Rows:
        """Of a repeated index, the last counts."""
        indices = indices_for(self._method, path)
        if indices is None and part is Part.HEAD and self._base.is_tied:  # A copy of the other's.
            indices = next(iter(self._method.trained_tokens.values()), None)
        if not indices:
            raise TensorError(Fault.CONFIG, "trainable_token_indices does not list its tokens")
        wanted = [len(indices), _width_of(self._targets[part])]
        if list(values.shape) != wanted:
            raise TensorError(Fault.SHAPE, f"{list(values.shape)}, not {wanted}")
        positions = dict(sorted({token: at for at, token in enumerate(indices)}.items()))
        return Rows(torch.tensor(list(positions)), values[list(positions.values())].float())

    def _in_tied_head(self, rows: Rows) -> Rows:
        """PEFT puts the embedding's trained rows beneath the head's own LoRA."""
        delta = self._head_delta
        if delta.scale is not None or delta.input_scale is not None:
            raise AdapterRefusedError(
                f"It has {self._method.kind} on a head that shares trainable tokens, which PEFT "
                "cannot run: check that it was trained on this model."
            )
        if delta.a is None or delta.b is None:
            return rows
        return replace(rows, values=rows.values.addmm(delta.b[rows.ids], delta.a))

    def _require_trained_rows(self) -> None:
        for name in self._method.trained_tokens:
            is_head = self._base.naming.canonical(name) == Part.HEAD
            if not (Part.HEAD in self._trained if is_head else self._trained):
                raise missing_rows(name)

    def _resized(self, part: Part) -> Target:
        """As transformers resizes it: a new row is the mean of the others."""
        [block] = self._targets[part].blocks
        if self._size == self._base_size:
            return self._targets[part]
        axis = 1 if part is Part.EMBEDDING else 0
        bias = None if block.bias is None else _resize(block.bias, 0, self._size)
        return Target((Block(block.module, 0, _resize(block.weight, axis, self._size), bias),))

    def _keep_new_rows(self, resized: Target, whole: Delta) -> None:
        part, new = resized.part, slice(self._base_size, None)
        self._biases[part] = _bias_of(resized, whole) if part is Part.HEAD else None
        if self._size > self._base_size:
            ids = torch.arange(self._base_size, self._size)
            self._new[part] = Rows(ids, _multiplied_out(resized, whole, new))

    def _at_base_size(self, part: Part, whole: Delta) -> Delta:
        """Rows that the adapter's model lacks are never read, so any filling will do."""
        spare = self._base_size - self._size
        if part is Part.EMBEDDING:
            by_token = {"a": whole.a, "input_scale": whole.input_scale, "weight": whole.weight}
            fitted = {name: pad(t, (0, spare)) for name, t in by_token.items() if t is not None}
        else:
            by_token = {n: getattr(whole, n) for n in ("weight", "b", "scale", "shift")}
            fitted = {n: _pad_rows(t, spare) for n, t in by_token.items() if t is not None}
            whole = replace(whole, stop=self._base_size)
        delta = replace(whole, **fitted)  # type: ignore[arg-type]
        return self._without_copy_of_base(delta, self._targets[part])

    def _without_copy_of_base(self, delta: Delta, base: Target) -> Delta:
        """A matrix that was saved only for its new rows takes no memory."""
        if delta.weight is None or base.bias() is not None:  # Then `shift` is the whole bias.
            return delta
        axis, kept = int(base.part is Part.EMBEDDING), min(self._size, self._base_size)
        saved, original = (each.narrow(axis, 0, kept) for each in (delta.weight, base.weight()))
        return replace(delta, weight=None) if saved.equal(original.to(saved.dtype)) else delta

    def _rows_of(self, part: Part) -> Rows | None:
        trained, new = self._trained.get(part), self._new.get(part)
        if not (given := [rows for rows in (new, trained) if rows is not None]):
            return None
        ids = torch.unique(torch.cat([rows.ids for rows in given]))
        values = given[0].values.new_empty(len(ids), given[0].values.shape[1])
        for rows in given:
            values[torch.searchsorted(ids, rows.ids)] = rows.values
        bias = self._biases[part]
        return Rows(ids, values, None if bias is None else bias[ids])


def _tokens_of(target: Target) -> int:
    return target.shape[target.part is Part.EMBEDDING]


def _width_of(target: Target) -> int:
    return target.shape[target.part is Part.HEAD]


def _resize(values: Tensor, axis: int, size: int) -> Tensor:
    if values.dtype not in PLAIN_FLOATS:
        raise AdapterRefusedError(
            "It resizes a vocabulary that is stored quantized: serve the unquantized model."
        )
    if (missing := size - values.shape[axis]) <= 0:
        return values.narrow(axis, 0, size)
    mean = values.mean(axis, keepdim=True, dtype=torch.float32).to(values.dtype)
    return torch.cat([values, mean.repeat_interleave(missing, axis)], axis)


def _pad_rows(values: Tensor, count: int) -> Tensor:
    """A negative count cuts rows off."""
    return pad(values, (0, 0) * (values.ndim - 1) + (0, count))


def _multiplied_out(target: Target, delta: Delta, tokens: slice) -> Tensor:
    """The tuned matrix's row for each of these tokens."""
    is_head, everything = target.part is Part.HEAD, slice(None)
    rows, columns = (tokens, everything) if is_head else (everything, tokens)
    weight = (target.weight() if delta.weight is None else delta.weight)[rows, columns].float()
    if delta.a is not None and delta.b is not None:
        weight = weight + delta.b[rows] @ delta.a[:, columns]
    if delta.scale is not None:
        weight = weight * delta.scale[rows, None]
    if delta.input_scale is not None:
        weight = weight * delta.input_scale[columns]
    return weight if is_head else weight.T


def _bias_of(head: Target, delta: Delta) -> Tensor | None:
    """The tuned head's whole bias."""
    base = head.bias()
    if base is None or delta.weight is not None:
        return delta.shift
    scaled = base.float() if delta.scale is None else base * delta.scale
    return scaled if delta.shift is None else scaled + delta.shift
