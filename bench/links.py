#!/usr/bin/env python3
"""Whether plain sharding keeps every link busy, and how its messages grow with the ranks. Links take root.

With even shards, each of P ranks must send (P - 1) / P of the weights and as much of the gradient in a step.
The time that a step needs is those bytes over the link's rate. It leaves out TCP's headers, although the link
charges 66 bytes for every 1448 of data, so no step can take less than 1.046 times that. A host's count of
bytes has the headers only once for each batch of packets that the kernel hands on, so it is nearly all data.
"""

import json
import statistics
from dataclasses import replace
from functools import partial

from jobs import Case, run_ours, run_plan
from options import case_of, link, make_parser, positive
from turns import conclude, print_table, spread, take_turns

FEW_RANKS, MANY_RANKS, RANKS_A_HOST = 32, 1024, 8


def plain_sharding(case: Case) -> dict[str, str]:
    return {"SHARDWEAVE_MESH": f"shard={case.ranks}"}


def check_links(cases: list[Case], rate: float, n_rounds: int) -> dict[str, bool]:
    """Gathered weights stay, and a rank has one micro-batch, so every byte has to travel only once."""
    envs = {
        case: {
            **plain_sharding(case),
            "SHARDWEAVE_RESHARD": "never",
            "SHARDWEAVE_MICRO_BATCH": str(case.batch),
        }
        for case in cases
    }
    results = take_turns({str(case): partial(run_ours, case, envs[case]) for case in cases}, n_rounds)
    element_bytes = 2 if cases[0].precision == "bf16" else 4
    model_bytes = element_bytes * run_plan(cases[0], "--gflops", 50)[0]["parameters"]

    rows, claims = [], {}
    for case in cases:
        rounds = results[str(case)]
        needed_bytes = 2 * model_bytes * (case.ranks - 1) / case.ranks
        needed_s = 8 * needed_bytes / rate
        ratios = [run.step_s / needed_s for run in rounds]
        # A run without timed steps cancels what starting up sends.
        start = run_ours(replace(case, steps=0), envs[case]).usage.host_bytes
        sent_bytes = max(a - b for a, b in zip(rounds[0].usage.host_bytes, start, strict=True)) / case.steps
        sizes = [f"{size / 2**20:.1f}" for size in (needed_bytes, sent_bytes)]
        times = [f"{needed_s:.3g}", spread((run.step_s for run in rounds), ".3g"), spread(ratios, ".2f")]
        rows.append([str(case.hosts), *sizes, *times])
        claim = f"a step on {case.hosts} hosts takes at most 1.15 times what its bytes need"
        claims[claim] = statistics.median(ratios) <= 1.15
    print_table(
        ["Hosts", "Needed, MiB", "Busiest host, MiB", "Needed, s", "Step, s", "Step over needed"], rows
    )
    return claims


def planned_messages(case: Case) -> int:
    """The budget and the micro-batch are the same for any number of ranks, and every unit reshards."""
    env = {**plain_sharding(case), "SHARDWEAVE_MEMORY": "200G", "SHARDWEAVE_RESHARD": "always"}
    return int(run_plan(case, "--gflops", 100, env=env)[0]["messages"])


def check_growth(base: Case, models: list[str]) -> dict[str, bool]:
    """Each rank has one sample."""
    rows, claims = [], {}
    for model in models:
        for place, spreads in (("one host", False), (f"hosts of {RANKS_A_HOST}", True)):
            case = replace(base, model=model, link=100e9 if spreads else None)
            few, many = (
                planned_messages(replace(case, ranks=n, batch=n, hosts=n // RANKS_A_HOST if spreads else 0))
                for n in (FEW_RANKS, MANY_RANKS)
            )
            rows.append([f"{model} on {place}", str(few), str(many), f"{many / few:.2f}"])
            claim = f"{model} on {place}: {MANY_RANKS} ranks send at most 4 times the messages of {FEW_RANKS}"
            claims[claim] = many <= 4 * few
    print_table(["Messages of the busiest rank", f"{FEW_RANKS} ranks", f"{MANY_RANKS} ranks", "Ratio"], rows)
    return claims


def check_count(case: Case) -> dict[str, bool]:
    env = {**plain_sharding(case), "SHARDWEAVE_MEMORY": "1G"}
    planned = run_plan(case, "--gflops", 100, env=env)[0]["messages"]
    counted = json.loads(run_ours(case, env).usage.output)["messages"]
    print(f"{case}: the busiest rank sent {counted} messages a step, and plan says {planned}.")
    return {f"plan counts the messages of a real run of {case.ranks} ranks": planned == counted}


def main() -> None:
    parser = make_parser(__doc__, steps=3, rounds=1)
    parser.set_defaults(model="llama-mini", seq_len=16, precision="fp32")
    add = parser.add_argument
    add("--hosts", type=positive, nargs="+", default=[2, 4, 8], help="the sizes of job, with one rank a host")
    add("--link", type=link, default=100e6, help="what each host can send, such as 100mbit")
    add(
        "--planned", nargs="+", default=["llama-tiny", "llama3-70b"], help="models whose messages are planned"
    )
    add("--only", choices=["links", "messages", "count"], help="leave out the other parts")
    args = parser.parse_args()
    if min(args.hosts) < 2 or not 0 < (args.link or 0) < float("inf"):
        parser.error("it takes two hosts or more, and a --link with a rate")

    claims: dict[str, bool] = {}
    alone = case_of(args, link=None, hosts=0)
    if args.only in (None, "links"):
        claims |= check_links([case_of(args, ranks=n, hosts=n) for n in args.hosts], args.link, args.rounds)
    if args.only in (None, "messages"):
        claims |= check_growth(alone, args.planned)
    if args.only in (None, "count"):
        claims |= check_count(replace(alone, model="llama-tiny", ranks=FEW_RANKS, batch=FEW_RANKS))
    conclude(claims)


if __name__ == "__main__":
    main()
