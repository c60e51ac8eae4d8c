#!/usr/bin/env python3
"""Whether time and memory grow no faster than the job: ten times the layers, batch, data and sequence."""

import json
import statistics
from dataclasses import replace
from functools import partial

from jobs import Case, run_ours, scratch_folder
from limit import flop_a_token
from options import case_of, make_parser
from presets import config_of
from turns import conclude, peak_mib, print_table, speed_ratios, take_turns

TIMES = 10
NOISE = 1.1


def flop(case: Case) -> float:
    return case.tokens * flop_a_token(case.model, case.seq_len)


def main() -> None:
    parser = make_parser(__doc__, steps=3)
    parser.set_defaults(model="gpt2-mini", batch=4, seq_len=100)
    args = parser.parse_args()
    base = case_of(args, data_batches=1000)
    print(base, flush=True)
    config = config_of(base.model)
    layers = "n_layer" if "n_layer" in config else "num_hidden_layers"
    with scratch_folder() as deeper:
        (deeper / "config.json").write_text(json.dumps({**config, layers: TIMES * config[layers]}))
        cases = {
            "layers": replace(base, model=str(deeper)),
            "batch": replace(base, batch=TIMES * base.batch, data_batches=100),
            "data": replace(base, data_batches=TIMES * base.data_batches),
            "sequence": replace(base, seq_len=TIMES * base.seq_len, data_batches=100),
        }
        work = {name: flop(case) / flop(base) for name, case in cases.items()}
        runs = {name: partial(run_ours, case) for name, case in {"base": base, **cases}.items()}
        results = take_turns(runs, args.rounds)

    start_up = {name: statistics.median(run.start_up_s for run in runs) for name, runs in results.items()}
    rows, claims = [], {}
    for name in cases:
        step = statistics.median(speed_ratios(results["base"], results[name]))
        rest = [start_up[name] / start_up["base"], peak_mib(results[name]) / peak_mib(results["base"])]
        rows.append([name, *(f"{ratio:.2f}" for ratio in (work[name], step, *rest))])
        allowed = work[name] if name == "data" else max(work[name], TIMES)
        claims[f"nothing outgrows the {name}"] = step <= NOISE * allowed and max(rest) <= TIMES
    print_table([f"{TIMES} times the", "FLOP a step", "Step time", "Start-up", "Peak memory"], rows)
    conclude(claims)


if __name__ == "__main__":
    main()
