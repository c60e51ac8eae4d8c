#!/usr/bin/env python3
"""Whether time and memory grow no faster than the job.

It makes the layers, batch, data and sequence ten times as large. In a deep and narrow model, where planning
outweighs the tensors, it does the same with the layers, also under a tight budget, and with the
micro-batches.
"""

import json
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from jobs import Case, run_ours, run_plan, scratch_folder
from limit import flop_a_token
from options import case_of, make_parser, positive
from presets import config_of
from turns import Rounds, conclude, peak_mib, print_table, speed_ratios, take_turns

TIMES = 10
NOISE = 1.1
TIGHT_SEQ_LEN = 256  # With short sequences, the fastest plan of a narrow model is also its smallest.
ROOMY = {"SHARDWEAVE_MEMORY": "64G"}
SMALLEST = {"SHARDWEAVE_RESHARD": "always", "SHARDWEAVE_RECOMPUTE": "always", "SHARDWEAVE_MICRO_BATCH": "1"}


def flop(case: Case) -> float:
    return case.tokens * flop_a_token(case.model, case.seq_len)


def start_up_s(rounds: Rounds) -> float:
    return statistics.median(run.start_up_s for run in rounds)


@contextmanager
def with_more_layers(case: Case) -> Iterator[Case]:
    config = config_of(case.model)
    layers = "n_layer" if "n_layer" in config else "num_hidden_layers"
    with scratch_folder() as folder:
        (folder / "config.json").write_text(json.dumps({**config, layers: TIMES * config[layers]}))
        yield replace(case, model=str(folder))


def check_sizes(base: Case, n_rounds: int) -> dict[str, bool]:
    print(base, flush=True)
    with with_more_layers(base) as deeper:
        cases = {
            "layers": deeper,
            "batch": replace(base, batch=TIMES * base.batch, data_batches=100),
            "data": replace(base, data_batches=TIMES * base.data_batches),
            "sequence": replace(base, seq_len=TIMES * base.seq_len, data_batches=100),
        }
        work = {name: flop(case) / flop(base) for name, case in cases.items()}
        runs = {name: partial(run_ours, case) for name, case in {"base": base, **cases}.items()}
        results = take_turns(runs, n_rounds)

    start_up = {name: start_up_s(rounds) for name, rounds in results.items()}
    rows, claims = [], {}
    for name in cases:
        step = statistics.median(speed_ratios(results["base"], results[name]))
        rest = [start_up[name] / start_up["base"], peak_mib(results[name]) / peak_mib(results["base"])]
        rows.append([name, *(f"{ratio:.2f}" for ratio in (work[name], step, *rest))])
        allowed = work[name] if name == "data" else max(work[name], TIMES)
        claims[f"nothing outgrows the {name}"] = step <= NOISE * allowed and max(rest) <= TIMES
    print_table([f"{TIMES} times the", "FLOP a step", "Step time", "Start-up", "Peak memory"], rows)
    return claims


def tight_budget(case: Case) -> dict[str, str]:
    """It lies a quarter of the way from the smallest plan's memory to the fastest one's."""
    least, most = (run_plan(case, "--gflops", 50, env=ROOMY | pins)[0]["peak_mib"] for pins in (SMALLEST, {}))
    return {"SHARDWEAVE_MEMORY": f"{least + (most - least) / 4:.0f}M"}


def check_start_up(base: Case, n_rounds: int) -> dict[str, bool]:
    """A job has to start MPI and StarPU, and `plan` does not, so it shows the planner's own growth better."""
    print(base, flush=True)
    rows, claims = [], {}
    with with_more_layers(base) as deeper:
        for budget in ("roomy", "tight"):
            envs = {case: tight_budget(case) if budget == "tight" else ROOMY for case in (base, deeper)}
            runs = {"base": base, "deeper": deeper}
            results = take_turns({name: partial(run_ours, c, envs[c]) for name, c in runs.items()}, n_rounds)
            plans = [
                [run_plan(c, "--gflops", 50, env=envs[c])[1].wall_s for c in envs] for _ in range(n_rounds)
            ]
            times = {
                "train": [start_up_s(rounds) for rounds in results.values()],
                "plan": [statistics.median(column) for column in zip(*plans, strict=True)],
            }
            for command, (short, long) in times.items():
                rows.append([command, budget, f"{short:.3g}", f"{long:.3g}", f"{long / short:.1f}"])
                claim = f"{TIMES} times the layers take at most 12 times the start-up"
                claims[f"{command}, {budget} budget: {claim}"] = long <= 12 * short
    print_table(["", "Budget", "Start-up, s", f"With {TIMES} times the layers", "Ratio"], rows)
    return claims


def check_micro_batches(base: Case, n_micro_batches: int) -> dict[str, bool]:
    """A micro-batch is one sample."""
    counts = [n_micro_batches, TIMES * n_micro_batches]
    cases = [replace(base, batch=n * base.ranks, steps=2) for n in counts]
    peaks = [run_ours(case, ROOMY | {"SHARDWEAVE_MICRO_BATCH": "1"}).peak_mib for case in cases]
    rows = [[str(n), f"{peak:.0f}", f"{peak / peaks[0]:.2f}"] for n, peak in zip(counts, peaks, strict=True)]
    print_table(["Micro-batches", "Peak MiB", "Ratio"], rows)
    return {f"{TIMES} times the micro-batches take at most 1.2 times the memory": peaks[1] <= 1.2 * peaks[0]}


def main() -> None:
    parser = make_parser(__doc__, steps=3)
    parser.set_defaults(model="gpt2-mini", batch=4, seq_len=100)
    add = parser.add_argument
    add("--deep-model", default="gpt2-deep", help="for the start-up and the micro-batches")
    add("--micro-batches", type=positive, default=20, help="the smaller of the two counts")
    add("--only", choices=["sizes", "start-up", "micro-batches"], help="leave out the other parts")
    args = parser.parse_args()

    claims: dict[str, bool] = {}
    deep = case_of(args, model=args.deep_model, batch=8, seq_len=16, steps=1)
    if args.only in (None, "sizes"):
        claims |= check_sizes(case_of(args, data_batches=1000), args.rounds)
    if args.only in (None, "start-up"):
        claims |= check_start_up(replace(deep, seq_len=TIGHT_SEQ_LEN), args.rounds)
    if args.only in (None, "micro-batches"):
        claims |= check_micro_batches(deep, args.micro_batches)
    conclude(claims)


if __name__ == "__main__":
    main()
