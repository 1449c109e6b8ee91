# Mini-InternVL-Chat-4B-V1-5: InternVL2-4B with another system prompt.
extends: internvl2-phi3
match: {model_type: internvl_chat, template: phi3-chat, _name_or_path: "*[Vv]1[-_.]5*"}

system_prompt: You are an AI assistant whose name is Phi-3.
