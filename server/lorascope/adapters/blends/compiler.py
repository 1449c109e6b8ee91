"""From a blend's terms to a compiled adapter, which the engine takes like any other."""

from collections import Counter
from collections.abc import Sequence

from lorascope.adapters.blends.prompts import prompting_of
from lorascope.adapters.blends.sums import Sum
from lorascope.adapters.blends.terms import Term, blend_digest, lone_adapter
from lorascope.adapters.compile.compiler import CompiledAdapter, Compiler, as_our_errors
from lorascope.adapters.recipe import Blend
from lorascope.config.settings import MAX_RANK
from lorascope.core.errors import AdapterRefusedError, quoted
from lorascope.core.naming import Part
from lorascope.core.normal_form import NormalForm

KIND = "Blend"


def compile_blend(
    compiler: Compiler, blend: Blend, terms: Sequence[Term], max_rank: int = MAX_RANK
) -> CompiledAdapter:
    """Or refuse it. This blocks."""
    with as_our_errors(blend.source):
        if not (lone := lone_adapter(terms)):
            _require_sums(terms)
        prompts, style = prompting_of(blend, terms, compiler.style)
        compiler.check_style(style)
        return CompiledAdapter.of(
            lone.adapter.form() if lone else _summed(terms, max_rank),
            compiler.scratch,
            style,
            prompts,
            source=blend.source,
            digest=blend_digest(blend, terms),
            kind=lone.adapter.kind if lone else KIND,
            tensors=sum((Counter(term.adapter.tensors) for term in terms), Counter[Part]()),
            warnings=[f"{quoted(t.name)}: {text}" for t in terms for text in t.adapter.warnings],
            recipe=blend,
        )


def _require_sums(terms: Sequence[Term]) -> None:
    for name, adapter, _ in terms:
        if obstacle := adapter.obstacle_to_sums:
            raise AdapterRefusedError(
                f"{quoted(name)} ({adapter.kind}) {obstacle}, and such changes have no agreed sum "
                "or strength: use it alone at scale 1, or as an arm of a split."
            )


def _summed(terms: Sequence[Term], max_rank: int) -> NormalForm:
    total = Sum.of([(term.adapter.form(), term.scale) for term in terms])
    if (rank := total.rank) > max_rank:
        flag = f", or start the server with --max-lora-rank {rank}" if rank <= MAX_RANK else ""
        raise AdapterRefusedError(
            f"The ranks of its parts add up to {rank}, and the limit is {max_rank}: blend fewer "
            f"adapters{flag}."
        )
    if not (form := total.stacked()).is_finite:
        raise AdapterRefusedError("Its scaled weights are not finite numbers: lower the scales.")
    return form
