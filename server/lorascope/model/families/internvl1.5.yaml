# InternVL-Chat-V1-5 and Mini-InternVL-Chat-2B-V1-5: InternVL2 with another system prompt.
# Nothing else in their configs tells them from it.
extends: internvl2
match: {model_type: internvl_chat, template: internlm2-chat, _name_or_path: "*[Vv]1[-_.]5*"}

system_prompt: You are an AI assistant whose name is InternLM (书生·浦语).
