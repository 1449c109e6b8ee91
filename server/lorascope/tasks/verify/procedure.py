"""A verification from start to end. The server and the reference take turns on the device."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from lorascope.core.errors import LorascopeError
from lorascope.tasks.verify.child import serving
from lorascope.tasks.verify.client import Client, Vocabulary, scores_of
from lorascope.tasks.verify.merged_reference import MergedReference
from lorascope.tasks.verify.peft_reference import PeftReference
from lorascope.tasks.verify.questions import Question
from lorascope.tasks.verify.subject import ADAPTER, BASE, Subject, name_of
from lorascope.tasks.verify.verdict import Comparison, compare

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    reference: str
    reference_dtype: str
    comparison: Comparison


def verify(subject: Subject, questions: Sequence[Question], merged: str | None) -> Outcome:
    """`merged` is the user's own merge of the adapter, if there is one."""
    reference = (None if merged else PeftReference.of(subject)) or MergedReference.of(
        subject, merged
    )
    log.info("Serving the base model and the adapter.")
    with serving(subject.settings, subject.scratch) as http:
        client = Client(http, Vocabulary(subject.style))
        base, adapted = client.ask([BASE, ADAPTER], questions)
        if follow_ups := reference.follow_ups(adapted):
            more_base, more_adapted = client.ask([BASE, ADAPTER], follow_ups)
            base, adapted = base + more_base, adapted + more_adapted
    if not scores_of(base) or not scores_of(adapted):
        raise LorascopeError("The answers have no token that the tokenizer knows: check the model.")
    comparison = compare(scores_of(adapted), reference.expect(adapted, base))
    return Outcome(reference.name, name_of(reference.dtype), comparison)
