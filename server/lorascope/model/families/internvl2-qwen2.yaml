# InternVL2-1B.
extends: internvl2
match: {model_type: internvl_chat, template: Hermes-2, llm_config.model_type: qwen2}

stop_tokens: [<|im_end|>, <|im_start|>, <|endoftext|>]
