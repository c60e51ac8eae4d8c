#!/usr/bin/env python3
"""Fails if calls between source folders go round in a circle, and names the symbols of each circle.

It reads the objects of a finished build, so it also sees the calls that go through the public headers or a
declaration in the wrong header. Every folder and subfolder counts, without being listed.
"""

import argparse
import re
import subprocess
import sys
from collections import defaultdict, deque
from itertools import pairwise
from pathlib import Path

# These hold programs of their own, which define the same symbols as each other or stand in for libraries.
NOT_THE_PRODUCT = {"tests", "bench", "examples"}
MOST_SYMBOLS_SHOWN = 8

Calls = dict[tuple[Path, Path], set[str]]


def find_sources(build: Path) -> dict[str, Path]:
    """Maps each object to its source. Objects left from files that have moved or gone are skipped."""
    (root,) = re.findall(r"^abs_top_srcdir = (.*)$", (build / "Makefile").read_text(), re.MULTILINE)
    sources = {}
    for path in build.rglob("*.o"):
        folders = [part for part in path.parent.relative_to(build).parts if part != ".libs"]
        source = Path(*folders, path.stem.rpartition("-")[2] + ".c")  # Automake may prefix "target-".
        if source.parts[0] not in NOT_THE_PRODUCT and (root / source).is_file():
            sources[str(path)] = source
    return sources


def find_calls(sources: dict[str, Path]) -> Calls:
    """Maps each pair of folders to the functions and variables of the second that the first uses."""
    listing = subprocess.check_output(["nm", "-A", "-P", "-g", *sources], text=True)
    definers, uses = defaultdict(set), set()
    for path, symbol, kind in re.findall(r"^(.*): (\S+) (\w)", listing, re.MULTILINE):
        if kind in "Uvw":
            uses.add((sources[path], symbol))
        else:
            definers[symbol].add(sources[path].parent)
    calls: Calls = defaultdict(set)
    for user, symbol in uses:
        for folder in definers[symbol] - {user.parent}:
            calls[user.parent, folder].add(f"{symbol} ({user.name})")
    return dict(calls)


def shortest_path(calls: Calls, start: Path, end: Path) -> list[Path]:
    """Returns the folders from `start` to `end`, or none if no calls lead there."""
    paths, queue = {start: [start]}, deque([start])
    while queue:
        folder = queue.popleft()
        for caller, callee in sorted(calls):
            if caller == folder and callee not in paths:
                paths[callee] = [*paths[folder], callee]
                queue.append(callee)
    return paths.get(end, [])


def shortest_circle(calls: Calls) -> list[Path]:
    """Returns the folders of a circle, or none. It starts with the step of the fewest symbols."""
    pairs = sorted(calls, key=lambda pair: (len(calls[pair]), pair))
    circles = [[caller, *back] for caller, callee in pairs if (back := shortest_path(calls, callee, caller))]
    return min(circles, key=len, default=[])


def report_circles(calls: Calls) -> int:
    """Prints circles until none would be left without their first steps, and returns their number."""
    left = dict(calls)
    while circle := shortest_circle(left):
        print("A circle of calls:", " -> ".join(map(str, circle)))
        for caller, callee in pairwise(circle):
            symbols = sorted(calls[caller, callee])
            n_more = len(symbols) - MOST_SYMBOLS_SHOWN
            shown = ", ".join(symbols[:MOST_SYMBOLS_SHOWN]) + (f" and {n_more} more" if n_more > 0 else "")
            print(f"  {caller} uses from {callee}: {shown}")
        del left[circle[0], circle[1]]
    return len(calls) - len(left)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder in which the library and the command are built")
    build = parser.parse_args().build
    sources = find_sources(build) if (build / "Makefile").is_file() else {}
    if not sources:
        parser.error(f"nothing is built in {build}")
    if report_circles(find_calls(sources)):
        return 1
    print(f"Calls point one way between the {len({source.parent for source in sources.values()})} folders.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
