"""Loading a tokenizer as the model was trained with it, without the checkpoint's own code.

transformers 5 rebuilds the tokenizers that it knows by name, and converts SentencePiece models.
Either can change the ids, so for the families that we know, the files are used as they are.
"""

from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import AddedToken
from transformers import PreTrainedTokenizer, Qwen2Tokenizer, TokenizersBackend

from lorascope.core.errors import UnreadableFileError

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
# XComposer2 marks turns with these pieces of InternLM2's, which its files do not call special.
UNLISTED_MARKERS = ("[UNUSED_TOKEN_145]", "[UNUSED_TOKEN_146]")


def load_tokenizer(folder: Path, kind: str) -> Any:
    """`kind` is the file to prefer: "json" or "sentencepiece"."""
    loaders = {
        "json": ("tokenizer.json", TokenizersBackend),
        "sentencepiece": ("tokenizer.model", SentencePieceTokenizer),
        "merges": ("merges.txt", Qwen2Tokenizer),
    }
    try:
        for file, loader in [loaders[kind], *loaders.values()]:
            if (folder / file).exists():
                return loader.from_pretrained(folder)
    except Exception as error:  # Damaged files raise every type of error.
        raise UnreadableFileError(f"The model's tokenizer does not load: {error}") from error
    raise UnreadableFileError(f"{folder} has no tokenizer: copy it there from the base model.")


class SentencePieceTokenizer(PreTrainedTokenizer):  # type: ignore[misc]
    vocab_files_names = {"vocab_file": "tokenizer.model"}  # noqa: RUF012

    def __init__(self, vocab_file: str, **settings: Any) -> None:
        model = sentencepiece_model_pb2.ModelProto.FromString(Path(vocab_file).read_bytes())
        added = settings["added_tokens_decoder"] = {
            index: AddedToken(piece.piece, special=True, normalized=False)
            for index, piece in enumerate(model.pieces)
            if piece.piece in UNLISTED_MARKERS
        } | settings.get("added_tokens_decoder", {})
        for index, token in added.items():
            # InternLM2's <|im_end|> has the id of a piece that any text could spell.
            if index < len(model.pieces) and model.pieces[index].type != model.pieces[0].UNKNOWN:
                model.pieces[index].piece = token.content
                model.pieces[index].type = model.pieces[index].CONTROL
        self._first_prefix = SPACE if model.normalizer_spec.add_dummy_prefix else ""
        self._later_prefix = self._first_prefix if settings.get("legacy") is not False else ""
        model.normalizer_spec.add_dummy_prefix = False
        self._model = SentencePieceProcessor(model_proto=model.SerializeToString())
        self._adds_bos = settings.get("add_bos_token", True)
        super().__init__(**settings)

    @property
    def vocab_size(self) -> int:
        return int(self._model.get_piece_size())

    def get_vocab(self) -> dict[str, int]:
        pieces = self._model.id_to_piece(list(range(self.vocab_size)))
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        return vocabulary | dict(self.added_tokens_encoder)

    def encode_plain(self, text: str, is_first: bool) -> list[int]:
        """The ids of text in which nothing is a special token."""
        prefix = self._first_prefix if is_first else self._later_prefix
        return list(self._model.encode(prefix + text)) if text else []

    def tokenize(self, text: str, **options: Any) -> list[str]:
        starts_special = text.startswith(tuple(self.added_tokens_encoder))
        needs_prefix = text and not starts_special and not self._later_prefix
        prefix = self._first_prefix if needs_prefix else ""
        return list(super().tokenize(prefix + text, **options))

    def build_inputs_with_special_tokens(self, ids: list[int], _pair: None = None) -> list[int]:
        return [self.bos_token_id, *ids] if self._adds_bos else ids

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return b"".join(map(piece_bytes, tokens)).decode(errors="replace")

    def _tokenize(self, text: str, **_: Any) -> list[str]:
        return list(self._model.id_to_piece(self.encode_plain(text, is_first=False)))

    def _convert_token_to_id(self, token: str) -> int:
        return int(self._model.piece_to_id(token))

    def _convert_id_to_token(self, index: int) -> str:
        return str(self._model.id_to_piece(index)) if index < self.vocab_size else ""


def piece_bytes(piece: str) -> bytes:
    """What a SentencePiece token adds to the text."""
    if len(piece) == 6 and piece.startswith("<0x") and piece.endswith(">"):
        return bytes.fromhex(piece[3:5])
    return piece.replace(SPACE, " ").encode()
