# Phi-3 and Phi-3.5, mini and medium. Early templates of theirs drop system messages.
# Phi-4 has the same model type, with another vocabulary and format.
match: {model_type: phi3, vocab_size: 32064}

tokenizer: json
template: |-
  {{- bos_token if add_bos_token }}
  {%- for message in messages %}
  {{- "<|" + message.role + "|>\n" + message.content + "<|end|>\n" }}
  {%- endfor %}
  {{- "<|assistant|>\n" if add_generation_prompt }}
stop_tokens: [<|end|>, <|endoftext|>, <|assistant|>]
