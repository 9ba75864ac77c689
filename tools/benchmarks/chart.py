"""Draws the first table of docs/performance.md: chart.py >docs/performance.svg"""

import math
import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
WIDTH, ROW, EVEN, DOUBLING = 720, 22, 400, 100
TICKS = [0.5, 1, 2, 4, 8]


def place(ratio: float) -> int:
    return round(EVEN + DOUBLING * math.log2(ratio))


def main() -> None:
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|.* \*\*([\d.]+)\*\* \|$", PAGE.read_text(), re.M)
    bottom = ROW * (len(rows) + 1)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + ROW}"')
    print(' font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>')
    for tick in TICKS:
        print(f'<path d="M{place(tick)} 8V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        print(f'<text x="{place(tick)}" y="{bottom + 15}" text-anchor="middle">{tick}x</text>')
    for number, (name, case, ratio) in enumerate(rows, 1):
        y, end = ROW * number, place(float(ratio))
        colour = "#2a6fb0" if end >= EVEN else "#c8602c"
        print(f'<text x="8" y="{y + 4}">{name}: {case}</text>')
        print(f'<path d="M{EVEN} {y}H{end}" stroke="{colour}" stroke-width="14"/>')
    print("</svg>")


if __name__ == "__main__":
    main()
