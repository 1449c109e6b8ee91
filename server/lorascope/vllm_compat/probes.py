"""Whether vLLM still behaves as each patch assumes. A target can stay in place and go unused.

Each probe gets the object that its patch changed, and a failed one stops the start. Those that ask
whether vLLM has called the patch run after the warm-up request.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from copy import copy
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from vllm import SamplingParams

from lorascope.core.errors import quoted
from lorascope.vllm_compat import daemon, experts, layers, ledger, runner, speculation
from lorascope.vllm_compat.grammars import grammar_params, use_grammar_backend
from lorascope.vllm_compat.lora_kernels import LoraKernels
from lorascope.vllm_compat.patch import APPLIED, CALLED, Home, Patch

Probe = Callable[[Any], bool]

PROBES: dict[Patch, Probe] = {}
# vLLM calls these for images alone.
ON_IMAGES = (
    *(ledger.IMAGE_ENCODING, ledger.TILE_BY_TILE),
    *(ledger.MINICPM2_FEATURES, ledger.PHI3V_IMAGES),
)
MARK = 7.0  # A value that no layer would give by itself.


def probe_patches(home: Home) -> list[str]:
    """Try the patches that have been applied here since the last call, and word each miss."""
    misses = []
    for patch in [patch for patch in APPLIED if patch.home == home]:
        try:
            holds, detail = PROBES[patch](APPLIED[patch]), ""
        except Exception as error:  # Another vLLM can fail in any way.
            holds, detail = False, f" ({quoted(error)})"
        del APPLIED[patch]
        if not holds:
            misses.append(str(patch.miss(f"{patch.target} does not behave as expected{detail}")))
    return misses


def probe_worker(model: torch.nn.Module, has_seen_image: bool) -> list[str]:
    for patch in PROBES:  # An override is in force only if the live model has it.
        if getattr(getattr(model, patch.attribute, None), "patch", None) is patch:
            APPLIED[patch] = model
    for patch in () if has_seen_image else ON_IMAGES:
        APPLIED.pop(patch, None)
    return probe_patches("worker")


def probe_scheduler(scheduler: object) -> list[str]:
    if ledger.CACHE_ZEROING in APPLIED:  # It changed the configuration that this was built from.
        APPLIED[ledger.CACHE_ZEROING] = scheduler
    return probe_patches("scheduler")


def _probes(patch: Patch) -> Callable[[Probe], Probe]:
    return lambda probe: PROBES.setdefault(patch, probe)


def _was_called(patch: Patch) -> Probe:
    return lambda _: patch.name in CALLED


# These replace a whole function, so all that matters is that vLLM goes through it.
for _patch in (
    *(ledger.PRESPAWN, ledger.EMBEDDING, ledger.TILE_BY_TILE, ledger.PHI3V_IMAGES),
    *(ledger.MINICPM_RESAMPLER, ledger.MINICPM2_TOWER, ledger.MINICPM2_FEATURES),
    *(ledger.GRAPH_CHOICE, ledger.GRAPH_CHOICE_V2, ledger.EXPERT_LORA, ledger.LOGITS),
    *(ledger.CPU_ZEROING, ledger.DECODER, ledger.DRAFT_BUFFER, ledger.NGRAM_KERNEL),
):
    PROBES[_patch] = _was_called(_patch)


def _with_grammar(grammar: str) -> SamplingParams:
    return SamplingParams(max_tokens=1, structured_outputs=grammar_params(grammar))


def _processed(processor: Any, params: SamplingParams) -> Any:
    from vllm.inputs.engine import tokens_input

    return processor.process_inputs("probe", tokens_input([0]), params, ("generate",))


@_probes(ledger.CONFIG_CLASSES)
def _a_config_with_remote_code_gets_our_class(module: Any) -> bool:
    config = {"model_type": "minicpmv", "auto_map": {"AutoConfig": "absent.Config"}}
    with TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        _, read = module.HFConfigParser().parse(folder, trust_remote_code=False)
    return type(read).__module__.startswith("lorascope.")


@_probes(ledger.LORA_SUPPORT)
def _a_model_that_declares_no_lora_passes(config_class: Any) -> bool:
    from vllm.config import LoRAConfig

    model, lora = object.__new__(config_class), LoRAConfig()
    undeclared = SimpleNamespace(supports_lora=False)
    vars(model).update(runner_type="generate", dtype=torch.half, _model_info=undeclared)
    lora.verify_with_model_config(model)
    return bool(lora.lora_dtype == torch.half)


@_probes(ledger.UPRIGHT_IMAGES)
def _an_image_is_not_copied(module: Any) -> bool:
    image = Image.new("RGB", (1, 1))
    return module.MultiModalDataParser().parse_mm_data({"image": [image]})["image"].get(0) is image


@_probes(ledger.ENCODER_CACHE)
def _both_budgets_follow_the_size(config: Any) -> bool:
    from vllm.v1.core.encoder_cache_manager import compute_mm_encoder_budget

    budgets = compute_mm_encoder_budget(config, {"image": 1})
    return bool(budgets == (config.encoder_cache_size,) * 2)


@_probes(ledger.GRAMMAR_CHECKS)
def _a_grammar_is_passed_on_unread(processor: Any) -> bool:
    request = _processed(processor, _with_grammar("("))
    return bool(request.sampling_params.structured_outputs.grammar == "(")


@_probes(ledger.DRAFT_CHECKS)
def _min_p_and_a_bias_are_passed_on(processor: Any) -> bool:
    params = SamplingParams(max_tokens=1, min_p=0.5, logit_bias={0: 1})
    return bool(_processed(processor, params).sampling_params.min_p)


@_probes(ledger.SENT_LOGPROBS)
def _logprobs_that_were_sent_can_be_dropped(live: Any) -> bool:
    from vllm.sampling_params import RequestOutputKind
    from vllm.v1.engine import EngineCoreOutput
    from vllm.v1.outputs import LogprobsLists

    params = SamplingParams(logprobs=0, detokenize=False, output_kind=RequestOutputKind.DELTA)
    unset = ("mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank")
    request = ledger.SENT_LOGPROBS.find("vllm.v1.engine:EngineCoreRequest")(
        **dict.fromkeys(unset) | dict.fromkeys(("request_id", "external_req_id"), "probe"),
        prompt_token_ids=[0],
        sampling_params=params,
        arrival_time=0,
    )
    switch = "log_stats" if hasattr(live, "log_stats") else "collect_stats"  # From 0.35.
    scratch, sent = type(live)(None, **{switch: False}), []
    llm: Any = SimpleNamespace(output_processor=scratch)
    scratch.add_request(request, None)
    for token in (1, 2, 3):
        scores = LogprobsLists(np.array([[token]]), np.zeros((1, 1)), np.ones(1, int))
        step = scratch.process_outputs([EngineCoreOutput("probe", [token], new_logprobs=scores)])
        sent += [list(each) for each in step.request_outputs[0].outputs[0].logprobs]
        daemon.forget_sent_logprobs(llm, request)
    kept = scratch.request_states["probe"].logprobs_processor.logprobs
    return sent == [[1], [2], [3]] and len(kept) == 1


@_probes(ledger.GROUP_ABORTS)
def _the_scheduler_hears_of_an_id_that_it_does_not_run(core_class: Any) -> bool:
    heard: list[object] = []
    scheduler = SimpleNamespace(requests={}, finish_requests=lambda ids, _: heard.append(ids))
    core_class.abort_requests(SimpleNamespace(scheduler=scheduler), ["probe"])
    return heard == [["probe"]]


@_probes(ledger.ADAPTER_GAUGE)
def _a_step_leaves_one_series(logger: Any) -> bool:
    from vllm.v1.metrics.stats import SchedulerStats

    if logger.gauge_lora_info is None:
        return logger.vllm_config.lora_config is None
    for running in ({"probe": 1}, {}):
        stats = SchedulerStats(running_lora_adapters=running)
        logger.record(stats, None, engine_idx=logger.engine_indexes[0])
    return [len(family.samples) for family in logger.gauge_lora_info.collect()] == [1]


@_probes(ledger.GRAMMAR_BACKEND)
@_probes(ledger.GRAMMAR_BACKENDS)
def _the_backend_compiles_each_grammar_with_its_stops(manager: Any) -> bool:
    from vllm.v1.request import Request

    params = _with_grammar("(")
    params.all_stop_token_ids.add(7)
    request, scratch, compiled = Request("probe", [0], params, None), copy(manager), []
    recorder = SimpleNamespace(
        compile_grammar=lambda _, grammar, stop_token_ids: compiled.append(
            (grammar, stop_token_ids)
        )
    )
    use_grammar_backend(scratch, recorder)
    scratch.grammar_init(request)
    if isinstance(pending := request.structured_output_request._grammar, Future):
        pending.result()
    return compiled == [("(", {7})]


@_probes(ledger.FAIR_SCHEDULING)
def _a_request_that_is_held_back_is_not_scheduled(scheduler: Any) -> bool:
    from vllm.v1.request import Request, RequestStatus

    asked: list[object] = []
    ours = scheduler._handle_blocked_waiting_request
    request = Request("probe", [0], SamplingParams(max_tokens=1), None)
    scheduler._handle_blocked_waiting_request = asked.append
    scheduler.add_request(request)
    is_held = not scheduler.schedule().num_scheduled_tokens
    scheduler.finish_requests("probe", RequestStatus.FINISHED_ABORTED)
    scheduler.schedule()  # Or the workers would hear of its end.
    scheduler._handle_blocked_waiting_request = ours
    return is_held and asked == [request]


@_probes(ledger.CACHE_ZEROING)
def _a_new_block_is_listed_for_zeroing(scheduler: Any) -> bool:
    from vllm.v1.request import Request

    if scheduler.kv_cache_config.has_mamba_layers:  # vLLM then does so by itself.
        return True
    request = Request("probe", [0], SamplingParams(max_tokens=1), None)
    scheduler.kv_cache_manager.allocate_slots(request, 1)
    listed = scheduler._get_new_block_ids_to_zero()
    scheduler.kv_cache_manager.free(request)
    return bool(listed)


@_probes(ledger.ADAPTER_MANAGER)
def _our_manager_got_the_last_steps_mapping(live: Any) -> bool:
    mapping = live.lora_manager.last_mapping
    return 0 < len(mapping.prompt_mapping) <= len(mapping.index_mapping)


@_probes(ledger.PROMPT_SCORES)
def _each_row_is_scored_with_its_own_adapters_head(live: Any) -> bool:
    """On vLLM's own method, with a head whose logit tells the row and the adapter."""
    first, second = runner.SCORED_AT_ONCE + 3, 4
    heads: list[int] = []

    @contextmanager
    def with_heads(adapters: Sequence[int]) -> Iterator[None]:
        heads.extend(adapters)
        yield

    def state(tokens: int, adapter: int) -> SimpleNamespace:
        return SimpleNamespace(
            prompt_token_ids=[0] * tokens,
            lora_request=SimpleNamespace(lora_int_id=adapter),
            num_computed_tokens=0,
            in_progress_prompt_logprobs_cpu=None,
        )

    scratch: Any = SimpleNamespace(
        device=live.device,
        model_config=SimpleNamespace(logprobs_mode="raw_logits"),
        model=SimpleNamespace(compute_logits=lambda rows: rows + 1000 * heads[-1]),
        sampler=SimpleNamespace(gather_logprobs=lambda rows, _, ids: (ids[:, None], rows, ids)),
        requests={"first": state(first, 1), "second": state(second, 2)},
        num_prompt_logprobs={"first": 0, "second": 0},
        input_batch=SimpleNamespace(req_id_to_index={"first": 0, "second": 1}),
        query_start_loc=SimpleNamespace(np=np.array([0, first])),
        _sync_device=live._sync_device,
    )
    was_called = ledger.PROMPT_SCORES.name in CALLED
    scratch._get_prompt_logprobs_dict = MethodType(type(live)._get_prompt_logprobs_dict, scratch)
    runner.score_prompts_one_by_one(scratch, with_heads)
    rows = torch.arange(first + second, dtype=torch.float32, device=live.device)[:, None]
    scores = scratch._get_prompt_logprobs_dict(rows, {"first": first, "second": second})
    got = torch.cat([scores["first"].logprobs, scores["second"].logprobs])
    return was_called and got.equal(
        torch.cat([rows[: first - 1] + 1000, rows[first:-1] + 2000]).cpu()
    )


@_probes(ledger.PROMPT_SCORES_V2)
def _each_row_of_a_step_is_scored_with_its_own_adapters_head(live: Any) -> bool:
    """On vLLM's own scorer, with a head whose logit tells the row and the adapter."""
    lengths, owners, heads = np.array([3, 2]), (1, 1, 1, 2, 2), []

    @contextmanager
    def with_heads(adapters: Sequence[int]) -> Iterator[None]:
        heads.append(on_device(adapters)[:, None])
        yield

    def on_device(values: object) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=live.device)

    was_called = ledger.PROMPT_SCORES_V2.name in CALLED
    scratch = type(live)(2, live.device, logprobs_mode="raw_logits")
    manager: Any = SimpleNamespace(
        last_mapping=SimpleNamespace(index_mapping=owners), with_heads=with_heads
    )
    runner.score_rows_with_own_heads(scratch, manager)
    step = SimpleNamespace(
        req_ids=["first", "second"],
        idx_mapping=on_device([0, 1]),
        idx_mapping_np=np.arange(2),
        num_tokens=len(owners),
        num_scheduled_tokens=lengths,
        num_computed_prefill_tokens_np=lengths * 0,
        prefill_len_np=lengths,
        query_start_loc=on_device([0, 3, 5]),
        query_start_loc_np=np.array([0, 3, 5]),
    )
    for index, name in enumerate(step.req_ids):
        scratch.add_request(name, index, SamplingParams(prompt_logprobs=0))
    rows = on_device([[row] * 2 for row in range(len(owners))]).float()
    tokens, computed = on_device([[0] * 4] * 2), on_device([0, 0])
    scores = scratch.compute_prompt_logprobs(
        lambda rows: rows + 1000 * heads[-1], rows, step, tokens, computed, lengths
    )
    got = [scores[name].logprobs.flatten().tolist() for name in step.req_ids]
    return was_called and got == [[1000, 1001], [2003]]


@_probes(ledger.KERNEL_METADATA)
def _the_kernels_are_told_what_vllm_would_tell_them(live: Any) -> bool:
    slots = torch.tensor([live.max_loras - 1, -1, 0, 0, -1])
    ours, theirs = (LoraKernels(live.lora_config, len(slots), live.device) for _ in range(2))
    ours.assign(slots)
    theirs.assign_as_vllm_does(slots)
    told = (each.wrapper.token_mapping_meta.meta_args(len(slots), True) for each in (ours, theirs))
    return all(map(torch.equal, *told))


@_probes(ledger.EXPERT_KERNELS)
def _experts_are_still_told_of_lora_by_this_field(config_class: Any) -> bool:
    return ledger.EXPERT_KERNELS.attribute in {field.name for field in fields(config_class)}


@_probes(ledger.EXPERT_ORIENTATION)
def _no_experts_were_loaded_transposed(_: Any) -> bool:
    from vllm.config import get_current_vllm_config

    live = get_current_vllm_config().compilation_config.static_forward_context.values()
    stacks = (each.routed_experts for each in live if hasattr(each, "routed_experts"))
    return not any(each.is_fused_checkpoint_transposed for each in stacks)


@_probes(ledger.EXPERT_ROUTING)
def _we_read_the_weights_as_the_kernel_packed_them(live: Any) -> bool:
    from vllm.model_executor.layers.fused_moe.experts.cpu_moe import cpu_prepack_moe_weight

    weights, packing = (
        torch.randn(1, 64, 96).to(live.params_dtype),
        live.quant_method.experts_cls.isa,
    )
    read = experts.unpacked(cpu_prepack_moe_weight(weights, packing)[0], packing)
    return ledger.EXPERT_ROUTING.name in CALLED and read.equal(weights[0])


@_probes(ledger.STAGE_BUFFER)
def _the_buffer_has_received_a_step(live: Any) -> bool:
    return any(tensor.any() for _, tensor in live.intermediate_tensors.items())


@_probes(ledger.PREFILL_SEEDS)
def _sampling_sees_only_the_generators_of_read_prompts(live: Any) -> bool:
    was_called, mask = ledger.PREFILL_SEEDS.name in CALLED, live.discard_request_mask.np
    generators, before = live.input_batch.generators, mask[0]
    scratch: Any = SimpleNamespace(
        input_batch=live.input_batch,
        discard_request_mask=live.discard_request_mask,
        sample_tokens=lambda _: 0 in generators,
    )
    runner.hide_generators_during_prefill(scratch)
    generators[0], seen = torch.Generator(), []
    for is_unread in (True, False):
        mask[0] = is_unread
        seen.append(scratch.sample_tokens(None))
    mask[0] = before
    del generators[0]
    return was_called and seen == [False, True]


def _one_hot(tokens: Sequence[int], device: torch.device) -> torch.Tensor:
    return torch.eye(8, device=device)[list(tokens)]


@_probes(ledger.VERIFICATION)
def _a_draft_holds_until_it_differs(live: Any) -> bool:
    """From vLLM's own account of a step's rows, to its own reading of the result."""
    from vllm.v1.outputs import SamplerOutput

    with torch.inference_mode():
        live.input_ids.gpu[:4] = torch.tensor([0, 1, 7, 0])  # The first request drafts 1 and 7.
        drafts = live._calc_spec_decode_metadata(np.array([2, 0]), np.array([3, 4]))
    unset = dict.fromkeys(each.name for each in fields(live.input_batch.sampling_metadata))
    none = {"generators": {}, "bad_words_token_ids": {}, "logitsprocs": SimpleNamespace()}
    batch: Any = SimpleNamespace(
        req_output_token_ids=[[], []],
        logitsprocs=SimpleNamespace(all=()),
        sampling_metadata=type(live.input_batch.sampling_metadata)(**unset | none),
    )
    output = speculation.sample_in_turn(
        lambda logits, _: SamplerOutput(logits.argmax(-1, keepdim=True), None),
        *(batch, _one_hot([1, 2, 3, 4], live.device), drafts),
    )
    tokens, _ = live.rejection_sampler.parse_output(output.sampled_token_ids, 8)
    return ledger.VERIFICATION.name in CALLED and tokens == [[1, 2], [4]]


@_probes(ledger.VERIFICATION_V2)
def _a_draft_holds_until_it_differs_on_v2(live: Any) -> bool:
    """Through vLLM's own verifier, with a sampler that also checks what it is told."""

    def on_device(*values: int) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    def sample(logits: torch.Tensor, *told: Any, **_: object) -> tuple[torch.Tensor, ...]:
        rows = [step.expanded_idx_mapping, step.idx_mapping, step.idx_mapping_np, step.positions]
        rows += [step.input_ids, step.expanded_local_pos, step.seq_lens_cpu_upper_bound]
        is_right = [each.tolist() for each in told] == [each.tolist() for each in rows]
        return logits.argmax(-1) * is_right, logits

    scratch, device = copy(live), live.sampler.req_states.device
    scratch.sampler = SimpleNamespace(
        **dict.fromkeys(("compute_nans", "return_sampling_mask", "logprobs_mode")),
        req_states=SimpleNamespace(prefill_len=SimpleNamespace(gpu=on_device(1, 1))),
        get_logprobs_dims=lambda _: None,
        sample=sample,
    )
    speculation.verify_on_v2(scratch)
    step = SimpleNamespace(
        num_reqs=2,
        input_ids=on_device(0, 1, 0),  # The first request drafts 1.
        positions=on_device(5, 6, 4),
        logits_indices=on_device(0, 1, 2),
        idx_mapping=on_device(1, 0),
        idx_mapping_np=np.array([1, 0]),
        expanded_idx_mapping=on_device(1, 1, 0),
        expanded_local_pos=on_device(0, 1, 0),
        cu_num_logits=on_device(0, 2, 3),
        cu_num_logits_np=np.array([0, 2, 3]),
        seq_lens=on_device(7, 5),
        seq_lens_cpu_upper_bound=torch.tensor([7, 5]),
    )
    output = scratch(_one_hot([1, 2, 3], device), step)
    pairs = zip(output.sampled_token_ids.tolist(), output.num_sampled.tolist(), strict=True)
    return [tokens[:count] for tokens, count in pairs] == [[1, 2], [3]]


@_probes(ledger.NAN_COUNTS)
def _each_row_is_counted_for_one_request(live: Any) -> bool:
    scratch = SimpleNamespace(input_batch=SimpleNamespace(req_id_to_index={"a": 0, "b": 1}))
    counts = type(live)._get_nans_in_logits(scratch, torch.tensor([[0], [torch.nan]]))
    return ledger.NAN_COUNTS.name in CALLED and counts == {"a": 0, "b": 1}


@_probes(ledger.NAN_COUNTS_V2)
def _the_samplers_output_has_the_counts(_: Any) -> bool:
    from vllm.v1.worker.gpu.sample.output import SamplerOutput

    names = {field.name for field in fields(SamplerOutput)}
    return ledger.NAN_COUNTS_V2.name in CALLED and "num_nans" in names


@_probes(ledger.LOGITS_PROCESSORS)
def _the_sampler_gets_min_p_and_the_bias(live: Any) -> bool:
    given = live.input_batch.sampling_metadata.logitsprocs.all
    names = {type(processor).__name__ for processor in given}
    return {"MinPLogitsProcessor", "LogitBiasLogitsProcessor"} <= names


@_probes(ledger.MATMUL)
def _every_kind_of_layer_multiplies_where_we_intercept(_: Any) -> bool:
    from vllm.config import get_current_vllm_config
    from vllm.model_executor.layers import linear
    from vllm.model_executor.layers.fusion.quant_activation import get_input_quant_key
    from vllm.model_executor.layers.logits_processor import LogitsProcessor
    from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

    kinds = (linear.ColumnParallelLinear, linear.RowParallelLinear, linear.ReplicatedLinear)
    small = [kind(8, 8, bias=False, disable_tp=True) for kind in kinds]
    head, processor = ParallelLMHead(64, 8), LogitsProcessor(64)
    for layer in (*small, head):
        layers.intercept_matmul(layer, lambda x, _: x * MARK)
    x = torch.ones(1, 8, dtype=get_current_vllm_config().model_config.head_dtype)
    outputs = [*(layer(x)[0] for layer in small), processor(head, x, skip_gather=True)]
    small[0]._input_quant_key = "offered"  # The layer before would then quantize its output.
    return all(y.equal(x * MARK) for y in outputs) and get_input_quant_key(small[0]) is None


@_probes(ledger.IMAGE_ENCODING)
def _images_are_batched_apart_where_a_shared_feature_changes(_: Any) -> bool:
    from vllm.multimodal import inputs
    from vllm.multimodal.utils import group_and_batch_mm_kwargs

    def image(tag: int) -> tuple[str, object]:
        field = inputs.MultiModalFieldElem(
            torch.tensor([tag]), inputs.MultiModalSharedField(batch_size=1)
        )
        return "image", inputs.MultiModalKwargsItem({"tag": field})

    batches = group_and_batch_mm_kwargs([image(1), image(1), image(2)])
    found = [(count, int(features["tag"])) for _, count, features in batches]
    return ledger.IMAGE_ENCODING.name in CALLED and found == [(2, 1), (1, 2)]


@_probes(ledger.CPU_LINEAR)
def _a_layer_multiplies_with_the_kernel_that_it_was_given(_: Any) -> bool:
    from vllm.model_executor.layers.linear import ReplicatedLinear

    layer = ReplicatedLinear(8, 8, bias=False, disable_tp=True)
    layer.cpu_linear = lambda x, weight, bias: x * MARK
    return ledger.CPU_LINEAR.name in CALLED and bool((layer(torch.ones(1, 8))[0] == MARK).all())
