#!/usr/bin/env python3
"""Meshes across a slow link, and ranks of unequal speed or memory. The link takes root."""

import json
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from jobs import (
    MPIRUN,
    TEST_HOSTS,
    Case,
    Result,
    Usage,
    busy_loops,
    model_folder,
    run_plan,
    write_random_tokens,
)
from options import case_of, make_parser, positive
from turns import conclude, median_step_s, print_speeds, print_table, spread, take_turns

MESHES = ["shard=4", "replicate=2,shard=2", "replicate=4", "shard=2,tensor=2", "replicate=2,tensor=2"]


def train(case: Case, prefixes: Sequence[str], flags: str = "", rate: str | None = None) -> Result:
    """Each rank runs behind its prefix. With a rate, the ranks are put on two hosts in turn."""
    with model_folder(case) as folder:
        data, metrics, count = folder / "tokens.bin", folder / "metrics.jsonl", folder / "count"
        write_random_tokens(data, case)
        job = [case.command, "train", "--model", folder, "--data", data, *case.flags(), *flags.split()]
        job += ["--lr", 1e-4, "--steps", 1 + case.steps, "--metrics", metrics]
        words = [*([TEST_HOSTS, "--count", count, 2, rate] if rate else []), *MPIRUN]
        for rank, prefix in enumerate(prefixes):
            words += [*([":"] if rank else []), "-np", 1, *(["--host", f"host{rank % 2}"] if rate else [])]
            words += ["time", "--output", folder / f"peak-{rank}", "--format", "%M", *prefix.split(), *job]
        done = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        steps = [json.loads(line)["step_s"] for line in metrics.read_text().splitlines()]
        peaks = [int((folder / f"peak-{rank}").read_text()) / 1024 for rank in range(len(prefixes))]
        crossed = sum(map(int, count.read_text().split())) if rate else 0
    usage = Usage(done.stderr, sum(steps), peaks, crossed)
    return Result(statistics.median(steps[1:] or steps), max(peaks), usage)


def print_choice(result: Result) -> None:
    print(*(line for line in result.usage.output.splitlines() if line.startswith("chosen:")), flush=True)


def across_a_link(case: Case, rate: str, n_rounds: int) -> dict[str, bool]:
    """Every weight must cross once a step, and its gradient once the other way."""
    print(f"{case.model} on two hosts of two ranks, {rate} apart", flush=True)
    flags = {"default": "", **{mesh: f"--mesh {mesh}" for mesh in MESHES}}
    results = take_turns(
        {name: partial(train, case, [""] * 4, each, rate) for name, each in flags.items()}, n_rounds
    )
    element_bytes = 2 if case.precision == "bf16" else 4
    least = 2 * element_bytes * run_plan(case, "--gflops", 50)[0]["parameters"] * case.steps
    excess = {}
    for mesh in MESHES:  # A run of the untimed step alone cancels what starting up sends.
        start = train(replace(case, steps=0), [""] * 4, flags[mesh], rate).usage.wire_bytes
        excess[mesh] = (max(each.usage.wire_bytes for each in results[mesh]) - start) / least
    print_choice(results["default"][0])
    print_speeds(results, case.tokens)
    print_table(
        ["", "Bytes that crossed, over the least"], [[mesh, f"{x:.3f}"] for mesh, x in excess.items()]
    )
    fastest = min(map(median_step_s, results.values()))
    return {
        "every mesh sends within 15% of the least": max(excess.values()) < 1.15,
        "the default mesh is within 10% of the fastest": median_step_s(results["default"]) < 1.1 * fastest,
    }


def with_a_slow_rank(case: Case, n_rounds: int) -> dict[str, bool]:
    """Alone, each rank takes the part of the batch that its speed would earn it."""
    print(f"{case}, the second rank sharing its core with two busy loops", flush=True)
    fast, slow = "taskset -c 0", "taskset -c 1"
    large, small = replace(case, batch=case.batch * 3 // 4), replace(case, batch=case.batch // 4)
    contenders = {
        "auto": partial(train, case, [fast, slow], "--shares auto"),
        "equal": partial(train, case, [fast, slow], "--shares 1,1"),
        "fast alone": partial(train, large, [fast]),
        "slow alone": partial(train, small, [slow]),
    }
    with busy_loops(2, core=1):
        results = take_turns(contenders, n_rounds)
    print_choice(results["auto"][0])
    of_sum, over_equal = [], []
    for auto, equal, first, second in zip(*results.values(), strict=True):
        of_sum.append(
            case.tokens / auto.step_s / (large.tokens / first.step_s + small.tokens / second.step_s)
        )
        over_equal.append(equal.step_s / auto.step_s)
    rows = [
        ["the sum of the speeds alone", spread(of_sum, ".2f")],
        ["equal shares", spread(over_equal, ".2f")],
    ]
    print_table(["Speed of --shares auto over", ""], rows)
    return {
        "auto reaches 85% of the sum of the speeds": statistics.median(of_sum) >= 0.85,
        "auto is 1.5 times as fast as equal shares": statistics.median(over_equal) >= 1.5,
    }


def within_unequal_budgets(case: Case, budgets: Sequence[int]) -> dict[str, bool]:
    print(case, flush=True)
    result = train(case, [f"env SHARDWEAVE_MEMORY={mib}M" for mib in budgets])
    print_choice(result)
    pairs = list(zip(budgets, result.usage.peaks_mib, strict=True))
    print_table(["Budget, MiB", "Peak, MiB"], [[str(mib), f"{peak:.0f}"] for mib, peak in pairs])
    return {"each rank stays within its own budget": all(peak <= mib for mib, peak in pairs)}


def main() -> None:
    parser = make_parser(__doc__, steps=3)
    add = parser.add_argument
    add("--rate", default="500mbit", help="of the link between the hosts")
    add("--link-model", default="gpt2-mini", help="the model that trains across it, in fp32")
    add("--budgets", type=positive, nargs=2, default=[1000, 2400], metavar="MIB", help="of the two ranks")
    add("--only", choices=["link", "shares", "budgets"], help="leave out the other parts")
    args = parser.parse_args()

    claims: dict[str, bool] = {}
    if args.only in (None, "link"):
        case = case_of(args, model=args.link_model, precision="fp32", ranks=4)
        claims |= across_a_link(case, args.rate, args.rounds)
    if args.only in (None, "shares"):
        claims |= with_a_slow_rank(case_of(args), args.rounds)
    if args.only in (None, "budgets"):
        claims |= within_unequal_budgets(case_of(args), args.budgets)
    conclude(claims)


if __name__ == "__main__":
    main()
