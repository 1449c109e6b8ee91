"""Asks about the messages on standard input in each of LangChain's ways."""

import json
import sys
from typing import Literal

from langchain_openai import ChatOpenAI
from pydantic import BaseModel, ConfigDict


class Sign(BaseModel):
    """The word on a sign."""

    model_config = ConfigDict(extra="forbid")

    word: Literal["APPLE", "RIVER", "TIGER"]


messages, options = json.load(sys.stdin), {"model": "tuned", "temperature": 0}
chat, roomy = ChatOpenAI(**options, max_tokens=16), ChatOpenAI(**options)
reply = chat.invoke(messages)
texts = [
    reply.text,
    "".join(chunk.text for chunk in chat.stream(messages)),
    ChatOpenAI(**options, max_tokens=16, use_responses_api=True).invoke(messages).text,
]
words = [
    roomy.with_structured_output(Sign, method=method).invoke(messages).word
    for method in ("json_schema", "function_calling")
]
fingerprint = reply.response_metadata["system_fingerprint"]
print(json.dumps({"texts": texts, "words": words, "fingerprint": fingerprint}))
