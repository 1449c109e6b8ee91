"""The families' published config and tokenizer files, and a plain tokenizer for each."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import tiktoken
from sentencepiece import SentencePieceProcessor
from tiktoken.load import load_tiktoken_bpe
from tokenizers import Tokenizer
from transformers import Qwen2Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter

PUBLISHED = Path(os.environ.get("PUBLISHED_CHECKPOINTS", ""))
needs_published_files = pytest.mark.skipif(
    not PUBLISHED.name, reason="PUBLISHED_CHECKPOINTS names no folder of published files."
)
LLAMA3_VOCABULARY = str(PUBLISHED / "Llama-3-vocabulary" / "tokenizer.model")


def assemble(name, folder, **config_changes):
    """A copy of one model's files, with those that it shares with another model added."""
    shutil.copytree(PUBLISHED / name, folder, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    if "Llama3" in name:
        specials = list(_added_tokens(folder))
        converter = TikTokenConverter(LLAMA3_VOCABULARY, extra_special_tokens=specials)
        converter.converted().save(str(folder / "tokenizer.json"))
    if "Phi-3-mini" in name:
        for file in (PUBLISHED / "Phi-3-vision-128k-instruct").glob("tokenizer*"):
            shutil.copyfile(file, folder / file.name)
    config = json.loads((folder / "config.json").read_text()) | config_changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _added_tokens(folder):
    added = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    return {token["content"]: token | {"id": int(number)} for number, token in added.items()}


def plain_encoder(folder):
    """Text to ids, by the library that wrote the tokenizer's files. It adds no BOS."""
    if (folder / "merges.txt").exists():
        tokenizer = Qwen2Tokenizer.from_pretrained(folder)
        return lambda text: tokenizer.encode(text, add_special_tokens=False)
    if (folder / "tokenizer.model").exists():
        return _sentencepiece_encoder(folder)
    if "Llama3" in folder.name:
        encoding = tiktoken.Encoding(
            "llama3",
            pat_str=TikTokenConverter().pattern,
            mergeable_ranks=load_tiktoken_bpe(LLAMA3_VOCABULARY),
            special_tokens={text: token["id"] for text, token in _added_tokens(folder).items()},
        )
        return lambda text: encoding.encode(text, allowed_special="all")
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text: backend.encode(text, add_special_tokens=False).ids


def _sentencepiece_encoder(folder):
    model, added = SentencePieceProcessor(str(folder / "tokenizer.model")), _added_tokens(folder)
    # Unless `legacy` is false, each stretch of text is encoded as if it began the prompt.
    is_legacy = json.loads((folder / "tokenizer_config.json").read_text()).get("legacy", True)
    lead = "" if is_legacy else "\n"

    def encode(text):
        ids, strips = [], False
        for piece in re.split(f"({'|'.join(map(re.escape, added))})", text):
            if piece in added:
                ids.append(added[piece]["id"])
                strips = added[piece]["rstrip"]
            else:
                piece = piece.lstrip() if strips else piece
                ids += model.encode(lead + piece)[len(model.encode(lead)) :]
        return ids

    return encode
