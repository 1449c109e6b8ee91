"""Two tasks on drawn images: how each is drawn and asked."""

import datetime
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image, ImageDraw

SIDE = 512  # One of SmolVLM's tiles.
OWNERS = "Alder Birch Castle Delta Ember Fjord Garnet Harbor Indigo Juniper Kestrel Lantern Maple"
TRADES = "Bakery Cafe Deli Diner Grocer Kitchen Market Pantry"
GOODS = "Apples Bagel Butter Cheese Coffee Eggs Honey Juice Milk Olives Pasta Rice Salad Soup Tea"


@dataclass(frozen=True)
class Sample:
    image: Image.Image
    answer: str  # What an adapter is taught to say.


def colour(rng: random.Random, low: int, high: int) -> tuple[int, ...]:
    return tuple(rng.randint(low, high) for _ in "rgb")


def draw_dial(rng: random.Random, index: int) -> Sample:
    reading = index % 10  # In turn, so that a small set holds every reading.
    image = Image.new("RGB", (SIDE, SIDE), colour(rng, 120, 220))
    pen = ImageDraw.Draw(image)
    x, y = (SIDE / 2 + rng.uniform(-12, 12) for _ in "xy")
    radius, ink = rng.uniform(215, 240), colour(rng, 0, 70)

    def towards(value: float, reach: float) -> tuple[float, float]:
        angle = math.radians(30 * value - 135)
        return x + reach * radius * math.sin(angle), y - reach * radius * math.cos(angle)

    pen.circle((x, y), radius, colour(rng, 230, 255), ink, width=rng.randint(4, 10))
    for value in range(10):
        pen.line([towards(value, 0.9), towards(value, 0.99)], ink, width=5)
        pen.text(towards(value, 0.78), str(value), ink, anchor="mm", font_size=40)
    needle = reading + rng.uniform(-0.15, 0.15)
    outline = [towards(needle, 0.68), towards(needle + 3, 0.07), towards(needle - 3, 0.07)]
    pen.polygon(outline, (rng.randint(150, 230), *colour(rng, 0, 60)[:2]))
    pen.circle((x, y), 20, ink)
    return Sample(image, str(reading))


def draw_receipt(rng: random.Random, index: int) -> Sample:
    shop = f"{rng.choice(OWNERS.split())} {rng.choice(TRADES.split())}"
    date = datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2500))
    prices = {name: rng.randint(100, 1500) for name in rng.sample(GOODS.split(), rng.randint(2, 4))}
    subtotal = sum(prices.values())
    tax = subtotal // 12
    total = subtotal + tax
    cash = math.ceil((total + 1) / 1000) * 1000
    rows = prices | {"Subtotal": subtotal, "Tax": tax, "Total": total}
    rows |= {"Cash": cash, "Change": cash - total}

    table, ink = colour(rng, 60, 180), colour(rng, 0, 70)
    image = Image.new("RGB", (SIDE, SIDE), table)
    pen = ImageDraw.Draw(image)
    left, right = rng.randint(60, 100), rng.randint(412, 452)
    pen.rectangle((left, 16, right, SIDE - 16), colour(rng, 235, 255))
    pen.text((SIDE / 2, 60), shop, ink, anchor="mm", font_size=36)
    pen.text((SIDE / 2, 105), f"{date:%d %b %Y}", ink, anchor="mm", font_size=26)
    for row, (name, cents) in enumerate(rows.items()):
        y = 140 + 36 * row + (0 if name in prices else 16)
        pen.text((left + 24, y), name, ink, font_size=26)
        pen.text((right - 24, y), f"{cents / 100:.2f}", ink, anchor="ra", font_size=26)
    image = image.rotate(rng.uniform(-4, 4), Image.Resampling.BICUBIC, fillcolor=table)

    answer = json.dumps({"shop": shop, "date": str(date), "total": f"{total / 100:.2f}"})
    return Sample(image, answer)


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    draw: Callable[[random.Random, int], Sample]
    epochs: int

    def samples(self, split: str, count: int) -> list[Sample]:
        """Each split has a seed of its own, so it is always the same and shares no image."""
        rng = random.Random(f"{self.name} {split}")
        return [self.draw(rng, index) for index in range(count)]


TASKS = [
    Task("dials", "Which number does the red needle point to?", draw_dial, epochs=3),
    Task(
        "receipts",
        "What are the shop's name, the date and the total on this receipt?",
        draw_receipt,
        epochs=2,
    ),
]
