"""A tool, a chat that uses it, and a chat template that knows tools."""

from tests.support.images import turn, user

PLACE = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "The forecast.", "parameters": PLACE}
TOOLS = [{"type": "function", "function": f} for f in (WEATHER, {"name": "clock"})]
FLAT_TOOLS = [{"type": "function", **tool["function"]} for tool in TOOLS]
NATIVE_TEMPLATE = (
    "{% for t in tools or [] %}[{{ t.function.name }}: {{ t.function.description }}]{% endfor %}"
    "{% for m in messages %}{{ m.role + ':' + m.content }}{% for c in m.tool_calls %}"
    '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}<end_of_utterance>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def named(name):
    return {"type": "function", "function": {"name": name}}


def called(*calls):
    """An assistant's turn with calls, each given as its id, name and arguments."""
    made = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(call_id, *parts):
    return turn("tool", *parts) | {"tool_call_id": call_id}


def chat_with_result(*parts):
    return [user("Rain?"), called(("1", "weather", '{"city": "Oslo"}')), result("1", *parts)]


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
