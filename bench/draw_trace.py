#!/usr/bin/env python3
"""Draws the tasks of a short SHARDWEAVE_TRACE as an SVG picture, on standard output."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Event = dict[str, Any]

COLOURS = {
    "unshard": "#56b4e9",
    "forward": "#009e73",
    "backward": "#e69f00",
    "reduce-scatter": "#cc79a7",
    "norm": "#000000",
    "update": "#0072b2",
}
LEFT, WIDTH, ROW = 150, 800, 22


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{ROW - 6}" fill="{colour}"/>'


def shapes(events: list[Event]) -> Iterator[str]:
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = sorted(names)
    tasks = [event for event in events if event["ph"] == "X"]
    start = min(task["ts"] for task in tasks)
    span_us = max(task["ts"] + task["dur"] for task in tasks) - start
    tops = {track: 40 + ROW * (row + track[0] / 2) for row, track in enumerate(tracks)}
    bottom = max(tops.values()) + ROW

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 30} {bottom + 24:.0f}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    for number, (kind, colour) in enumerate(COLOURS.items()):
        yield box(LEFT + 130 * number, 10, 16, colour) + text(LEFT + 130 * number + 22, 22, kind)
    for track, top in tops.items():
        yield box(LEFT, top, WIDTH, "#f0f0f0") + text(10, top + 12, f"rank {track[0]}, {names[track]}")
    for task in tasks:
        x, width = LEFT + WIDTH * (task["ts"] - start) / span_us, WIDTH * task["dur"] / span_us
        if width >= 0.1:
            yield box(x, tops[task["pid"], task["tid"]], width, COLOURS.get(task["cat"], "grey"))
    for quarter in range(5):
        yield text(LEFT + WIDTH * quarter / 4, bottom + 12, f"{span_us * quarter / 4000:.0f} ms", "middle")
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    print(*shapes(json.loads(parser.parse_args().trace.read_text())["traceEvents"]), sep="\n")


if __name__ == "__main__":
    main()
