# InternVL2.5 and InternVL3 on InternLM. From 2.5 on, a newline follows each turn.
extends: internvl2
match: {model_type: internvl_chat, template: internvl2_5}

template: |-
  {{- bos_token }}
  {%- for message in messages %}
  {{- "<|im_start|>" + message.role + "\n" + message.content + "<|im_end|>\n" }}
  {%- endfor %}
  {{- "<|im_start|>assistant\n" if add_generation_prompt }}
system_prompt: 你是书生·万象，英文名是InternVL，是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。
