"""Prompts, built without an engine."""

from transformers import AutoTokenizer

from lorascope.core.request import Chat, ImageRef, Message, Stopping
from lorascope.generation.answer import AnswerReader
from lorascope.generation.job import Job
from lorascope.model.checkpoint import Checkpoint
from lorascope.model.families.catalog import choose_family
from lorascope.model.hub import Location
from lorascope.model.tokenizers import load_tokenizer
from lorascope.prompts.style import PromptStyle

IMAGE = ImageRef("", "auto", "image")


def style_of(folder, family=None, template=None):
    checkpoint = Checkpoint(Location(str(folder)))
    family = choose_family(checkpoint.config, family, template)
    if family.tokenizer == "auto":
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    else:
        tokenizer = load_tokenizer(checkpoint.folder, family.tokenizer)
    return PromptStyle.of_model(family, checkpoint.prompt_files, tokenizer, family.placeholder)


def reader_of(answers, **stopping):
    return AnswerReader(0, Job(Chat((), stopping=Stopping(**stopping)), None, answers))


def said(role, *parts):
    return Message(role, parts)
