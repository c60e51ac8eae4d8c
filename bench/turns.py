"""Runs made in turns. A machine's speed drifts, so only figures from the same round are compared."""

import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from jobs import Result

Rounds = list[Result]


def take_turns(contenders: Mapping[str, Callable[[], Result]], n_rounds: int) -> dict[str, Rounds]:
    """Runs each contender once a round. Every other round goes backwards, so that none always runs first."""
    results: dict[str, Rounds] = {name: [] for name in contenders}
    for number in range(n_rounds):
        for name in reversed(results) if number % 2 else results:
            result = contenders[name]()
            results[name].append(result)
            progress = f"{result.step_s:.4g} s a step"
            progress += f", {result.peak_mib:.0f} MiB" if result.peak_mib else ""
            print(f"round {number + 1} of {n_rounds}, {name}: {progress}", file=sys.stderr)
    return results


def median_step_s(rounds: Rounds) -> float:
    return statistics.median(result.step_s for result in rounds)


def peak_mib(rounds: Rounds) -> float:
    return max(result.peak_mib for result in rounds)


def speed_ratios(ours: Rounds, theirs: Rounds) -> list[float]:
    """How many times faster `ours` was, round by round."""
    return [their.step_s / our.step_s for our, their in zip(ours, theirs, strict=True)]


def spread(values: Iterable[float], form: str = ".4g") -> str:
    """The median, with the least and the greatest."""
    ordered = sorted(values)
    median = f"{statistics.median(ordered):{form}}"
    return median if len(ordered) == 1 else f"{median} ({ordered[0]:{form}} to {ordered[-1]:{form}})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, with the columns lined up."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |")
    print(flush=True)


def print_speeds(results: Mapping[str, Rounds], tokens_a_step: int) -> None:
    """A row for each contender. The first is the one that the others are compared with."""
    first_name, first = next(iter(results.items()))
    rows = [
        [
            name,
            spread(result.step_s for result in rounds),
            f"{tokens_a_step / median_step_s(rounds):.1f}",
            f"{peak_mib(rounds):.0f}" if peak_mib(rounds) else "",
            "" if rounds is first else spread(speed_ratios(first, rounds), ".2f"),
        ]
        for name, rounds in results.items()
    ]
    print_table(["", "Step, s", "Tokens/s", "Peak MiB", f"Speed of {first_name} over it"], rows)


def conclude(claims: Mapping[str, bool]) -> None:
    """Prints whether each claim held, and exits with 1 unless all did."""
    for claim, held in claims.items():
        print(f"{'holds' if held else 'FAILS'}: {claim}")
    sys.exit(0 if all(claims.values()) else 1)
