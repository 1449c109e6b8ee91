# InternVL2.5 and InternVL3 on Qwen2.5.
extends: internvl2.5
match: {model_type: internvl_chat, template: internvl2_5, llm_config.model_type: qwen2}

stop_tokens: [<|im_end|>, <|im_start|>, <|endoftext|>]
tool_parser: hermes
