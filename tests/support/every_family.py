"""What every model family must do over HTTP, whichever reference it is compared with."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.images import blotches, turn, user

FEW_SHOT = [
    user(blotches(1, (500, 460)), "这是什么?"),
    turn("assistant", "A field."),
    user(blotches(2, (200, 300)), "And this?"),
    turn("assistant", "一条河 🌊"),
    user("Last:", blotches(3, (64, 64))),
]
ONE_IMAGE = [user(blotches(4, (520, 440)), "Read the receipt.")]
TEXT = [turn("system", "Be brief."), user("Tell the story of the three little pigs.")]
ODD_SIZES = [(40, 3), (3, 40), (1, 1), (3000, 5)]


def token_id(server, token):
    body = {"prompt": token, "add_special_tokens": False}
    return server.http.post("/tokenize", json=body).json()["tokens"][-1]


def render(server, messages, model="base"):
    body = {"model": model, "messages": messages}
    return server.http.post("/v1/chat/completions/render", json=body).raise_for_status().json()


def at_once(ask, cases):
    with ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(ask, cases), strict=True))


def check_end_of_turn(server, token):
    forced = {token_id(server, token): 100}
    whole = server.chat("base", TEXT, logit_bias=forced).choices[0]
    [chunk] = server.chat("base", TEXT, logit_bias=forced, stream=True)
    assert (whole.message.content, whole.finish_reason) == ("", "stop")
    assert (chunk.choices[0].delta.content, chunk.choices[0].finish_reason) == ("", "stop")
    # Under a grammar that could go on, with this family's kind of tokenizer.
    held = {"structured_outputs": {"regex": "a 你[a-z]+"}, "max_tokens": 20}
    choice = server.chat("base", TEXT, logit_bias=forced, **held).choices[0]
    assert (choice.message.content[:3], choice.finish_reason) == ("a 你", "stop")


def check_odd_sizes(server):
    stream = server.chat("base", TEXT, stream=True, max_tokens=64, ignore_eos=True)
    for size in ODD_SIZES:
        reply = server.chat("base", [user(blotches(5, size), "What?")], max_tokens=1)
        assert reply.usage.prompt_tokens_details.image_tokens > 0
    assert list(stream)[-1].choices[0].finish_reason == "length"
