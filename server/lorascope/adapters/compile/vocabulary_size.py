"""How many rows an adapter's embedding and head have, and whether its tokenizer agrees."""

from collections.abc import Iterator, Mapping

from lorascope.adapters.compile.base_weights import BaseWeights
from lorascope.adapters.compile.config import MERGE
from lorascope.adapters.compile.keys import ModuleTensors
from lorascope.adapters.compile.methods import Method
from lorascope.core.errors import AdapterRefusedError, first_few, quoted
from lorascope.core.naming import Part
from lorascope.model.added_tokens import MAX_ADDED_TOKENS, AddedTokens

TOKENS_ROLE = "trainable_tokens_delta"  # Despite its name, it holds whole rows.
TOKEN_AXES = {"weight": 0, "lora_embedding_A": 1, "lora_B": 0}  # By the tensor's role.
PADDED_TO = tuple(2**power for power in range(11))  # The multiples that trainers round up to.
COPY_TOKENIZER = "copy its tokenizer's files into its folder, or check that it is for this model"


def indices_for(method: Method, path: str) -> list[int] | None:
    """The tokens whose rows a module trains."""
    named = method.trained_tokens.items()
    return next((ids for name, ids in named if not name or f".{path}".endswith(f".{name}")), None)


def missing_rows(module: str) -> AdapterRefusedError:
    """For a key of `trained_tokens`."""
    return AdapterRefusedError(
        f"adapter_config.json trains tokens of {quoted(module or 'embed_tokens')}, and "
        "the weights file lacks their rows: copy both files from the same checkpoint."
    )


def vocabulary_size(
    method: Method,
    base: BaseWeights,
    modules: Mapping[Part, ModuleTensors],
    added: AddedTokens,
    base_size: int,
) -> int:
    highest = max((max(ids, default=-1) for ids in method.trained_tokens.values()), default=-1)
    size = next(_new_sizes(modules, base), None)
    if size is None:  # PEFT saves a vision model's trainable tokens with no sign of a resize.
        size = max(highest + 1, added.total) if highest >= base_size else base_size
    if highest >= (tokens := min(size, added.total or size)):
        raise AdapterRefusedError(
            f"It trains the token {highest}, and its vocabulary ends at {tokens - 1}: "
            f"{COPY_TOKENIZER}."
        )
    if size != base_size:
        _check_resizable(base, size, base_size)
        _check_tokenizer_explains(size, added, base_size)
    if rowless := [quoted(text) for token, text in added.texts.items() if token >= size]:
        raise AdapterRefusedError(
            f"It adds the tokens {first_few(rowless)}, and holds no rows for them: train it with "
            "trainable_token_indices, or with the embedding and the head in modules_to_save. If "
            "it never saw them, remove its tokenizer's files."
        )
    return size


def _new_sizes(modules: Mapping[Part, ModuleTensors], base: BaseWeights) -> Iterator[int]:
    """A saved matrix of another width is another model's, and tells nothing."""
    for part, module in modules.items():
        if (weight := base.parameter(f"{part}.weight")) is None:
            continue
        for role, tensor in (module.saved | module.tuned).items():
            is_foreign = role == "weight" and tensor.shape[1:] != weight.shape[1:]
            is_by_token = role in TOKEN_AXES and tensor.ndim == 2 and tensor.numel()
            if is_by_token and not is_foreign and tensor.shape[TOKEN_AXES[role]] != len(weight):
                yield tensor.shape[TOKEN_AXES[role]]


def _check_resizable(base: BaseWeights, size: int, base_size: int) -> None:
    limit = min(MAX_ADDED_TOKENS, base_size)
    if size - base_size > limit:
        raise AdapterRefusedError(
            f"It is for a resized vocabulary that has {size - base_size} rows more than the "
            f"model's, and the limit is {limit}: {MERGE}."
        )
    layers = base.layout.layers
    embedding, head = layers.get(Part.EMBEDDING), layers.get(Part.HEAD)
    is_plain = embedding and head and embedding.columns == sum(head.slice_sizes) == base_size
    if not is_plain or (size > base_size and base.has_embeddings_per_layer):
        raise AdapterRefusedError(
            "It is for a resized vocabulary, and this model's tokens have more tables than one "
            f"embedding and one head of the same size: {MERGE}."
        )


def _check_tokenizer_explains(size: int, added: AddedTokens, base_size: int) -> None:
    """Without its tokenizer, an adapter's new tokens would be missing from its answers."""
    total = added.total
    if not total:
        return
    new = sum(token.id is not None and token.id >= size for token in added.tokens)
    if size < min(total - new, base_size):
        raise AdapterRefusedError(
            f"It is for a resized vocabulary of {size} rows, fewer than the model has tokens: "
            "check that it was trained on this model."
        )
    if not added.tokens and all(size != -(-total // step) * step for step in PADDED_TO):
        raise AdapterRefusedError(
            f"It is for a resized vocabulary of {size} rows, where the model has {total} tokens, "
            f"and its folder names no new ones: {COPY_TOKENIZER}."
        )
