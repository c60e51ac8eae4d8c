#!/usr/bin/env python3
"""Whether `shardweave plan` is right about real runs, and how long it takes for large clusters.

Each prediction measures the machine, so it takes turns with the run that it predicts, and the medians are
compared. The cases on test hosts take root. Those where compute rules need a quiet machine.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jobs import Case, Result, launch, run_ours, run_plan, scratch_folder
from options import case_of, link, make_parser, positive
from turns import conclude, print_table, spread


@dataclass(frozen=True)
class Scenario:
    name: str
    case: Case
    env: Mapping[str, str] = field(default_factory=dict)
    hosts: tuple[Mapping[str, Any], ...] = ()  # each test host's own "memory" or "link"
    is_surveyed: bool = False  # plan reads what `topology --json` prints on the same hosts


def write_rank_script(scenario: Scenario, path: Path) -> None:
    """A stand-in for the command, which first gives a rank its host's budget and link."""
    lines = ["#!/bin/sh", "PATH=$PATH:/usr/sbin:/sbin", "case $(hostname) in"]
    for index, host in enumerate(scenario.hosts):
        lines.append(f"host{index})")
        if "memory" in host:
            lines.append(f"export SHARDWEAVE_MEMORY={host['memory']}")
        if "link" in host:
            lines.append(f"tc qdisc replace dev eth0 root tbf rate {host['link']} burst 256k limit 32m")
        lines.append(";;")
    lines += ["esac", f'exec {shlex.quote(str(scenario.case.command.resolve()))} "$@"', ""]
    path.write_text("\n".join(lines))
    path.chmod(0o755)


def describe(scenario: Scenario) -> str:
    case = scenario.case
    if scenario.is_surveyed:
        words = [case.command, "topology", "--json", "--workers", case.workers]
        return launch(
            words, case.environment(), case.ranks, case.link, case.ranks_by_host, case.symmetric
        ).output
    own = scenario.hosts or ({},) * case.hosts
    hosts = [
        {"ranks": ranks, "link_is_symmetric": case.symmetric, **host}
        for ranks, host in zip(case.ranks_by_host, own, strict=True)
    ]
    return json.dumps({"link": f"{case.link:.0f}bit", "hosts": hosts})


def run_pair(scenario: Scenario) -> tuple[Any, Result]:
    """A prediction, and then the run that it predicts."""
    case = scenario.case
    with scratch_folder() as folder:
        flags: list[object] = []
        if scenario.hosts or case.host_ranks or scenario.is_surveyed:
            (folder / "cluster.json").write_text(describe(scenario))
            flags = ["--cluster", folder / "cluster.json"]
        plan = run_plan(case, *flags, env=scenario.env)[0]
        if scenario.hosts:
            write_rank_script(scenario, folder / "rank")
            case = replace(case, command=folder / "rank")
        return plan, run_ours(case, scenario.env)


def check_accuracy(scenarios: list[Scenario], n_rounds: int, tolerance: float) -> dict[str, bool]:
    rows, claims = [], {}
    for scenario in scenarios:
        pairs = [run_pair(scenario) for _ in range(n_rounds)]
        predicted, measured = [plan["step_s"] for plan, _ in pairs], [real.step_s for _, real in pairs]
        error = statistics.median(predicted) / statistics.median(measured) - 1
        memory_error = statistics.median(plan["peak_mib"] / real.peak_mib - 1 for plan, real in pairs)
        times = [spread(measured, ".3g"), spread(predicted, ".3g")]
        rows.append([scenario.name, *times, f"{error:+.0%}", f"{memory_error:+.0%}"])
        print(": ".join(rows[-1]), file=sys.stderr)
        claims[f"{scenario.name}: the step is predicted within {tolerance:.0%}"] = abs(error) <= tolerance
    print_table(["", "Step, s", "Predicted, s", "Error", "Error in memory"], rows)
    return claims


def link_bound(args: argparse.Namespace) -> list[Scenario]:
    """A small batch leaves the link as the limit, even where the hosts share two cores."""
    base = case_of(args, model=args.linked_model, seq_len=16, precision="fp32", hosts=0)
    scenarios = []
    for n in args.hosts:
        case = replace(base, ranks=n, hosts=n)
        crowded = replace(case, ranks=n + 1, host_ranks=(2, *[1] * (n - 1)))
        others = [{"memory": "1G"}] * (n - 1)
        plain = {"SHARDWEAVE_MESH": "shard"}
        resharded = {**plain, "SHARDWEAVE_RESHARD": "always", "SHARDWEAVE_MICRO_BATCH": "1"}
        shares = {**plain, "SHARDWEAVE_SHARES": f"3,1x{n - 1}"}
        slow = {"link": f"{args.link / 2:.0f}bit"}
        scenarios += [
            Scenario(f"{n} equal hosts", case),
            Scenario(f"{n} hosts, resharding, 2 micro-batches", replace(case, batch=2 * n), resharded),
            Scenario(f"{n} hosts, one with 3 times the share", case, shares),
            Scenario(f"{n} hosts, one with twice the memory", case, plain, ({"memory": "2G"}, *others)),
            Scenario(f"{n} hosts, one with half the link", case, plain, (*[{}] * (n - 1), slow)),
            Scenario(f"{n} hosts, one with two ranks", crowded, plain),
            Scenario(
                f"{n} hosts, the same on symmetric links, from topology",
                replace(crowded, symmetric=True),
                plain,
                is_surveyed=True,
            ),
        ]
    return scenarios


def compute_bound(args: argparse.Namespace) -> list[Scenario]:
    scenarios = []
    for model in args.model:
        one = case_of(args, model=model, ranks=1, workers=1, link=None, hosts=0)
        two = replace(one, ranks=2)
        scenarios += [
            Scenario(f"{model}, 1 rank", one),
            Scenario(f"{model}, 1 rank of 2 workers", replace(one, workers=2)),
            Scenario(f"{model}, 2 ranks", two),
            Scenario(f"{model}, 2 ranks, from topology", two, is_surveyed=True),
            Scenario(f"{model}, 2 ranks with shares 3,1", two, {"SHARDWEAVE_SHARES": "3,1"}),
        ]
    return [s for s in scenarios if s.case.ranks * s.case.workers <= len(os.sched_getaffinity(0))]


def check_scale(args: argparse.Namespace) -> dict[str, bool]:
    """Hosts have 8 ranks of 80 GiB and 100 Gbit/s, and a rank has one sequence."""
    rows, claims = [], {}
    for ranks, limit_s in ((1024, 10), (16384, 20)):
        case = case_of(args, model="llama3-70b", seq_len=2048, ranks=ranks, batch=ranks, hosts=ranks // 8)
        case = replace(case, link=100e9)
        runs = [run_plan(case, "--gflops", 100, env={"SHARDWEAVE_MEMORY": "80G"}) for _ in range(args.rounds)]
        seconds = [usage.wall_s for _, usage in runs]
        plan, usage = runs[0]
        cost = [spread(seconds, ".1f"), f"{usage.peaks_mib[0]:.0f}"]
        rows.append([str(ranks), *cost, f"{plan['step_s']:.5g}", f"{plan['wait_s']:.3g}"])
        claims[f"Llama-70B is planned for {ranks} ranks in {limit_s} s"] = (
            statistics.median(seconds) <= limit_s
        )
    print_table(["Ranks", "Planning, s", "Planning, MiB", "Predicted step, s", "Of that waiting, s"], rows)
    return claims


def main() -> None:
    parser = make_parser(__doc__, steps=3)
    add = parser.add_argument
    add(
        "--model",
        nargs="+",
        default=["gpt2-deep", "gpt2-mini", "gpt2", "smollm2"],
        help="where compute rules",
    )
    add("--linked-model", default="llama-mini", help="where the link is the limit")
    add("--hosts", type=positive, nargs="+", default=[2, 4, 8], help="the numbers of test hosts")
    add("--link", type=link, default=200e6, help="what each host can send, such as 100mbit")
    add("--only", choices=["links", "compute", "scale"], help="leave out the other parts")
    add("--match", default="", help="run only the cases whose names have this in them")
    args = parser.parse_args()
    if min(args.hosts) < 2 or not 0 < (args.link or 0) < float("inf"):
        parser.error("it takes two hosts or more, and a --link with a rate")

    claims: dict[str, bool] = {}
    for part, scenarios, tolerance in (("links", link_bound, 0.1), ("compute", compute_bound, 0.15)):
        if args.only in (None, part):
            claims |= check_accuracy(
                [s for s in scenarios(args) if args.match in s.name], args.rounds, tolerance
            )
    if args.only in (None, "scale"):
        claims |= check_scale(args)
    conclude(claims)


if __name__ == "__main__":
    main()
