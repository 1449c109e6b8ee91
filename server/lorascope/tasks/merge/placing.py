"""Finding the place of each of an adapter's tensors. If one has none, nothing is merged."""

import re
from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum
from functools import partial

import torch
from torch import Tensor

from lorascope.adapters.compile.experts import ExpertBuilder
from lorascope.adapters.compile.keys import (
    MAX_KEY_LENGTH,
    TUNED_KEY,
    ModuleTensors,
    group_by_module,
)
from lorascope.adapters.compile.methods import TensorError
from lorascope.adapters.compile.pissa import LOST_EMBEDDING
from lorascope.adapters.compile.saved_modules import require_saved_modules
from lorascope.adapters.compile.vocabulary_size import TOKENS_ROLE
from lorascope.adapters.folder_settings import ExpertLayout
from lorascope.core.errors import AdapterRefusedError, first_few, quoted
from lorascope.core.naming import Part, unwrapped
from lorascope.tasks.merge.changes import Changes, Update
from lorascope.tasks.merge.method import MergeMethod
from lorascope.tasks.merge.peft_layers import PREFIX, PeftLayers, TunedLayer, Weights
from lorascope.tasks.merge.places import Layer, Place, Places
from lorascope.tasks.merge.stored_model import StoredModel
from lorascope.tasks.merge.vocabulary import Vocabulary

STACKED_EXPERTS = re.compile(r"\.experts\.lora_")
# PEFT's wrappers around trained tokens, and around a norm's copy.
INNER_LEVELS = re.compile(r"\.(token_adapter|ln_tuning_layers(\.(?!weight$|bias$)[^.]+)?)(?=\.)")
# PEFT removes the adapter's own name ("default") when it saves, and other tools do not.
ADAPTER_NAME = re.compile(r"^(\w+)\.(?!weight$|bias$)[^.]+")


class Misfit(StrEnum):
    UNKNOWN = "have no counterpart in the model: {}; check that it was trained on this model"
    SHAPE = "have the wrong shape for this model: {}; check that it was trained on this model"
    RANK = "do not agree with adapter_config.json: {}; copy both files from the same checkpoint"
    NOT_FINITE = "hold values that are not finite numbers: {}; use an earlier checkpoint"
    OVERLAP = "change what other tensors change too: {}; save one adapter to each folder"
    EXPERTS = "are for stacks of experts, and cannot be merged: {}"


class MisfitError(Exception):
    def __init__(self, misfit: Misfit, detail: str = "") -> None:
        self.misfit, self.detail = misfit, detail


def place_tensors(
    tensors: Mapping[str, Tensor],
    method: MergeMethod,
    model: StoredModel,
    expert_layout: ExpertLayout | None,
    token_count: int,
) -> Changes:
    if not tensors:
        raise AdapterRefusedError("Its weights file holds no tensors: save the adapter again.")
    placer = _Placer(method, model)
    for key, tensor in tensors.items():
        try:
            placer.add(key, tensor)
        except MisfitError as error:
            placer.blame(key, error)
    placer.add_stacks(expert_layout)
    if placer.misfits:
        found = placer.misfits.items()
        reasons = (f"{len(keys)} {misfit.format(first_few(keys))}." for misfit, keys in found)
        raise AdapterRefusedError(f"Not all of its {len(tensors)} tensors can be merged.", *reasons)
    return placer.finish(token_count)


class _Placer:
    def __init__(self, method: MergeMethod, model: StoredModel) -> None:
        self.misfits: defaultdict[Misfit, list[str]] = defaultdict(list)
        self._method, self._model = method, model
        self._changes = Changes(model)
        self._vocabulary = Vocabulary(method, model, self._changes)
        self._peft = PeftLayers(method)
        self._layers: dict[str, Layer] = {}
        self._saved_modules: defaultdict[str, ModuleTensors] = defaultdict(ModuleTensors)
        self._stacks: dict[str, Tensor] = {}
        self._claimed: defaultdict[tuple[str, int | None], list[Place]] = defaultdict(list)
        targeted = (target.rpartition(".")[2] for target in method.rules.target_parameters)
        self._leaves = tuple(dict.fromkeys(["weight", "in_proj_weight", *targeted]))

    def add(self, key: str, tensor: Tensor) -> None:
        if len(key) > MAX_KEY_LENGTH:
            raise MisfitError(Misfit.UNKNOWN)
        if ".original_module." in key:
            return  # The unused twin of a module in `modules_to_save`.
        if not tensor.float().isfinite().all():
            raise MisfitError(Misfit.NOT_FINITE)
        name = INNER_LEVELS.sub("", unwrapped(key))
        if stored := self._model.name_of(name):
            self._save((Place(stored),), name, tensor)
        elif STACKED_EXPERTS.search(name) and not self._model.part_of(name).is_vision:
            self._stacks[key] = tensor
        elif self._method.shares_tensors and re.fullmatch(r"base_model\.\w+(\.default)?", key):
            self._peft.shared[key] = tensor
        else:
            self._add_to_layer(key, name, tensor)

    def blame(self, key: str, error: MisfitError) -> None:
        self.misfits[error.misfit].append(quoted(key) + (error.detail and f" ({error.detail})"))

    def add_stacks(self, stated: ExpertLayout | None) -> None:
        """PEFT reads these in its own present layout alone, so the compiler's reader does it."""
        mixtures = {layer: experts.mixture for layer, experts in self._model.experts.items()}
        builder = ExpertBuilder(self._method.rules, mixtures, stated)
        for name, module in group_by_module(self._stacks).items():
            try:
                builder.add(name, module)
            except TensorError as error:
                cause = ": ".join(filter(None, [f"they {error.fault.value[0]}", error.detail]))
                self.blame(module.keys[0], MisfitError(Misfit.EXPERTS, cause))
        for number, deltas in builder.finish().items():
            for (expert, projection), place in self._model.experts[number].places.items():
                if factors := deltas.get(projection):
                    merge = partial(_plus_product, factors.a[expert], factors.b[expert])
                    try:
                        self._add_update(Update(Layer((place,)), merge))
                    except MisfitError as error:
                        self.blame(place.name, error)

    def finish(self, token_count: int) -> Changes:
        # Trainers' models leave out some of a tower's stored layers, which no answer depends on.
        has_tower = any(self._model.part_of(name) is Part.TOWER for name in self._changes.saved)
        base = self._model.as_base(without=Part.TOWER if has_tower else None)
        require_saved_modules(self._method.rules, self._saved_modules, base)
        model, changes = self._model, self._changes
        is_shared = model.is_tied and self._method.changed_the_base
        if is_shared and changes.updates.get(model.head) and model.embedding not in changes.saved:
            raise AdapterRefusedError(LOST_EMBEDDING)
        self._vocabulary.settle(token_count)
        for module, layer in self._layers.items():
            tuned, first = self._peft.layers[module], layer.weight[0]
            tuned.has_saved_weight = first.name in self._changes.saved
            if first.is_whole and len(layer.weight) == 1:
                tuned.shape = self._changes.shape(first.name)  # The vocabulary may be resized.
        self._changes.rehearse()
        return self._changes

    def _add_to_layer(self, key: str, name: str, tensor: Tensor) -> None:
        module, dot, role = name.partition(f".{self._method.role_prefix}")
        if TOKENS_ROLE in name or not dot:
            module, dot, role = name.rpartition(f".{TOKENS_ROLE}" if TOKENS_ROLE in name else ".")
        role = (dot + role).replace(".default", "")[1:]
        role = ADAPTER_NAME.sub(r"\1", role) if TUNED_KEY.fullmatch(name) else role
        if (layer := self._layers.get(module) or self._model.layer(module, self._leaves)) is None:
            raise MisfitError(Misfit.UNKNOWN)
        if role == TOKENS_ROLE:
            self._vocabulary.add_rows(layer.weight[0].name, module, tensor)
        elif role.startswith(self._method.role_prefix):
            tuned = self._peft.layers.get(module) or self._new_layer(key, module, role, layer)
            self._check_rank(tuned, role, tensor)
            self._vocabulary.note_tuned(layer.weight[0].name, role, tensor)
            if not tuned.tensors.setdefault(role, tensor).equal(tensor):
                raise MisfitError(Misfit.OVERLAP)
        elif places := {"weight": layer.weight, "bias": layer.bias}.get(role):
            self._save(places, name, tensor)
        else:
            raise MisfitError(Misfit.UNKNOWN)

    def _new_layer(self, key: str, module: str, role: str, layer: Layer) -> TunedLayer:
        shape = self._shape(layer.weight)
        if not 2 <= len(shape) <= 5:
            raise MisfitError(Misfit.SHAPE, f"the model's is {list(shape)}")
        self._add_update(Update(layer, partial(self._peft.merge, module)))
        as_saved = key.partition(f".{self._method.role_prefix}")[0].split(PREFIX, 1)[-1]
        is_table = "embedding" in role or self._model.part_of(module) is Part.EMBEDDING
        self._layers[module] = layer
        self._peft.layers[module] = TunedLayer((module, as_saved), shape, is_table)
        return self._peft.layers[module]

    def _check_rank(self, tuned: TunedLayer, role: str, tensor: Tensor) -> None:
        """PEFT would first allocate whatever rank the config states."""
        if self._method.peft_type == "LORA" and role in ("lora_A.weight", "lora_embedding_A"):
            rules = self._method.rules
            try:
                rules.scaling(rules.as_targeted(tuned.paths), len(tensor) if tensor.ndim else 0)
            except TensorError as error:
                raise MisfitError(Misfit.RANK, error.detail) from error

    def _add_update(self, update: Update) -> None:
        for place in update.layer.weight:
            claimed = self._claimed[place.name, place.expert]
            if any(map(place.overlaps, claimed)):
                raise MisfitError(Misfit.OVERLAP)
            claimed.append(place)
        for name in {place.name for place in (*update.layer.weight, *update.layer.bias)}:
            self._changes.updates[name].append(update)

    def _save(self, places: Places, path: str, tensor: Tensor) -> None:
        wanted, name = self._shape(places), places[0].name
        is_vocabulary = name in self._model.by_token
        is_resized = is_vocabulary and tensor.ndim == len(wanted) and tensor.shape[1:] == wanted[1:]
        if tensor.shape != wanted and not is_resized:
            raise MisfitError(Misfit.SHAPE, f"{list(tensor.shape)}, not {list(wanted)}")
        for place, piece in self._changes.pieces(places, tensor):
            saved = self._changes.saved.setdefault(place.name, {})
            if any(p.overlaps(place) and not t.equal(piece) for p, t in saved.items()):
                raise MisfitError(Misfit.OVERLAP)
            saved[place] = piece
        module, _, leaf = path.rpartition(".")
        self._saved_modules[module].saved[leaf] = tensor
        self._vocabulary.note_saved(name, module, tensor)

    def _shape(self, places: Places) -> torch.Size:
        views = [place.of(self._model.shapes[place.name]) for place in places]
        return (views[0] if len(views) == 1 else torch.cat(views)).shape


def _plus_product(a: Tensor, b: Tensor, before: Weights) -> Weights:
    return Weights(before.weight.addmm_(b, a), None)
