"""Trains a LoRA adapter for each task, with plain PEFT."""

import json
import random
import time
from pathlib import Path

import peft
import torch
import transformers
from PIL import Image
from torch import Tensor
from transformers import BatchFeature, PreTrainedModel, ProcessorMixin

from examples.tasks import SIDE, TASKS, Task

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
OUTPUT = Path("examples/output")
IMAGES = 40
LABELLED_IMAGES = 20
CHECKPOINTS = 5
TARGETS = [
    r"vision_model\.encoder\.layers\.11\..*(_proj|fc\d)",  # The tower's last layer.
    r"connector\..*\.proj",
    r"text_model\..*_proj",
]


def load_model() -> PreTrainedModel:
    model = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    return model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def load_processor() -> ProcessorMixin:
    # By default it would enlarge each image and cut it into 17 tiles.
    return transformers.AutoProcessor.from_pretrained(MODEL, size={"longest_edge": SIDE})


def encode(processor: ProcessorMixin, prompt: str, images: list[Image.Image]) -> BatchFeature:
    content = [{"type": "image"}, {"type": "text", "text": prompt}]
    messages = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    one_each = [[image] for image in images]
    return processor(text=[text] * len(images), images=one_each, return_tensors="pt")


@torch.no_grad()
def frozen_part(model: PreTrainedModel, pixels: Tensor) -> Tensor:
    """The tower but for its last layer. It is the costliest part, and the same in every epoch."""
    tower = model.model.vision_model
    side = tower.embeddings.num_patches_per_side
    hidden = tower.embeddings(pixels, pixels.new_ones(1, side, side, dtype=torch.bool))
    for layer in tower.encoder.layers[:-1]:
        hidden = layer(hidden, attention_mask=None)
    return hidden


def answer_loss(model: PreTrainedModel, hidden: Tensor, prompt: Tensor, answer: Tensor) -> Tensor:
    """The rest of the model, from where `frozen_part` stopped."""
    tower = model.model.vision_model
    hidden = tower.encoder.layers[-1](hidden, attention_mask=None)
    image = model.model.connector(tower.post_layernorm(hidden))
    tokens = torch.cat([prompt, answer[:-1]])
    embeddings = model.get_input_embeddings()(tokens)
    embeddings[tokens == model.config.image_token_id] = image[0]
    output = model(inputs_embeds=embeddings[None], logits_to_keep=len(answer), use_cache=False)
    return torch.nn.functional.cross_entropy(output.logits[0], answer)


def save(adapter: peft.PeftModel, processor: ProcessorMixin, folder: Path, step: int) -> None:
    """The files of transformers' Trainer, but for the optimizer's."""
    adapter.save_pretrained(folder)
    processor.image_processor.save_pretrained(folder)  # So that it is served with one tile too.
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))


def train(task: Task, folder: Path) -> None:
    transformers.set_seed(0)
    model, processor = load_model(), load_processor()

    print(f"{task.name}: drawing and encoding {IMAGES} images", flush=True)
    lessons = []
    for sample in task.samples("train", IMAGES):
        inputs = encode(processor, task.prompt, [sample.image]).to(model.device)
        text = f" {sample.answer}<end_of_utterance>"  # As the chat template ends a turn.
        answer = inputs.input_ids.new_tensor(processor.tokenizer.encode(text))
        lessons.append((frozen_part(model, inputs.pixel_values[0]), inputs.input_ids[0], answer))

    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=rf"model\.({'|'.join(TARGETS)})")
    adapter = peft.get_peft_model(model, config)  # Puts the LoRA layers into `model` itself.
    weights = [weight for weight in adapter.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-3, fused=True)
    steps = task.epochs * len(lessons)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    # Close together at first, where it learns fastest.
    checkpoints = {steps // 2**halvings for halvings in range(CHECKPOINTS)}

    for epoch in range(1, task.epochs + 1):
        random.shuffle(lessons)
        mean = 0.0
        for step, lesson in enumerate(lessons, start=(epoch - 1) * len(lessons) + 1):
            loss = answer_loss(model, *lesson)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            mean += loss.item() / len(lessons)
            if step in checkpoints:
                save(adapter, processor, folder / f"checkpoint-{step}", step)
        print(f"{task.name}: epoch {epoch} of {task.epochs}, loss {mean:.3f}", flush=True)

    save(adapter, processor, folder, steps)


def write_labelled(task: Task, folder: Path) -> None:
    """Images that training never sees, in OpenAI's fine-tuning format."""
    (folder / task.name).mkdir(parents=True, exist_ok=True)
    with (folder / f"{task.name}.jsonl").open("w") as file:
        for number, sample in enumerate(task.samples("test", LABELLED_IMAGES), start=1):
            path = f"{task.name}/{number:02}.png"
            sample.image.save(folder / path)
            # "low" gives the base model one tile too.
            image = {"type": "image_url", "image_url": {"url": path, "detail": "low"}}
            question = {"role": "user", "content": [image, {"type": "text", "text": task.prompt}]}
            answer = {"role": "assistant", "content": sample.answer}
            print(json.dumps({"messages": [question, answer]}), file=file)


def main() -> None:
    start = time.monotonic()
    (OUTPUT / "images").mkdir(parents=True, exist_ok=True)
    for task in TASKS:
        write_labelled(task, OUTPUT / "labelled")
        train(task, OUTPUT / "adapters" / task.name)
        for number, sample in enumerate(task.samples("show", 10)[::3], start=1):
            sample.image.save(OUTPUT / "images" / f"{task.name}-{number}.png")
    print(f"Wrote {OUTPUT} in {time.monotonic() - start:.0f} s. Next:")
    run, rows = OUTPUT / "adapters" / "receipts", OUTPUT / "labelled" / "receipts.jsonl"
    print(f"  lorascope eval {MODEL} {run} --data {rows}")
    print(f"  lorascope serve {MODEL} --lora-dir {OUTPUT / 'adapters'}")


if __name__ == "__main__":
    main()
