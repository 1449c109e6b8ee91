import asyncio

import pytest

from lorascope.core.context_budget import ContextBudget
from lorascope.core.errors import ContextLengthError
from lorascope.core.request import Message
from lorascope.protocol.history import past_call
from lorascope.runtime.text_limit import MOST_CHARACTERS, check_text


def test_the_arguments_of_earlier_calls_count_as_text():
    call = past_call("id", "look_up", f'{{"key": "{"x" * MOST_CHARACTERS}"}}')
    texts = Message("assistant", ("",), (call,)).texts
    with pytest.raises(ContextLengthError, match=f"the limit is {MOST_CHARACTERS:,}"):
        asyncio.run(check_text(texts, None, ContextBudget(2**18)))
