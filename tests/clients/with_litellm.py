"""Asks about the messages on standard input in each of LiteLLM's ways."""

import json
import os
import sys

import litellm

WORD = {"type": "object", "properties": {"word": {"enum": ["APPLE", "RIVER", "TIGER"]}}}
SCHEMA = WORD | {"required": ["word"], "additionalProperties": False}

messages = json.load(sys.stdin)


def ask(provider, **fields):
    server = {"api_base": os.environ["OPENAI_BASE_URL"], "api_key": os.environ["OPENAI_API_KEY"]}
    return litellm.completion(f"{provider}/tuned", messages, temperature=0, **server, **fields)


reply = ask("openai", max_tokens=16)
chunks = ask("hosted_vllm", max_tokens=16, stream=True)
texts = [
    reply.choices[0].message.content,
    "".join(c.choices[0].delta.content or "" for c in chunks),
]
answer_format = {"type": "json_schema", "json_schema": {"name": "sign", "schema": SCHEMA}}
words = [
    json.loads(ask("openai", response_format=answer_format).choices[0].message.content)["word"]
]
print(json.dumps({"texts": texts, "words": words, "fingerprint": reply.system_fingerprint}))
