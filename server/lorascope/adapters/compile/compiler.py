"""The whole path from an adapter's folder to a checked file that the workers can map."""

import logging
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from safetensors import SafetensorError

from lorascope.adapters import source as sources
from lorascope.adapters.compile.base_weights import BaseWeights
from lorascope.adapters.compile.config import MERGE
from lorascope.adapters.compile.methods import method_of
from lorascope.adapters.compile.normalize import normalize
from lorascope.adapters.folder_prompts import FolderPrompts
from lorascope.adapters.recipe import Blend, Recipe, read_recipe
from lorascope.adapters.source import AdapterFiles
from lorascope.adapters.trainers.layout import CONFIG_FILE
from lorascope.config.settings import MAX_RANK
from lorascope.core.errors import AdapterRefusedError, LorascopeError
from lorascope.core.layout import Layout
from lorascope.core.models import AdapterChanges, Setting
from lorascope.core.naming import Part
from lorascope.core.normal_form import NormalForm
from lorascope.model.checkpoint import Checkpoint
from lorascope.model.files import read_json
from lorascope.prompts.style import PromptStyle

log = logging.getLogger(__name__)

BUG = "A bug in Lorascope stopped it from compiling the adapter: report the traceback in the log."


@dataclass(frozen=True)
class CompiledAdapter:
    source: str
    digest: str
    file: Path  # For the engine, and deleted once it has it.
    form: Callable[[], NormalForm]  # For blends. It outlasts the file.
    style: PromptStyle
    kind: str
    rank: int
    tensors: Mapping[Part, int]
    changes_vision: bool
    has_affine_language_layers: bool
    values: int
    replaced_values: int
    expert_rank: int
    prompts: FolderPrompts
    settings: dict[str, Setting]
    warnings: list[str]
    obstacle_to_sums: str | None
    vocabulary_size: int | None  # If it is not the base's.
    growth: int  # Its rows past the base's.
    checkpoint: str | None = None
    recipe: Blend | None = None

    @classmethod
    def of(
        cls,
        form: NormalForm,
        scratch: Path,
        style: PromptStyle,
        prompts: FolderPrompts,
        **origin: Any,
    ) -> Self:
        """Write the form's file. `origin` has the fields that a form cannot tell."""
        file = scratch / f"{uuid.uuid4()}.compiled"
        with TemporaryDirectory(dir=scratch) as drafts:  # A half-written file goes with it.
            form.save(draft := Path(drafts, file.name))
            draft.rename(file)
        resized = form.tokens if form.tokens and form.tokens.is_resized else None
        return cls(
            file=file,
            form=NormalForm.opened(file),
            style=style,
            rank=form.rank,
            changes_vision=any(part.is_vision for part in form.parts),
            has_affine_language_layers=form.has_affine_language_layers,
            values=form.values,
            replaced_values=form.replaced_values,
            expert_rank=form.expert_rank,
            prompts=prompts,
            settings=prompts.in_force(style),
            obstacle_to_sums="adds tokens" if style.added.texts else form.obstacle_to_sums,
            vocabulary_size=resized.size if resized else None,
            growth=resized.growth if resized else 0,
            **origin,
        )

    @property
    def changes(self) -> AdapterChanges:
        tensors = {part.value: self.tensors.get(part, 0) for part in Part}
        trainer = None if self.recipe else self.prompts.record.trainer
        origin = trainer, self.checkpoint, self.settings, self.warnings
        return AdapterChanges(self.kind, self.rank, tensors, list(self.style.own), *origin)


@dataclass(frozen=True)
class Compiler:
    checkpoint: Checkpoint
    style: PromptStyle
    scratch: Path
    layout: Layout
    check_style: Callable[[PromptStyle], None] = lambda style: None  # For what lies outside it.

    def read(self, source: str) -> CompiledAdapter | Recipe:
        """Whatever a folder holds. A recipe can be compiled only beside its parts. This blocks."""
        with as_our_errors(source):
            recipe = read_recipe(source)
        return recipe or self.compile(source)

    def compile(self, source: str) -> CompiledAdapter:
        """Compile the adapter at a path or hub id, or refuse it. This blocks."""
        with as_our_errors(source), TemporaryDirectory(dir=self.scratch) as copy:
            found = sources.fetch(source, self.checkpoint.location.cache)
            digest = sources.snapshot(found, Path(copy))
            return self._compile(source, found, digest, Path(copy))

    def _compile(
        self, source: str, found: AdapterFiles, digest: str, folder: Path
    ) -> CompiledAdapter:
        method = method_of(read_json(folder / CONFIG_FILE))
        prompts = FolderPrompts.read(folder, self.checkpoint)
        style = self.style.for_adapter(prompts.files, prompts.sources)
        self.check_style(style)
        tensors = sources.read_weights(folder)
        form, counts = normalize(method, tensors, self._base, prompts.stated, style.added)
        if form.rank > MAX_RANK:
            raise AdapterRefusedError(
                f"Its rank is {form.rank}, and the limit is {MAX_RANK}: {MERGE}."
            )
        return CompiledAdapter.of(
            form,
            self.scratch,
            style,
            prompts,
            source=source,
            digest=digest,
            kind=method.kind,
            tensors=counts,
            checkpoint=found.checkpoint,
            warnings=[*found.warnings, *prompts.warnings(style)],
        )

    @cached_property
    def _base(self) -> BaseWeights:
        checkpoint = self.checkpoint
        return BaseWeights(checkpoint.read_weights(), self.layout, checkpoint.language_config)


@contextmanager
def as_our_errors(source: str) -> Iterator[None]:
    """Tell what is wrong with an adapter from what is wrong with the server, or with us."""
    try:
        yield
    except AdapterRefusedError:
        raise
    except LorascopeError as error:  # A file or a template is at fault, as the message says.
        raise AdapterRefusedError(str(error)) from error
    except (OSError, SafetensorError) as error:  # Saving to a full disk raises the latter.
        raise sources.copy_failure(error) from error
    except Exception as error:  # This is not a refusal, since the adapter may well be sound.
        log.exception("Compiling %s failed.", source)
        raise LorascopeError(BUG) from error
