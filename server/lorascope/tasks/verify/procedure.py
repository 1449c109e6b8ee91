"""A verification from start to end. The server and the reference take turns on the device."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lorascope.core.errors import LorascopeError
from lorascope.model.dtypes import dtype_name
from lorascope.tasks.verify.child import serving
from lorascope.tasks.verify.client import Client, Vocabulary, scores_of
from lorascope.tasks.verify.loss.study import Study
from lorascope.tasks.verify.merged_reference import MergedReference
from lorascope.tasks.verify.peft_reference import PeftReference
from lorascope.tasks.verify.questions import Question
from lorascope.tasks.verify.subject import ADAPTER, BASE, Subject
from lorascope.tasks.verify.verdict import compare

log = logging.getLogger(__name__)


def verify(
    subject: Subject, questions: Sequence[Question], merged: str | None, study: Study | None
) -> dict[str, Any]:
    """The report. `merged` is the user's own merge of the adapter, if there is one."""
    with_peft = None if merged else PeftReference.of(subject)
    reference = with_peft or MergedReference.of(subject, merged)
    log.info("Serving the base model and the adapter.")
    with serving(subject.settings, subject.scratch) as http:
        client = Client(http, {BASE: Vocabulary(subject.base_style), ADAPTER: reference.vocabulary})
        base, adapted = client.ask([BASE, ADAPTER], questions)
        if follow_ups := reference.follow_ups(adapted):
            more_base, more_adapted = client.ask([BASE, ADAPTER], follow_ups)
            base, adapted = base + more_base, adapted + more_adapted
        losses = {"data": study.run(client)} if study else {}
    if not scores_of(base) or not scores_of(adapted):
        raise LorascopeError("The answers have no token that the tokenizer knows: check the model.")
    comparison = compare(scores_of(adapted), reference.expect(adapted, base))
    return {
        "verdict": comparison.verdict,
        "refusals": [],
        "digest": subject.digest,
        "device": subject.host.name,
        "dtype": dtype_name(subject.dtype),
        "quantization": str(subject.quantization) if subject.quantization else None,
        "reference": reference.name,
        "reference_dtype": dtype_name(reference.dtype),
        "questions": len(questions),
        **asdict(comparison),
        **subject.origin,
        **losses,
    }
