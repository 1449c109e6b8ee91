# What the shrinker cannot know about each architecture. `Recipe`, in recipes.py, has the keys.
# A key that begins with a dot only holds values for the others.

.chatml: &chatml
  turn: "<|im_start|>ROLE\nTEXT<|im_end|>\n"
  answer: "<|im_start|>assistant\n"
  eos: <|im_end|>
  pad: <|endoftext|>
.gemma: &gemma
  opening: <bos>
  turn: "<start_of_turn>ROLE\nTEXT<end_of_turn>\n"
  answer: "<start_of_turn>model\n"
  roles: {assistant: model}
  eos: <eos>
  pad: <pad>
.glm: &glm
  opening: "[gMASK]<sop>"
  turn: "<|ROLE|>\nTEXT"
  answer: "<|assistant|>\n"
  eos: <|endoftext|>
.cohere: &cohere
  opening: <BOS_TOKEN>
  turn: <|START_OF_TURN_TOKEN|><|ROLE_TOKEN|>TEXT<|END_OF_TURN_TOKEN|>
  answer: <|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>
  roles: {system: SYSTEM, user: USER, assistant: CHATBOT}
  eos: <|END_OF_TURN_TOKEN|>
  pad: <PAD>
.plain: &plain
  turn: "ROLE: TEXT\n"
  answer: "Assistant: "
  roles: {system: System, user: User, assistant: Assistant}
  eos: </s>
.pixels: &pixels {shortest_edge: 3136, longest_edge: 50176}
.mrope: &mrope {rope_type: default, rope_theta: 500.0, mrope_section: [12, 10, 10]}
.inner-tower: &inner-tower {vision_tower: vision_tower.vision_model}
.siglip: &siglip {model_type: siglip_vision_model, image_size: 56, patch_size: 14, vision_use_head: false}
.clip: &clip {model_type: clip_vision_model, image_size: 56, patch_size: 14, num_hidden_layers: 3}
.square: &square {size: {height: 56, width: 56}}
.grid: &grid [[56, 112], [112, 56], [112, 112]]
.images-first: &images-first
  refusal: takes its images before the whole prompt
  note: It takes its images before the whole prompt, not within a chat.
.makers-config: &makers-config
  refusal: from this model's config, which lacks it
  note: vLLM reads keys that transformers does not save. Its maker's config was not tried.

qwen2_vl: &qwen
  chat: *chatml
  placeholder: <|vision_start|><|image_pad|><|vision_end|>
  tokens: &qwen-tokens
    {image: <|image_pad|>, video: <|video_pad|>, vision_start: <|vision_start|>, vision_end: <|vision_end|>}
  images: {size: *pixels}
  text: {rope_parameters: *mrope}
  vision: {embed_dim: 64, hidden_size: 128}
qwen2_5_vl:
  <<: *qwen
  vision: &windows {fullatt_block_indexes: [1], window_size: 56}
qwen3_vl: &qwen3
  <<: *qwen
  images: {size: *pixels, patch_size: 16}
  text: {rope_parameters: &interleaved {<<: *mrope, mrope_interleaved: true}}
  vision: {deepstack_visual_indexes: [0]}
qwen3_vl_moe:
  <<: *qwen3
  text: {rope_parameters: *interleaved, norm_topk_prob: true}
  classes: {image_processor: Qwen2VLImageProcessor, video_processor: Qwen3VLVideoProcessor}
qwen3_5: &qwen3_5
  <<: *qwen3
  chat: &unthinking {<<: *chatml, answer: "<|im_start|>assistant\n<think>\n\n</think>\n\n"}
  words: &qwen-words [<think>, </think>, <tool_call>, </tool_call>, <tool_response>, </tool_response>]
  text: &linear-attention
    layer_types: [linear_attention, full_attention]
    linear_num_key_heads: 1
    linear_num_value_heads: 2
    head_dim: 128
    rope_parameters: {<<: *interleaved, mrope_section: [6, 5, 5], partial_rotary_factor: 0.25}
  vision: {deepstack_visual_indexes: []}
  # Those of its images, which vLLM's tower applies to frames too.
  videos: {image_mean: [0.48145466, 0.4578275, 0.40821073], image_std: [0.26862954, 0.26130258, 0.27577711]}
  bfloat16: true
  lora: &strong-gates {alpha_pattern: {in_proj_a: 32, in_proj_b: 24}}  # Or rounding would hide them.
qwen3_5_moe:
  <<: *qwen3_5
  text: {<<: *linear-attention, num_experts_per_tok: 4}  # All, or rounding would choose among them.
qwen4_exp:
  <<: *qwen3_5
  text: {<<: *linear-attention, hc_lowrank: 32, output_gate_type: sigmoid, indexer_n_heads: 2, indexer_kv_heads: 1,
         indexer_head_dim: 128, indexer_budget: 2048, indexer_compress_ratio: 4}
  refusal: requires FlashAttention
  needs_a_gpu: true
  note: Its attention needs FlashAttention.

gemma3:
  chat: *gemma
  placeholder: <start_of_image>
  tokens: &gemma-tokens {boi: <start_of_image>, eoi: <end_of_image>, image: <image_soft_token>}
  tokenizer: newlines
  images: *square
  processor: {image_seq_length: 4}
  config: {mm_tokens_per_image: 4}
  vision: *siglip
  published_names: *inner-tower
  is_prefix_lm: true
gemma4: &gemma4
  chat: {<<: *gemma, turn: "<|turn>ROLE\nTEXT<turn|>\n", answer: "<|turn>model\n"}
  placeholder: <|image|>
  tokens:
    {image: <|image|>, boi: <|image>, eoi: <image|>, audio: <|audio|>, boa: <|audio>, eoa: <audio|>,
     video: <|video|>, sot: <|turn>, eot: <turn|>, soc: <|channel>, eoc: <channel|>, think: <|think|>,
     std: <|tool>, etd: <tool|>, stc: <|tool_call>, etc: <tool_call|>, str: <|tool_response>,
     etr: <tool_response|>, escape: <|"|>}
  tokenizer: newlines
  images: {max_soft_tokens: 70}
  config:
    vision_soft_tokens_per_image: 70
    audio_config: {model_type: gemma4_audio, num_hidden_layers: 1, output_proj_dims: 64}
  text:
    num_hidden_layers: 4
    layer_types: [sliding_attention, full_attention, sliding_attention, full_attention]
    num_kv_shared_layers: 2
    pad_token_id: 0  # As published. vLLM takes that for granted.
    num_experts: null
    moe_intermediate_size: null
    use_double_wide_mlp: true
    global_head_dim: 128
    hidden_size_per_layer_input: 32
    final_logit_softcapping: 30.0
  vision: {model_type: gemma4_vision, use_clipped_linears: true, position_embedding_size: 1024, default_output_length: 70}

paddleocr_vl:
  chat: {<<: *plain, opening: <|begin_of_sentence|>, pad: <unk>, ends: {assistant: </s>}}
  placeholder: <|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>
  tokens: {image: <|IMAGE_PLACEHOLDER|>, video: <|video_pad|>, vision_start: <|IMAGE_START|>, vision_end: <|IMAGE_END|>}
  images: {size: {shortest_edge: 3136, longest_edge: 200704}}
  config: {tie_word_embeddings: false}
  text: {rope_parameters: *mrope, tie_word_embeddings: false}
  vision: {image_size: 56}
  restored: {interpolation_align_corners: false}
  note: Against transformers' earlier [position grid](#particulars).
  is_config_flat: true

llava: &llava
  chat: *plain
  placeholder: <image>
  tokens: {image: <image>}
  images: &clipped {size: {shortest_edge: 56}, crop_size: 56}
  classes: {image_processor: CLIPImageProcessor}
  processor: &patches {patch_size: 14, vision_feature_select_strategy: default, num_additional_image_tokens: 1}
  text: {model_type: llama}
  vision: *clip
  published_names: *inner-tower
llava_next: &llava_next
  <<: *llava
  classes: {}
  images: {<<: *clipped, image_grid_pinpoints: *grid}
  config: {image_grid_pinpoints: *grid}
llava_next_video:
  <<: *llava_next
  tokens: {image: <image>, video: <video>}
  refusal: videos and no images
  note: vLLM gives it videos and no images.
llava_onevision:
  <<: *llava_next
  chat: *chatml
  tokens: {image: <image>, video: <video>}
  images: {<<: *square, image_grid_pinpoints: *grid}
  processor: {num_image_tokens: 16, vision_feature_select_strategy: full}
  text: {model_type: qwen2}
  vision: *siglip
granite4_vision:
  <<: *llava_next
  chat:
    turn: "<|start_of_role|>ROLE<|end_of_role|>TEXT<|end_of_text|>\n"
    answer: <|start_of_role|>assistant<|end_of_role|>
    eos: <|end_of_text|>
  images: {<<: *square, crop_size: 56, image_grid_pinpoints: *grid}
  processor: {patch_size: 14, vision_feature_select_strategy: full, downsample_rate: 1/2}
  config:
    image_grid_pinpoints: *grid
    vision_feature_select_strategy: full
    downsample_rate: 1/2
    deepstack_layer_map: [[-1, 0]]
    use_spatial_sampling: true
    spatial_target_layers: [1, 1, 1, 1]
  text: {model_type: granite, attention_multiplier: 0.125}
  vision: *siglip
mistral3:
  chat:
    opening: <s>
    turn: "ROLETEXT[/INST]"
    answer: ""
    roles: {system: "[SYSTEM_PROMPT]", user: "[INST]", assistant: ""}
    ends: {system: "[/SYSTEM_PROMPT]", assistant: </s>}
    eos: </s>
    pad: <pad>
  placeholder: "[IMG]"
  tokens: {image: "[IMG]"}
  markers: ["[IMG_BREAK]", "[IMG_END]"]
  images: {size: {longest_edge: 112}, patch_size: 14}
  processor: {patch_size: 14, spatial_merge_size: 2}
  config: {tie_word_embeddings: false}
  text: {model_type: mistral, sliding_window: null}
  vision: {model_type: pixtral, image_size: 112, patch_size: 14}
paligemma:
  chat: {opening: "", turn: TEXT, answer: "", eos: <eos>, pad: <pad>}
  placeholder: <image>
  tokens: {image: <image>, bos: <bos>}
  tokenizer: newlines
  images: {<<: *square, image_seq_length: 16}
  config: {projection_dim: 128, hidden_size: 128}
  text: {model_type: gemma}
  vision: *siglip
  published_names: *inner-tower
  <<: *images-first
blip-2:
  chat: *plain
  placeholder: ""
  tokens: {}
  images: *square
  processor: {num_query_tokens: 8}
  markers: [<image>]
  config: {image_token_index: 263, num_query_tokens: 8, qformer_config: {}}
  text: {model_type: opt}
  <<: *images-first
  vision: {image_size: 56}
aria:
  chat: *chatml
  placeholder: <fim_prefix><|img|><fim_suffix>
  tokens: {image: <|img|>}
  images: {max_image_size: 490}
  text: {model_type: aria_text}
  vision: {model_type: idefics3_vision, image_size: 490, patch_size: 14}
  refusal: 'cannot reach: .*multihead_attn.out_proj'
  note: The adapter tunes a layer inside torch's `MultiheadAttention`, which never calls it.

idefics3: &idefics3
  chat: {<<: *plain, opening: <|im_start|>, turn: "ROLE: TEXT<end_of_utterance>\n", eos: <|im_end|>}
  placeholder: <image>
  tokens: {image: <image>}
  markers: [<fake_token_around_image>, <global-img>, <row_1_col_1>, <row_1_col_2>, <row_2_col_1>, <row_2_col_2>]
  images: {size: {longest_edge: 128}, max_image_size: {longest_edge: 64}}
  processor: {image_seq_len: 16}
  text: {model_type: llama}
  vision: {image_size: 64, patch_size: 8}
smolvlm: *idefics3

internvl: &internvl
  chat: *chatml
  placeholder: "<IMG_CONTEXT>\n"
  tokens: {start_image: <img>, end_image: </img>, context_image: <IMG_CONTEXT>, image: <IMG_CONTEXT>, video: <video>}
  images: {<<: *square, max_patches: 4}
  processor: {image_seq_length: 4}
  config: {image_seq_length: 4, tie_word_embeddings: false}
  text: {model_type: qwen3, architectures: [Qwen3ForCausalLM]}
  vision: {image_size: 56, patch_size: 14, attention_bias: true}
qianfan_ocr:
  <<: *internvl
  placeholder: <image>
  classes: {image_processor: GotOcr2ImageProcessorPil}
  images: {<<: *square, max_patches: 4, image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225]}
  note: vLLM always normalizes its images as InternVL does, and resizes them with Pillow.
  published_config: {vision_config: {image_size: 56, patch_size: 14}, force_image_size: 56, max_dynamic_patch: 4}
  published_names: {language_model.model.encoder.: language_model.model.}

glm4v: &glm4v
  chat: *glm
  placeholder: <|begin_of_image|><|image|><|end_of_image|>
  tokens:
    {image: <|image|>, image_start: <|begin_of_image|>, image_end: <|end_of_image|>,
     video: <|video|>, video_start: <|begin_of_video|>, video_end: <|end_of_video|>}
  images: {size: *pixels}
  text: {attention_bias: true, rope_parameters: {<<: *mrope, mrope_section: [4, 6, 6], partial_rotary_factor: 0.5}}
  vision: {image_size: 56}
glm4v_moe:
  <<: *glm4v
  classes: {image_processor: Glm4vImageProcessor, video_processor: Glm4vVideoProcessor}
  text: {head_dim: 64, use_qk_norm: false, rope_parameters: {<<: *mrope, mrope_section: [4, 6, 6], partial_rotary_factor: 0.5}}
  refusal: 'cannot reach: .*mlp.gate'
  note: The adapter tunes a router that is not a plain layer in vLLM.
glm_ocr:
  <<: *glm4v
  classes: {processor: Glm46VProcessor, image_processor: Glm46VImageProcessor, video_processor: Glm46VVideoProcessor}
  text: {intermediate_size: 384, rope_parameters: {<<: *mrope, partial_rotary_factor: 1.0}}
glm5_next:
  <<: [*glm4v, *makers-config]
  images: {}
  text:
    {num_key_value_heads: 2, layer_types: [linear_attention, indexed_attention], mlp_layer_types: [dense, sparse],
     linear_num_heads: 2, q_lora_rank: 64, index_n_heads: 2, head_dim: 0}
  vision: {image_size: 56, projection_intermediate_size: 96}

cohere2_vision:
  chat: *cohere
  placeholder: <|IMG_PATCH|>
  tokens: {image: <|IMG_PATCH|>, boi: <|START_OF_IMG|>, eoi: <|END_OF_IMG|>, img_line_break: <|IMG_LINE_BREAK|>}
  images: {<<: *square, patch_size: 2, max_patches: 4}
  config: {alignment_intermediate_size: 96}
  text: {model_type: cohere2, layer_types: [sliding_attention, full_attention], logit_scale: 1.0}
  vision: *siglip
  published_names: *inner-tower
cohere_compass:
  <<: *qwen3
  chat: *cohere
  placeholder: <|VISION_START|><|IMAGE_PAD|><|VISION_END|>
  tokens: {image: <|IMAGE_PAD|>, video: <|VIDEO_PAD|>, vision_start: <|VISION_START|>, vision_end: <|VISION_END|>}
  config: {tie_word_embeddings: true}
  text:
    layer_types: [sliding_attention, full_attention]
    rope_parameters: {sliding_attention: *interleaved, full_attention: null}
  refusal: order this model's rotary frequencies differently
  note: vLLM and transformers order its rotary frequencies differently.
cosmos3_edge:
  call: {return_mm_token_type_ids: true}
  <<: *qwen3
  vision: {}
  published_config: {projector_config: {input_hidden_size: 64, merger_intermediate_size: 96, out_hidden_size: 128}}
  published_names:
    (visual.*)up_proj: \1fc1
    (visual.*)down_proj: \1fc2
    (visual.*)to_([qkv]): \1\2_proj
  refusal: as its maker publishes them
  note: vLLM cannot read it as transformers saves it. Its maker's layout was not tried.
exaone4_5:
  <<: *qwen
  chat: {turn: "<|ROLE|>\nTEXT<|endofturn|>\n", answer: "<|assistant|>\n", eos: <|endofturn|>}
  placeholder: <vision><|image_pad|></vision>
  tokens: {image: <|image_pad|>, video: <|video_pad|>, vision_start: <vision>, vision_end: </vision>}
  text: {model_type: exaone4, layer_types: [sliding_attention, full_attention]}
  vision: {<<: *windows, model_type: exaone4_5_vision, num_key_value_heads: 1}
ernie4_5_vl_moe:
  chat: {<<: *plain, opening: <|begin_of_sentence|>}
  placeholder: <|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>
  tokens:
    {image: <|IMAGE_PLACEHOLDER|>, image_start: <|IMAGE_START|>, image_end: <|IMAGE_END|>,
     video: <|VIDEO_PLACEHOLDER|>, video_start: <|VIDEO_START|>, video_end: <|VIDEO_END|>}
  images: {size: *pixels}
  videos: {draw_on_frames: false}
  text: {moe_intermediate_size: [64, 32], rope_parameters: {<<: *mrope, mrope_section: [11, 11, 10]}}
  <<: *makers-config
hunyuan_vl:
  note: vLLM 0.35 fails on its positions, so there it is refused.
  chat: *plain
  placeholder: <image_start><image><image_end>
  tokens: {image: <image>, image_start: <image_start>, image_end: <image_end>, im_start: <image_start>, im_end: <image_end>, im_newline: <newline>}
  images: {size: *pixels}
  text: {rope_parameters: {<<: *mrope, mrope_section: [8, 8, 8, 8]}}
  vision: {max_image_size: 256}
lfm2_vl:
  chat: {<<: *chatml, opening: <|startoftext|>}
  placeholder: <image>
  tokens: {image: <image>, image_start: <|image_start|>, image_end: <|image_end|>, image_thumbnail: <|img_thumbnail|>}
  images: {min_tiles: 1, max_tiles: 1, min_image_tokens: 4, max_image_tokens: 16, tile_size: 128}
  text: {model_type: lfm2, layer_types: [conv, full_attention], block_auto_adjust_ff_dim: false, conv_dim: 128, block_dim: 128}
  vision: {model_type: siglip2_vision_model, vision_use_head: false}
  published_names: *inner-tower
llama4:
  chat:
    opening: <|begin_of_text|>
    turn: "<|header_start|>ROLE<|header_end|>\n\nTEXT<|eot|>"
    answer: "<|header_start|>assistant<|header_end|>\n\n"
    eos: <|eot|>
  placeholder: <|image|>
  tokens: {image: <|patch|>, boi: <|image_start|>, eoi: <|image_end|>}
  markers: [<|tile_x_separator|>, <|tile_y_separator|>]
  images: {<<: *square, max_patches: 4}
  lora: {exclude_modules: [router]}  # PEFT itself fails on it.
  text: {num_experts_per_tok: 1, interleave_moe_layer_step: 2, no_rope_layer_interval: 2}
  vision: {image_size: 56, intermediate_size: 256, projector_input_dim: 96, projector_output_dim: 96, vision_output_dim: 96}
  refusal: 'cannot reach: .*k_proj'
  note: The adapter tunes `q_proj` and `k_proj`, whose rows vLLM reorders.
minicpmv4_6: &minicpm
  chat: *unthinking
  words: *qwen-words
  placeholder: <|image_pad|>
  tokens:
    {image: <|image_pad|>, video: <|video_pad|>, image_start: <image>, image_end: </image>, slice_start: <slice>,
     slice_end: </slice>, image_id_start: <image_id>, image_id_end: </image_id>}
  images: {scale_resolution: 112}
  config: {insert_layer_id: 0}
  text: {<<: *linear-attention, model_type: qwen3_5_text}
  vision: {image_size: 112, patch_size: 14}
  bfloat16: true
  lora: *strong-gates
minicpmv4_7:
  <<: *minicpm
  config: {insert_layer_id: 0, newline_id: 198}
minimax_m3_vl:
  chat: *chatml
  placeholder: "]<]image[>["
  tokens: {image: "]<]image[>[", video: "]<]video[>[", vision_start: "]<]start of image[>[", vision_end: "]<]end of image[>["}
  images: {size: *pixels}
  text: {model_type: minimax_m3_vl_text, dense_intermediate_size: 192, shared_intermediate_size: 64, rotary_dim: 32}
  vision: {model_type: minimax_m3_vl_vision}
  <<: *makers-config
muse_glimmer:
  chat: *chatml
  placeholder: <|patch|>
  tokens: {image: <|patch|>, video: <|video|>, image_start: <|image_start|>, image_end: <|image_end|>}
  markers: [<|image|>, <|vid_start|>, <|vid_end|>, <|vid_frame_separator|>]
  config: {out_hidden_size: 256}
  published_config: {vision_config: {output_dim: 256, adapter_dim: 96}}
nemotron_h_omni:
  chat: *chatml
  placeholder: <image>
  tokens: {image: <image>, video: <video>, audio: <so_embedding>, image_start: <img>, image_end: </img>}
  classes: {feature_extractor: null}
  config: {vision_hidden_size: 64}
  text: {model_type: nemotron_h, layers_block_type: [linear_attention, full_attention, mlp], mamba_num_heads: 4, n_groups: 1}
  vision: {model_type: radio}
  unbuilt: true
  note: Its processor needs a feature extractor for sound.
step3p7:
  chat: *chatml
  placeholder: <im_patch>
  tokens: {image: <im_patch>}
  markers: [<im_start>, <im_end>, <patch_start>, <patch_end>, <patch_newline>]
  text: {share_expert_dim: 64, sliding_window: 512}
  published_config:
    vision_config: {width: 64, layers: 2, heads: 2, output_dim: null, ls_init_value: 0.1, use_cls_token: false, use_ln_pre: true, use_ln_post: false}
  <<: *makers-config
inkling_mm_model:
  chat: *chatml
  placeholder: <|content_image|><|unused_200054|>
  tokens: {image: <|unused_200054|>, audio: <|unused_200053|>, image_bos: <|content_image|>, audio_bos: <|content_audio_input|>}
  config: {audio_config: {}}
  text: {swa_num_attention_heads: 2, swa_num_key_value_heads: 1, swa_head_dim: 64}
  unbuilt: true
  note: transformers needs SciPy to build it.
emu3:
  chat: {<<: *plain, opening: <|extra_203|>}
  placeholder: <image>
  tokens: {image: <image>, boi: <|image start|>, eoi: <|image end|>, image_wrapper: <|image token|>, eof: <|extra_201|>}
  markers: [<|extra_200|>, <|visual token 000000|>, <|visual token 000001|>, <|visual token 000002|>, <|visual token 000003|>]
  images: {min_pixels: 1024, max_pixels: 4096}
  config: {vq_config: {codebook_size: 4, base_channels: 32, channel_multiplier: [1, 1, 1, 1], num_res_blocks: 1, hidden_size: 32}}
  refusal: 'cannot reach: .*vqmodel'
  note: The adapter tunes its image tokenizer, which vLLM names as neither tower nor projector.
gemma3n:
  chat: *gemma
  placeholder: <image_soft_token>
  tokens: {<<: *gemma-tokens, audio: <audio_soft_token>, boa: <start_of_audio>, eoa: <end_of_audio>}
  tokenizer: newlines
  images: {size: {height: 256, width: 256}}
  config: {audio_config: {conf_num_hidden_layers: 1, conf_num_attention_heads: 2}}
  text: {layer_types: [sliding_attention, full_attention], num_kv_shared_layers: 0, pad_token_id: 0, hidden_size_per_layer_input: 32}
  vision: {hidden_size: 2048, model_args: {channel_multiplier: 0.1}}
gemma4_unified:
  <<: *gemma4
  config: {audio_config: {}}
  text: {layer_types: [sliding_attention, full_attention], global_head_dim: 128, num_experts: null, pad_token_id: 0}
  vision: {mm_embed_dim: 64, output_proj_dims: 64}
  published_config: {vision_config: {num_soft_tokens: 70}}
  is_prefix_lm: true
diffusion_gemma:
  <<: *gemma4
  classes: {image_processor: Gemma4ImageProcessor, video_processor: Gemma4VideoProcessor, feature_extractor: Gemma4AudioFeatureExtractor}
  config: {canvas_length: 16}
  text: {layer_types: [sliding_attention, full_attention], global_head_dim: 128, top_k_experts: 2}
  refusal: 'does not support: diffusion models'
  note: It writes by diffusion, which the runner that takes adapters cannot do.
