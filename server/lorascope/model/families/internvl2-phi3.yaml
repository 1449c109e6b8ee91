# InternVL2-4B.
extends: internvl2
match: {model_type: internvl_chat, template: phi3-chat}

template: |-
  {{- bos_token }}
  {%- for message in messages %}
  {{- "<|" + message.role + "|>\n" + message.content + "<|end|>" }}
  {%- endfor %}
  {{- "<|assistant|>\n" if add_generation_prompt }}
stop_tokens: [<|end|>, <|endoftext|>]
