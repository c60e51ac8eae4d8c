#!/usr/bin/env python3
"""How well one rank uses its workers: when they are unequal, when they are many, and on one long sequence."""

import argparse
import json
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from jobs import Case, Result, launch, run_ours, run_peer, run_plan, scratch_folder
from options import add_peer_flags, case_of, make_parser, positive
from turns import Rounds, conclude, median_step_s, print_speeds, speed_ratios, spread, take_turns

Claims = dict[str, bool]
BUSY_LOOPS = 2


def compare(case: Case, runs: dict[str, Callable[[], Result]], n_rounds: int) -> list[Rounds]:
    print(case, flush=True)
    results = take_turns(runs, n_rounds)
    print_speeds(results, case.tokens)
    return list(results.values())


def at_least(what: str, values: list[float], least: float, form: str) -> Claims:
    return {f"{what}, {spread(values, form)}, is at least {least:{form}}": statistics.median(values) >= least}


def unequal(two: Case, args: argparse.Namespace) -> Claims:
    """The summed speed is that of an undisturbed worker, and of one with its fair part of a core."""
    busy = replace(two, busy_loops=BUSY_LOOPS)
    peer_command = [args.python, args.peer, "--mode=single"]
    runs: dict[str, Callable[[], Result]] = {
        "Shardweave": partial(run_ours, busy),
        "One undisturbed worker": partial(run_ours, replace(two, workers=1)),
        "PyTorch": partial(run_peer, busy, peer_command),
        "PyTorch, threads sleep": partial(run_peer, busy, ["env", "OMP_WAIT_POLICY=passive", *peer_command]),
    }
    ours, alone, *peers = compare(busy, runs, args.rounds)
    peer = min(peers, key=median_step_s)
    shares = [ratio / (1 + 1 / (1 + BUSY_LOOPS)) for ratio in speed_ratios(ours, alone)]
    return at_least("the share of the summed speed", shares, 0.8, ".0%") | at_least(
        "the speed over PyTorch's", speed_ratios(ours, peer), 1.3, ".2f"
    )


def overhead(two: Case, args: argparse.Namespace) -> Claims:
    runs: dict[str, Callable[[], Result]] = {
        "Cut for 2": partial(run_ours, two),
        f"Cut for {args.many}": partial(run_ours, two, {"SHARDWEAVE_TILES": str(args.many)}),
    }
    ratios = speed_ratios(*compare(two, runs, args.rounds))
    claim = f"the time when cut for {args.many} over that for 2, {spread(ratios, '.2f')}, is at most 1.2"
    return {claim: statistics.median(ratios) <= 1.2}


def predict_s(case: Case, cluster: Any, n_workers: int) -> float:
    host = {**cluster["hosts"][0], "workers": n_workers, "memory": "1024G"}
    with scratch_folder() as folder:
        (folder / "cluster.json").write_text(json.dumps({"hosts": [host]}))
        prediction, _ = run_plan(replace(case, workers=n_workers), "--cluster", folder / "cluster.json")
    return float(prediction["step_s"])


def simulated(two: Case, args: argparse.Namespace) -> Claims:
    """Both plans are played on the same cores: this machine's, as `topology` describes them."""
    efficiencies = []
    for _ in range(args.rounds):
        cluster = json.loads(launch([two.command, "topology", "--json"], two.environment()).output)
        one, many = (predict_s(two, cluster, n_workers) for n_workers in (1, args.many))
        efficiencies.append(one / many / args.many)
    return at_least(f"the simulated efficiency of {args.many} workers", efficiencies, 0.85, ".0%")


def long_sequence(two: Case, args: argparse.Namespace) -> Claims:
    case = replace(two, model=args.long_model, batch=1, seq_len=8192)
    runs: dict[str, Callable[[], Result]] = {
        "Two workers": partial(run_ours, case),
        "One worker": partial(run_ours, replace(case, workers=1)),
    }
    return at_least(
        "the speed of two workers on one sequence",
        speed_ratios(*compare(case, runs, args.rounds)),
        1.8,
        ".2f",
    )


PARTS = {"unequal": unequal, "overhead": overhead, "simulated": simulated, "sequence": long_sequence}


def main() -> None:
    parser = make_parser(__doc__)
    add_peer_flags(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="some of the parts")
    parser.add_argument("--many", type=positive, default=64, help="the workers of a large rank")
    parser.add_argument("--long-model", default="llama-mini", help="the model for the long sequence")
    args = parser.parse_args()
    claims: Claims = {}
    for name in args.only:
        claims |= PARTS[name](case_of(args, ranks=1, workers=2), args)
    conclude(claims)


if __name__ == "__main__":
    main()
