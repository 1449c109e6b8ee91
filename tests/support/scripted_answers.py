"""An engine that answers by the model and the question, and scores prompts."""

from contextlib import contextmanager
from dataclasses import replace

from lorascope.core.output import PromptReport
from tests.support.scripted import ScriptedEngine, scripted_server


class AnsweringEngine(ScriptedEngine):
    def __init__(self, style):
        super().__init__()
        self.tokenizer = style.tokenizer
        self.answer = lambda model, prompt: "7"
        self.loss = lambda model: 0.5  # Of every token.

    def prepare(self, image, digest, options):
        return super().prepare(image.tobytes(), digest, options)  # The image is soon closed.

    async def submit(self, request_id, request):
        self.submitted.append(request)
        return self._replying(request, request.adapter.name if request.adapter else "base")

    async def _replying(self, request, model):
        is_scored, scores = request.prompt_logprobs is not None, None
        if is_scored:
            scores = [{token: (-self.loss(model), 1)} for token in request.prompt.ids[1:]]
        text = "" if is_scored else self.answer(model, request.prompt.text)
        stops = request.stopping.token_ids
        script = [[*self.tokenizer.encode(text, add_special_tokens=False), min(stops)]]
        async for step in ScriptedEngine(script)._steps(stops):
            yield replace(step, prompt=PromptReport(0, scores, 0))


@contextmanager
def answering_server(style, compiler, root):
    engine = AnsweringEngine(style)
    with scripted_server(engine, style, compiler, [root]) as client:
        yield engine, client
