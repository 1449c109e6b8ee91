"""Draw the table of speeds in docs/benchmarks.md as docs/benchmarks.svg."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
WIDTH, TOP, LABELS, LONGEST_BAR, GROUP, BAR = 720, 62, 130, 400, 46, 16
COLOURS = {"Lorascope": "#2563eb", "vllm serve, compiled, with no adapter": "#9ca3af"}


def chart(page: str) -> str:
    table = page.partition("| Requests/s | Lorascope | Stock, base |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (.+?) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", table, re.MULTILINE)
    fastest = max(float(speed) for _, *speeds, _ in rows for speed in speeds)
    title = "Requests per second on two AVX2 cores, SmolVLM-256M. These are not GPU figures."
    shapes = [f'<text x="16" y="24" font-weight="bold">{title}</text>']
    for n, (server, colour) in enumerate(COLOURS.items()):
        shapes += _bar(LABELS + 120 * n, 34, BAR, colour, server)
    for n, (name, ours, stock, ratio) in enumerate(rows):
        y = TOP + n * GROUP
        shapes.append(f'<text x="16" y="{y + BAR + 5}">{name}</text>')
        bars = ((ours, f"{ours}, {ratio} times"), (stock, stock))
        for row, ((speed, label), colour) in enumerate(zip(bars, COLOURS.values(), strict=True)):
            length = round(float(speed) / fastest * LONGEST_BAR)
            shapes += _bar(LABELS, y + row * (BAR + 2), length, colour, label)
    size = f'width="{WIDTH}" height="{TOP + len(rows) * GROUP}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _bar(x: int, y: int, length: int, colour: str, label: str) -> list[str]:
    return [
        f'<rect x="{x}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>',
        f'<text x="{x + length + 6}" y="{y + BAR - 3}">{label}</text>',
    ]


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(chart(PAGE.read_text()))
