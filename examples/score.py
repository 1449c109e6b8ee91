"""Scores the base model and each adapter on fresh images, both served and under PEFT."""

import argparse
import base64
import io
import os
from concurrent.futures import ThreadPoolExecutor

import openai
import peft
import transformers
from PIL import Image

from examples.tasks import TASKS, Sample, Task
from examples.train import MODEL, OUTPUT, encode, load_model, load_processor

MAX_TOKENS = 128  # Room for the base model to read out a whole receipt.
BATCH = 10
ROW = "{:<10}{:<10}{:>8}{:>8}{:>12}   {}"


def data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def ask_server(client: openai.OpenAI, name: str, task: Task, samples: list[Sample]) -> list[str]:
    def ask(sample: Sample) -> str:
        image = {"url": data_url(sample.image), "detail": "low"}  # One tile, for the base too.
        content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": task.prompt}]
        reply = client.chat.completions.create(
            model=name,
            messages=[{"role": "user", "content": content}],
            temperature=0,
            max_tokens=MAX_TOKENS,
        )
        return (reply.choices[0].message.content or "").strip()

    with ThreadPoolExecutor(BATCH) as pool:
        return list(pool.map(ask, samples))


def ask_peft(name: str, task: Task, samples: list[Sample]) -> list[str]:
    """Loads the saved folder and runs the whole model, with none of the training's shortcuts."""
    model, processor = load_model(), load_processor()
    if name != MODEL:
        model = peft.PeftModel.from_pretrained(model, OUTPUT / "adapters" / name)
    replies = []
    for start in range(0, len(samples), BATCH):
        images = [sample.image for sample in samples[start : start + BATCH]]
        inputs = encode(processor, task.prompt, images).to(model.device)
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)
        answers = tokens[:, inputs.input_ids.shape[1] :]
        replies += processor.batch_decode(answers, skip_special_tokens=True)
    return [reply.strip() for reply in replies]


def tally(marks: list[bool]) -> str:
    return f"{sum(marks)}/{len(marks)}"


def compare(client: openai.OpenAI, name: str, task: Task, samples: list[Sample]) -> str:
    served, reference = ask_server(client, name, task, samples), ask_peft(name, task, samples)
    return ROW.format(
        task.name,
        "base" if name == MODEL else "adapter",
        tally([sample.accepts(reply) for sample, reply in zip(samples, served, strict=True)]),
        tally([sample.accepts(reply) for sample, reply in zip(samples, reference, strict=True)]),
        tally([ours == theirs for ours, theirs in zip(served, reference, strict=True)]),
        repr(served[0][:70]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1", help="default: %(default)s")
    parser.add_argument("--images", type=int, default=20, help="per task; default: %(default)s")
    args = parser.parse_args()
    if args.images < 1:
        parser.error("--images must be at least 1")

    client = openai.OpenAI(base_url=args.url, api_key=os.getenv("OPENAI_API_KEY", "unused"))
    try:
        served = {model.id for model in client.models.list()}
    except openai.APIError as error:
        raise SystemExit(f"Cannot list the models at {args.url}: {error}") from None
    if missing := {MODEL, *(task.name for task in TASKS)} - served:
        raise SystemExit(f"Not served: {', '.join(sorted(missing))}. See examples/README.md.")

    transformers.logging.disable_progress_bar()  # It would break up the table.
    print(ROW.format("Task", "Model", "Served", "PEFT", "Same reply", "First reply"), flush=True)
    for task in TASKS:
        samples = task.samples("test", args.images)
        for name in (MODEL, task.name):
            print(compare(client, name, task, samples), flush=True)


if __name__ == "__main__":
    main()
