"""Small tokenizers with the special tokens of real ones."""

import json
import string

from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

# Merges across white space make the ids depend on where a text is cut.
MERGES = [("Ċ", "Ċ"), ("Ġ", "t"), ("h", "e"), ("Ġt", "he"), (">", "Ċ"), ("Ġ", "<")]


def byte_tokenizer(special_tokens, **named_tokens):
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, MERGES))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(special_tokens))
    return PreTrainedTokenizerFast(tokenizer_object=backend, **named_tokens)


def newline_tokenizer(special_tokens, **named_tokens):
    """Gemma's kind: runs of newlines are single tokens, and the rest falls back to bytes."""
    merges = [("\n", "\n"), ("\n\n", "\n"), ("\n\n", "\n\n")]
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"\néü", *map("".join, merges)]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    backend.decoder = decoders.ByteFallback()
    backend.add_special_tokens(list(special_tokens))
    return PreTrainedTokenizerFast(tokenizer_object=backend, **named_tokens)


def write_tokenizer_config(folder, first_id, special_tokens, **settings):
    """The class that it names is the checkpoint's own code, as in the published files."""
    added = {
        str(token_id): {"content": token, "special": True, "normalized": False}
        for token_id, token in enumerate(special_tokens, first_id)
    }
    remote = {"tokenizer_class": "Remote", "auto_map": {"AutoTokenizer": ["remote.Remote", None]}}
    content = {"added_tokens_decoder": added} | remote | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(content))


def write_sentencepiece(folder, special_tokens, size=400, own_pieces=(), **settings):
    """Bytes, letters and filler up to `size`, and then the special tokens."""
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.normalizer_spec.name, model.normalizer_spec.remove_extra_whitespaces = "identity", False
    kind = model.SentencePiece
    pieces = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)]
    pieces += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)]
    pieces += [(letter, kind.NORMAL) for letter in "\u2581" + string.ascii_letters]
    pieces += [(piece, kind.USER_DEFINED) for piece in own_pieces]
    pieces += [(f"filler{n}", kind.NORMAL) for n in range(len(pieces), size)]
    for piece, piece_type in pieces:
        model.pieces.add(piece=piece, type=piece_type)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    write_tokenizer_config(folder, size, special_tokens, **named | settings)


def write_byte_pairs(folder, special_tokens, **settings):
    """Qwen2's form: vocab.json and merges.txt, with no tokenizer.json."""
    backend = byte_tokenizer([]).backend_tokenizer
    backend.model.save(str(folder))
    write_tokenizer_config(folder, backend.get_vocab_size(), special_tokens, **settings)


def write_tokenizer_json(folder, special_tokens, **settings):
    backend = byte_tokenizer(special_tokens).backend_tokenizer
    backend.save(str(folder / "tokenizer.json"))
    write_tokenizer_config(folder, backend.get_vocab_size(False), special_tokens, **settings)
