#!/usr/bin/env python3
"""The table and chart of docs/performance.md, for one precision and instruction set."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from jobs import Case, Result, run_ours
from options import add_peer_flags, case_of, make_parser
from speed import LIMIT, OURS, Comparison, compare
from turns import median_step_s, peak_mib, print_table, speed_ratios, spread

ALONE, LEAN = "One rank on half the batch", "Shardweave within --budget"


def run_half(case: Case) -> Result:
    """With the time that it would take for the whole batch."""
    half = run_ours(replace(case, ranks=1, batch=case.batch // 2))
    return replace(half, step_s=2 * half.step_s)


def cases_of(standard: Case) -> dict[str, Case]:
    threads = replace(standard, ranks=1, workers=2)
    return {
        "standard": standard,
        "smollm2": replace(standard, model="smollm2"),
        "threads": threads,
        "sequence": replace(threads, batch=1, seq_len=1024),
        "deep": replace(standard, model="gpt2-deep", batch=4, seq_len=32, steps=20),
    }


def figures_of(found: Comparison) -> dict[str, float]:
    names = {"ours": OURS, "peer": found.fastest_peer, "limit": LIMIT}
    return {key: found.case.tokens / median_step_s(found.results[name]) for key, name in names.items()}


def row_of(name: str, found: Comparison) -> list[str]:
    return [
        name,
        *(f"{tokens_per_s:.0f}" for tokens_per_s in figures_of(found).values()),
        spread(found.speed_over(found.fastest_peer), ".2f"),
        spread(found.speed_over(LIMIT), ".0%"),
        f"{found.memory_share:.2f}",
        spread(found.start_up_s, ".2f"),
    ]


def print_more_of(found: Comparison, n_starts: int) -> None:
    print(f"Two ranks over one: {spread(found.speed_over(ALONE), '.2f')}")
    if LEAN in found.results:
        speed = spread(speed_ratios(found.results[LEAN], found.results[found.fastest_peer]), ".2f")
        memory = found.memory_share * peak_mib(found.results[LEAN]) / peak_mib(found.results[OURS])
        print(f"Within the budget: {memory:.2f} of PyTorch's memory, at {speed} times its speed")
    if n_starts > 0:  # a virtual machine may give idle memory back to its host, and is slow to get it again
        starts = [run_ours(replace(found.case, steps=1)).start_up_s for _ in range(n_starts + 1)]
        print(f"Start-up straight after another run: {spread(starts[1:], '.2f')} s", flush=True)


def main() -> None:
    parser = make_parser(__doc__)
    add_peer_flags(parser)
    add = parser.add_argument
    add("--only", nargs="+", choices=["standard", "smollm2", "threads", "sequence", "deep"], help="some rows")
    add("--modes", nargs="+", default=["default"], help="sets of the peer's flags to try on two ranks")
    add("--single-modes", nargs="+", default=["mode=single"], help="the same on one rank")
    add("--budget", help="a memory budget to try on the standard case as well")
    add("--warm-starts", type=int, default=3, help="start-ups to time straight after another run")
    add("--json", type=Path, help="a file for the tokens a second, which chart.py draws")
    args = parser.parse_args()

    found = {}
    for name, case in cases_of(case_of(args)).items():
        if not args.only or name in args.only:
            modes = args.modes if case.ranks > 1 else args.single_modes
            others: dict[str, Callable[[], Result]] = {}
            if name == "standard":
                others[ALONE] = partial(run_half, case)
                if args.budget:
                    others[LEAN] = partial(run_ours, case, {"SHARDWEAVE_MEMORY": args.budget})
            found[name] = compare(case, [args.python, args.peer], modes, args.rounds, others)

    header = ["", "Tokens/s", "PyTorch", "Limit", "Over PyTorch", "Of the limit", "Memory", "Start-up, s"]
    print_table(header, (row_of(name, each) for name, each in found.items()))
    if "standard" in found:
        print_more_of(found["standard"], args.warm_starts)
    if args.json:
        args.json.write_text(json.dumps({name: figures_of(each) for name, each in found.items()}))


if __name__ == "__main__":
    main()
