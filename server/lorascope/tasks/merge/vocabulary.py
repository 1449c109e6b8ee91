"""The embedding and the head: trained tokens, a resized vocabulary, and what the two share."""

from torch import Tensor

from lorascope.adapters.compile.vocabulary_size import indices_for, missing_rows
from lorascope.core.errors import AdapterRefusedError, quoted
from lorascope.tasks.merge.changes import Changes, TokenRows
from lorascope.tasks.merge.method import MergeMethod
from lorascope.tasks.merge.places import Place
from lorascope.tasks.merge.stored_model import StoredModel

TOKEN_AXES = {"lora_embedding_A": 1, "lora_B.weight": 0}


class Vocabulary:
    def __init__(self, method: MergeMethod, model: StoredModel, changes: Changes) -> None:
        self._method, self._model, self._changes = method, model, changes
        self._own_copies: set[str] = set()
        self._sizes: set[int] = set()  # That the shapes of its tensors show.

    def note_saved(self, name: str, module: str, tensor: Tensor) -> None:
        if name in self._model.by_token:
            self._sizes.add(len(tensor))
        if self._method.rules.saves(module) and not self._method.rules.ensure_weight_tying:
            self._own_copies.add(name)

    def add_rows(self, name: str, module: str, values: Tensor) -> None:
        rules = self._method.rules
        indices = indices_for(rules, module)
        if indices is None and self._model.is_tied and name == self._model.head:
            indices = next(iter(rules.trained_tokens.values()), None)  # The embedding's.
        if not indices or values.shape != (len(indices), *self._model.shapes[name].shape[1:]):
            raise AdapterRefusedError(
                f"The trained tokens of {quoted(module)} have the shape {list(values.shape)}, "
                f"which does not fit the model and the indices {quoted(indices)} in "
                "adapter_config.json: copy both files from the same checkpoint."
            )
        self._changes.rows[name] = TokenRows(indices, values)

    def note_tuned(self, name: str, role: str, tensor: Tensor) -> None:
        axis = TOKEN_AXES.get(role)
        if axis is not None and tensor.ndim == 2 and name in self._pair:
            self._sizes.add(tensor.shape[axis])

    def settle(self, token_count: int) -> None:
        """`token_count` is the length of the adapter's tokenizer if it adds tokens, or else 0."""
        embedding, head = self._pair
        if self._model.is_tied:
            self._share(embedding, head)
            self._share(head, embedding)
        self._require_trained_rows()
        if not embedding:
            return
        before, size = len(self._model.shapes[embedding]), self._size(token_count)
        if size == before:
            return
        if head and len(self._model.shapes[head]) != before:
            raise AdapterRefusedError(
                "It resizes the vocabulary of a model whose embedding and head differ in size: "
                "merge it with the tool that trained it."
            )
        self._changes.heights = dict.fromkeys(self._model.by_token, size)

    @property
    def _pair(self) -> tuple[str, str]:
        return self._model.embedding, self._model.head

    def _share(self, source: str, tied: str) -> None:
        """PEFT loads either into the tensor that both use, unless it gave one a copy of its own."""
        changes = self._changes
        if source in changes.saved and source not in self._own_copies:
            changes.saved.setdefault(tied, {Place(tied): changes.saved[source][Place(source)]})
        if source in changes.rows and tied not in self._own_copies:
            changes.rows.setdefault(tied, changes.rows[source])

    def _require_trained_rows(self) -> None:
        rows = self._changes.rows
        for module in self._method.rules.trained_tokens:
            name = self._model.name_of(f"{module}.weight")  # None if it is only a path's end.
            if not (name in rows if name else rows):
                raise missing_rows(module)

    def _size(self, token_count: int) -> int:
        """PEFT may save trained tokens with no other sign that the vocabulary was resized."""
        usual = {len(self._model.shapes[name]) for name in self._pair if name}
        before = len(self._model.shapes[self._model.embedding])
        trained = max((max(rows.indices) + 1 for rows in self._changes.rows.values()), default=0)
        stated = self._sizes - usual
        size = min(stated, default=token_count if trained > before else before)
        if stated and len(self._sizes) > 1:
            sizes = " and ".join(map(str, sorted(self._sizes)))
            raise AdapterRefusedError(
                f"Its tensors are for vocabularies of {sizes} tokens: copy its files from one "
                "checkpoint."
            )
        if trained > size:
            raise AdapterRefusedError(
                f"It trains the token {trained - 1}, which its vocabulary lacks: copy the files of "
                "the tokenizer that it was trained with into its folder."
            )
        if token_count > size:
            raise AdapterRefusedError(
                f"Its tokenizer has {token_count} tokens, and it holds rows for only {size}: train "
                "the new ones, or if it never saw them, remove its tokenizer's files."
            )
        return size
