# The public surface of this release. Nothing here may ever be removed or changed.
# Its flags and variables are the keys of config.yaml, LORASCOPE_CONFIG, VLLM_API_KEY and these.

other_flags:
  serve: [--config]
  check: [--config, --json]
  verify: [--config, --json, --image, --prompt, --merged]
accepted_vllm_flags: [
  --enable-lora, --max-cpu-loras=4, --disable-log-requests, --disable-uvicorn-access-log,
  --enable-auto-tool-choice, --enable-offline-docs, --enable-prompt-tokens-details,
  --enable-request-id-headers, --chat-template-content-format=auto, --max-log-len=9,
  --disable-access-log-for-endpoints=/health, --sse-keep-alive-interval=9, --uvicorn-log-level=info
]

exit_codes:
  serve: {engine failed: 1, error: 2}
  check: {servable: 0, refused: 1, error: 2}
  verify: {match: 0, mismatch: 1, refused: 1, error: 2, inconclusive: 3}

json_keys:
  check MODEL: [
    model, servable, refusals, family, quantization, dtype, context, device, device_bytes,
    memory_bytes.weights, memory_bytes.adapters, memory_bytes.images, memory_bytes.cache
  ]
  check MODEL, refused: [model, servable, refusals]
  check MODEL ADAPTER: [
    model, family, adapter, servable, refusals, digest, kind, rank, own, memory_bytes,
    replacement_bytes, tensors.language, tensors.embedding, tensors.head, tensors.tower,
    tensors.projector, tensors.other
  ]
  check MODEL ADAPTER, refused: [model, family, adapter, servable, refusals]
  verify: [
    model, adapter, verdict, refusals, digest, device, dtype, reference, reference_dtype, questions,
    tokens, effect, error, noise, parts.tower.finding, parts.tower.effect, parts.tower.error_without
  ]
  verify, refused: [model, adapter, verdict, refusals]

headers: [
  x-request-id, x-lorascope-ignored-fields, x-lorascope-dropped-images, x-lorascope-reduced-images,
  retry-after, www-authenticate
]

error_codes:
  unsupported_parameter: 400
  context_length_exceeded: 400
  invalid_image: 400
  invalid_image_url: 400
  invalid_base64_image: 400
  image_too_large: 400
  failed_to_download_image: 400
  adapter_refused: 400
  invalid_api_key: 401
  forbidden: 403
  model_not_found: 404
  request_timeout: 408
  request_too_large: 413
  rate_limit_exceeded: 429
  not_ready: 503
  engine_unavailable: 503

metrics:  # Each with its labels, and the values of theirs that the test brings about.
  lorascope_requests_total: {model: [base, named], outcome: [answered]}
  lorascope_refusals_total: {status: ["404"], code: [model_not_found]}
  lorascope_images_total: {treatment: [as_asked, reduced, dropped]}
  lorascope_prompt_tokens_total: {model: [base]}
  lorascope_image_tokens_total: {model: [base]}
  lorascope_generation_tokens_total: {model: [base]}
  lorascope_time_to_first_token_seconds_bucket: {model: [base], le: []}
  lorascope_inter_token_seconds_bucket: {model: [base], le: []}
  lorascope_image_request_preparation_seconds_bucket: {le: []}
  lorascope_memory_bytes:
    use: [adapters, images, cache, language, embedding, head, tower, projector, other]
  lorascope_places: {}
  lorascope_places_taken: {}
  lorascope_in_flight_bytes: {}
  lorascope_image_cache_bytes: {}
  lorascope_adapters: {}
  lorascope_refused_adapters: {}

log_keys: [
  time, request_id, method, route, status, code, model, digest, images, prompt_tokens,
  cached_tokens, completion_tokens, first_token_seconds, seconds
]

families: [
  fallback, gemma3, idefics3, internvl-hf, internvl1.5-phi3, internvl1.5, internvl2-phi3,
  internvl2-qwen2, internvl2.5-qwen2, internvl2.5, internvl2, llava, minicpm-v2.5, minicpm-v2.6,
  minicpm-v2, phi3-vision, phi3, qwen-vl, xcomposer2-tiled, xcomposer2
]

chart_values: [
  image, image.repository, image.tag, image.pullPolicy, image.pullSecrets, model, config, env,
  replicas, gpus, resources, sharedMemory, apiKeys, apiKeys.secret, apiKeys.key, adminKeys,
  adminKeys.secret, adminKeys.key, hubToken, hubToken.secret, hubToken.key, cache,
  cache.existingClaim, adapters, adapters.existingClaim, adapters.subPath, startupSeconds,
  preStopSeconds, drainSeconds, service, service.type, service.port, disruptionBudget,
  disruptionBudget.enabled, disruptionBudget.maxUnavailable, multiNode, multiNode.enabled,
  multiNode.nodes, serviceMonitor, serviceMonitor.enabled, serviceMonitor.interval,
  serviceMonitor.labels, alerts, alerts.enabled, alerts.labels, dashboard, dashboard.enabled, keda,
  keda.enabled, keda.prometheus, keda.minReplicas, keda.maxReplicas, keda.requestsPerReplica,
  inferencePool, inferencePool.enabled, inferencePool.endpointPicker,
  inferencePool.endpointPicker.name, inferencePool.endpointPicker.port, podAnnotations,
  nodeSelector, tolerations, affinity
]

pages: [/, /docs, /openapi.json]

routes:
  "POST /v1/chat/completions":
    request: &chat [
      add_generation_prompt, allowed_token_ids, bad_words, best_of, cache_salt,
      chat_template_kwargs, continue_final_message, echo, frequency_penalty, ignore_eos,
      include_stop_str_in_output, length_penalty, logit_bias, logprobs, max_completion_tokens,
      max_tokens, messages, messages.content, messages.content.image_url,
      messages.content.image_url.detail, messages.content.image_url.detail=auto,
      messages.content.image_url.detail=high, messages.content.image_url.detail=low,
      messages.content.image_url.detail=original, messages.content.image_url.url,
      messages.content.refusal, messages.content.text, messages.content.type,
      messages.content.type=image_url, messages.content.type=refusal, messages.content.type=text,
      messages.refusal, messages.role, messages.role=assistant, messages.role=developer,
      messages.role=function, messages.role=system, messages.role=tool, messages.role=user,
      messages.tool_call_id, messages.tool_calls, messages.tool_calls.function,
      messages.tool_calls.function.arguments, messages.tool_calls.function.name,
      messages.tool_calls.id, messages.tool_calls.type, messages.tool_calls.type=function, min_p,
      min_tokens, model, n, parallel_tool_calls, presence_penalty, priority, prompt_logprobs,
      repetition_detection, repetition_detection.max_pattern_size, repetition_detection.min_count,
      repetition_detection.min_pattern_size, repetition_penalty, response_format,
      response_format.json_schema, response_format.json_schema.schema,
      response_format.json_schema.strict, response_format.type, response_format.type=json_object,
      response_format.type=json_schema, response_format.type=text, seed, skip_special_tokens, stop,
      stop_token_ids, stream, stream_options, stream_options.continuous_usage_stats,
      stream_options.include_usage, structured_outputs, structured_outputs.choice,
      structured_outputs.grammar, structured_outputs.json, structured_outputs.json_object,
      structured_outputs.regex, temperature, tool_choice, tool_choice.allowed_tools,
      tool_choice.allowed_tools.mode, tool_choice.allowed_tools.mode=auto,
      tool_choice.allowed_tools.mode=required, tool_choice.allowed_tools.tools,
      tool_choice.allowed_tools.tools.function,
      tool_choice.allowed_tools.tools.function.description,
      tool_choice.allowed_tools.tools.function.name,
      tool_choice.allowed_tools.tools.function.parameters,
      tool_choice.allowed_tools.tools.function.strict, tool_choice.allowed_tools.tools.type,
      tool_choice.allowed_tools.tools.type=function, tool_choice.function,
      tool_choice.function.description, tool_choice.function.name, tool_choice.function.parameters,
      tool_choice.function.strict, tool_choice.type, tool_choice.type=allowed_tools,
      tool_choice.type=auto, tool_choice.type=function, tool_choice.type=none,
      tool_choice.type=required, tools, tools.function, tools.function.description,
      tools.function.name, tools.function.parameters, tools.function.strict, tools.type,
      tools.type=function, top_k, top_logprobs, top_p, use_beam_search
    ]
    reply: [
      choices, choices.finish_reason, choices.finish_reason=length, choices.finish_reason=stop,
      choices.finish_reason=tool_calls, choices.index, choices.logprobs, choices.logprobs.content,
      choices.logprobs.content.bytes, choices.logprobs.content.logprob,
      choices.logprobs.content.token, choices.logprobs.content.top_logprobs,
      choices.logprobs.content.top_logprobs.bytes, choices.logprobs.content.top_logprobs.logprob,
      choices.logprobs.content.top_logprobs.token,
      choices.logprobs.content.top_logprobs.top_logprobs, choices.logprobs.refusal, choices.message,
      choices.message.content, choices.message.refusal, choices.message.role,
      choices.message.role=assistant, choices.message.tool_calls,
      choices.message.tool_calls.function, choices.message.tool_calls.function.arguments,
      choices.message.tool_calls.function.name, choices.message.tool_calls.id,
      choices.message.tool_calls.type, choices.message.tool_calls.type=function,
      choices.stop_reason, created, id, model, object, prompt_logprobs,
      prompt_logprobs.decoded_token, prompt_logprobs.logprob, prompt_logprobs.rank,
      system_fingerprint, usage, usage.completion_tokens, usage.prompt_tokens,
      usage.prompt_tokens_details, usage.prompt_tokens_details.cached_tokens,
      usage.prompt_tokens_details.image_tokens, usage.total_tokens
    ]
  "POST /v1/completions":
    request: [
      add_special_tokens, allowed_token_ids, bad_words, best_of, cache_salt, echo,
      frequency_penalty, ignore_eos, include_stop_str_in_output, length_penalty, logit_bias,
      logprobs, max_tokens, min_p, min_tokens, model, n, presence_penalty, priority, prompt,
      prompt_logprobs, repetition_detection, repetition_detection.max_pattern_size,
      repetition_detection.min_count, repetition_detection.min_pattern_size, repetition_penalty,
      response_format, response_format.json_schema, response_format.json_schema.schema,
      response_format.json_schema.strict, response_format.type, response_format.type=json_object,
      response_format.type=json_schema, response_format.type=text, seed, skip_special_tokens, stop,
      stop_token_ids, stream, stream_options, stream_options.continuous_usage_stats,
      stream_options.include_usage, structured_outputs, structured_outputs.choice,
      structured_outputs.grammar, structured_outputs.json, structured_outputs.json_object,
      structured_outputs.regex, temperature, top_k, top_p, use_beam_search
    ]
    reply: [
      choices, choices.finish_reason, choices.finish_reason=length, choices.finish_reason=stop,
      choices.finish_reason=tool_calls, choices.index, choices.logprobs,
      choices.logprobs.text_offset, choices.logprobs.token_logprobs, choices.logprobs.tokens,
      choices.logprobs.top_logprobs, choices.prompt_logprobs, choices.prompt_logprobs.decoded_token,
      choices.prompt_logprobs.logprob, choices.prompt_logprobs.rank, choices.stop_reason,
      choices.text, created, id, model, object, system_fingerprint, usage, usage.completion_tokens,
      usage.prompt_tokens, usage.prompt_tokens_details, usage.prompt_tokens_details.cached_tokens,
      usage.prompt_tokens_details.image_tokens, usage.total_tokens
    ]
  "POST /v1/responses":
    request: [
      allowed_token_ids, bad_words, cache_salt, chat_template_kwargs, frequency_penalty, ignore_eos,
      include, include_stop_str_in_output, input, input.arguments, input.call_id, input.content,
      input.content.detail, input.content.detail=auto, input.content.detail=high,
      input.content.detail=low, input.content.detail=original, input.content.image_url,
      input.content.refusal, input.content.text, input.content.type, input.content.type=input_image,
      input.content.type=input_text, input.content.type=output_text, input.content.type=refusal,
      input.name, input.output, input.output.detail, input.output.detail=auto,
      input.output.detail=high, input.output.detail=low, input.output.detail=original,
      input.output.image_url, input.output.refusal, input.output.text, input.output.type,
      input.output.type=input_image, input.output.type=input_text, input.output.type=output_text,
      input.output.type=refusal, input.role, input.role=assistant, input.role=developer,
      input.role=system, input.role=user, input.type, input.type=function_call,
      input.type=function_call_output, input.type=message, instructions, logit_bias,
      max_output_tokens, metadata, min_p, min_tokens, model, parallel_tool_calls, presence_penalty,
      priority, repetition_detection, repetition_detection.max_pattern_size,
      repetition_detection.min_count, repetition_detection.min_pattern_size, repetition_penalty,
      seed, skip_special_tokens, stop, stop_token_ids, stream, stream_options,
      stream_options.continuous_usage_stats, stream_options.include_usage, structured_outputs,
      structured_outputs.choice, structured_outputs.grammar, structured_outputs.json,
      structured_outputs.json_object, structured_outputs.regex, temperature, text, text.format,
      text.format.name, text.format.schema, text.format.strict, text.format.type,
      text.format.type=json_object, text.format.type=json_schema, text.format.type=text,
      tool_choice, tool_choice.mode, tool_choice.mode=auto, tool_choice.mode=required,
      tool_choice.name, tool_choice.tools, tool_choice.tools.description, tool_choice.tools.name,
      tool_choice.tools.parameters, tool_choice.tools.strict, tool_choice.tools.type,
      tool_choice.tools.type=function, tool_choice.type, tool_choice.type=allowed_tools,
      tool_choice.type=auto, tool_choice.type=function, tool_choice.type=none,
      tool_choice.type=required, tools, tools.description, tools.name, tools.parameters,
      tools.strict, tools.type, tools.type=function, top_k, top_logprobs, top_p
    ]
    reply: [
      created_at, error, id, incomplete_details, instructions, max_output_tokens, metadata, model,
      object, object=response, output, output.arguments, output.call_id, output.content,
      output.content.annotations, output.content.logprobs, output.content.logprobs.bytes,
      output.content.logprobs.logprob, output.content.logprobs.token,
      output.content.logprobs.top_logprobs, output.content.logprobs.top_logprobs.bytes,
      output.content.logprobs.top_logprobs.logprob, output.content.logprobs.top_logprobs.token,
      output.content.logprobs.top_logprobs.top_logprobs, output.content.text, output.content.type,
      output.content.type=output_text, output.id, output.name, output.role, output.role=assistant,
      output.status, output.status=completed, output.status=in_progress, output.status=incomplete,
      output.type, output.type=function_call, output.type=message, parallel_tool_calls,
      previous_response_id, status, status=completed, status=failed, status=in_progress,
      status=incomplete, stop_reason, store, store=False, temperature, text, tool_choice, tools,
      top_p, usage, usage.input_tokens, usage.input_tokens_details, usage.output_tokens,
      usage.output_tokens_details, usage.total_tokens
    ]
  "POST /v1/chat/completions/render":
    request: *chat
    reply: [
      family, image_tokens, model, stop, stop_token_ids, text, token_ids
    ]
  "POST /tokenize":
    request: [
      add_generation_prompt, add_special_tokens, allowed_token_ids, bad_words, best_of, cache_salt,
      chat_template_kwargs, continue_final_message, echo, frequency_penalty, ignore_eos,
      include_stop_str_in_output, length_penalty, logit_bias, logprobs, max_completion_tokens,
      max_tokens, messages, messages.content, messages.content.image_url,
      messages.content.image_url.detail, messages.content.image_url.detail=auto,
      messages.content.image_url.detail=high, messages.content.image_url.detail=low,
      messages.content.image_url.detail=original, messages.content.image_url.url,
      messages.content.refusal, messages.content.text, messages.content.type,
      messages.content.type=image_url, messages.content.type=refusal, messages.content.type=text,
      messages.refusal, messages.role, messages.role=assistant, messages.role=developer,
      messages.role=function, messages.role=system, messages.role=tool, messages.role=user,
      messages.tool_call_id, messages.tool_calls, messages.tool_calls.function,
      messages.tool_calls.function.arguments, messages.tool_calls.function.name,
      messages.tool_calls.id, messages.tool_calls.type, messages.tool_calls.type=function, min_p,
      min_tokens, model, n, parallel_tool_calls, presence_penalty, priority, prompt,
      prompt_logprobs, repetition_detection, repetition_detection.max_pattern_size,
      repetition_detection.min_count, repetition_detection.min_pattern_size, repetition_penalty,
      response_format, response_format.json_schema, response_format.json_schema.schema,
      response_format.json_schema.strict, response_format.type, response_format.type=json_object,
      response_format.type=json_schema, response_format.type=text, return_token_strs, seed,
      skip_special_tokens, stop, stop_token_ids, stream, stream_options,
      stream_options.continuous_usage_stats, stream_options.include_usage, structured_outputs,
      structured_outputs.choice, structured_outputs.grammar, structured_outputs.json,
      structured_outputs.json_object, structured_outputs.regex, temperature, tool_choice,
      tool_choice.allowed_tools, tool_choice.allowed_tools.mode,
      tool_choice.allowed_tools.mode=auto, tool_choice.allowed_tools.mode=required,
      tool_choice.allowed_tools.tools, tool_choice.allowed_tools.tools.function,
      tool_choice.allowed_tools.tools.function.description,
      tool_choice.allowed_tools.tools.function.name,
      tool_choice.allowed_tools.tools.function.parameters,
      tool_choice.allowed_tools.tools.function.strict, tool_choice.allowed_tools.tools.type,
      tool_choice.allowed_tools.tools.type=function, tool_choice.function,
      tool_choice.function.description, tool_choice.function.name, tool_choice.function.parameters,
      tool_choice.function.strict, tool_choice.type, tool_choice.type=allowed_tools,
      tool_choice.type=auto, tool_choice.type=function, tool_choice.type=none,
      tool_choice.type=required, tools, tools.function, tools.function.description,
      tools.function.name, tools.function.parameters, tools.function.strict, tools.type,
      tools.type=function, top_k, top_logprobs, top_p, use_beam_search
    ]
    reply: [count, max_model_len, token_strs, tokens]
  "GET /v1/models":
    reply: [
      data, data.changes, data.changes.kind, data.changes.own, data.changes.rank,
      data.changes.tensors, data.created, data.digest, data.id, data.max_model_len, data.object,
      data.object=model, data.owned_by, data.parent, data.root, object, object=list
    ]
  "GET /v1/models/{model}":
    reply: [
      changes, changes.kind, changes.own, changes.rank, changes.tensors, created, digest, id,
      max_model_len, object, object=model, owned_by, parent, root
    ]
  "POST /v1/load_lora_adapter":
    request: [base_model_name, load_inplace, lora_name, lora_path]
  "POST /v1/unload_lora_adapter":
    request: [lora_name]
  "GET /health": {}
  "GET /ready": {}
  "GET /metrics": {}
