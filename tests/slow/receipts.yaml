format: 1
system_prompt: You read receipts.
stop_tokens: [<|end|>, <|user|>]
