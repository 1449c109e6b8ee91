"""What the makers' image processors were recorded to return, and images cut to those numbers."""

import random
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image
from torch.nn.functional import interpolate
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

RECORDS = Path(__file__).parents[1] / "data" / "recorded_tiles.yaml"
CROP = 336


@cache
def runs(model):
    return yaml.safe_load(RECORDS.read_text())[model]


def record_of(model, settings, size):
    for run in runs(model):
        for record in run["images"]:
            if settings.items() <= run["settings"].items() and tuple(record["size"]) == size:
                return record
    raise LookupError(f"{RECORDS.name} has no {size} for {model} with {settings}.")


def noise(size):
    """The recorded input. Each pixel is unlike the next, so any other filter or offset shows."""
    return Image.frombytes("RGB", size, random.Random(0).randbytes(size[0] * size[1] * 3))


def statistics(tile):
    """The mean, the deviation, and a weighted sum that changes when any values change places."""
    values = np.asarray(tile, dtype=np.float64).ravel()
    return [values.mean(), values.std(), (values * _weights()[: values.size]).sum() / 1000]


@cache
def _weights():
    return np.random.RandomState(0).standard_normal(2**21)  # NumPy keeps this stream frozen.


def minicpm_slices(image, record):
    tiles = [image.resize(record["overview"], Image.Resampling.BICUBIC)]
    if "grid" in record:
        (columns, rows), (width, height) = record["grid"], record["slice"]
        whole = image.resize((columns * width, rows * height), Image.Resampling.BICUBIC)
        tiles += [whole.crop(box) for box in _boxes(whole.size, width, height)]
    return [_tensor(tile, 0.5, 0.5) for tile in tiles]


def in_one_row(tile, patch):
    """From 2.5 on, MiniCPM-V's tower takes a slice's patches side by side."""
    return tile.unflatten(1, (-1, patch)).transpose(1, 2).flatten(2)


def phi3_crops(image, record):
    left, top, right, bottom = record["content"]
    if image.width < image.height:  # Pillow rounds between its two passes, so their order counts.
        image = image.resize((image.width, bottom - top), Image.Resampling.BILINEAR)
    whole = Image.new("RGB", record["padded"], "white")
    whole.paste(image.resize((right - left, bottom - top), Image.Resampling.BILINEAR), (left, top))
    crops = [whole.crop(box) for box in _boxes(whole.size, CROP, CROP)]
    whole, *crops = (_tensor(i, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD) for i in [whole, *crops])
    return torch.stack([interpolate(whole[None], (CROP, CROP), mode="bicubic")[0], *crops])


def _boxes(size, width, height):
    corners = product(range(0, size[1], height), range(0, size[0], width))
    return [(x, y, x + width, y + height) for y, x in corners]


def _tensor(image, mean, std):
    return torch.from_numpy((np.asarray(image) / 255 - mean) / std).float().movedim(2, 0)
