#!/usr/bin/env python3
"""One of two ranks slows to a third in mid-run and later recovers, under --shares adaptive.

Two busy loops then share the second rank's core, so the ranks' summed speed is two thirds of that of the
undisturbed job with fixed shares. Each phase is judged by its last steps.
"""

import json
import statistics
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs import MPIRUN, Case, busy_loops, model_folder, write_random_tokens
from options import case_of, make_parser
from turns import conclude, print_table, spread

JUDGED_STEPS = 4

Steps = list[dict[str, Any]]


@dataclass(frozen=True)
class Round:
    fixed: Steps  # undisturbed, with fixed shares
    before: Steps
    slowed: Steps
    recovered: Steps


def await_steps(job: subprocess.Popen[bytes], metrics: Path, n_steps: int) -> None:
    while job.poll() is None and not (metrics.exists() and metrics.read_text().count("\n") >= n_steps):
        time.sleep(0.02)


def train(case: Case, shares: str, phase_steps: int = 0) -> Steps:
    """Returns the steps after the first. With `phase_steps`, it goes on slowed, and then recovered."""
    calm_steps = 1 + case.steps
    with model_folder(case) as folder:
        data, metrics, log = folder / "tokens.bin", folder / "metrics.jsonl", folder / "log"
        write_random_tokens(data, case)
        rank = [case.command, "train", "--model", folder, "--data", data, *case.flags(), "--shares", shares]
        rank += ["--lr", 1e-4, "--steps", calm_steps + 2 * phase_steps, "--metrics", metrics]
        words = [*MPIRUN, "-np", 1, "taskset", "-c", 0, *rank, ":", "-np", 1, "taskset", "-c", 1, *rank]
        with (
            log.open("wb") as output,
            subprocess.Popen([str(word) for word in words], stdout=output, stderr=output) as job,
        ):
            if phase_steps:
                await_steps(job, metrics, calm_steps)
                with busy_loops(2, core=1):
                    await_steps(job, metrics, calm_steps + phase_steps)
        if job.returncode != 0:
            raise SystemExit(log.read_text())
        return [json.loads(line) for line in metrics.read_text().splitlines()][1:]


def play_round(case: Case, phase_steps: int) -> Round:
    fixed = train(case, "equal")
    steps = train(case, "adaptive", phase_steps)
    print("shares:", *(",".join(map(str, step["shares"])) for step in steps))
    print("step, s:", *(f"{step['step_s']:.2f}" for step in steps), flush=True)
    return Round(fixed, steps[: case.steps], steps[case.steps : -phase_steps], steps[-phase_steps:])


def median_s(steps: Steps) -> float:
    return float(statistics.median(step["step_s"] for step in steps))


def mean_s(steps: Steps) -> float:
    return statistics.fmean(step["step_s"] for step in steps)


def judge(rounds: Sequence[Round], phase_steps: int) -> dict[str, bool]:
    calm = [median_s(each.fixed) / median_s(each.before) for each in rounds]
    slowed = [1.5 * median_s(each.fixed) / mean_s(each.slowed[-JUDGED_STEPS:]) for each in rounds]
    throughout = [1.5 * median_s(each.fixed) / mean_s(each.slowed) for each in rounds]
    recovered = [median_s(each.fixed) / mean_s(each.recovered[-JUDGED_STEPS:]) for each in rounds]
    last = f"steps {phase_steps - JUDGED_STEPS + 1} to {phase_steps}"
    rows = [
        ["Undisturbed", spread(calm, ".1%")],
        [f"One rank at a third, {last}", spread(slowed, ".1%")],
        [f"One rank at a third, steps 1 to {phase_steps}", spread(throughout, ".1%")],
        [f"Recovered, {last}", spread(recovered, ".1%")],
    ]
    print_table(["Adaptive shares", "Share of the ranks' summed speed"], rows)
    return {
        "undisturbed, adaptive shares have 95% of the speed of fixed ones": statistics.median(calm) >= 0.95,
        "within ten steps of the slowing, they reach 85% of the summed speed": statistics.median(slowed)
        >= 0.85,
        "within ten steps of the recovery, they reach 90%": statistics.median(recovered) >= 0.9,
    }


def main() -> None:
    parser = make_parser(__doc__, steps=5)
    lengths = range(JUDGED_STEPS, 11)
    parser.add_argument(
        "--phase-steps", type=int, choices=lengths, default=10, help="slowed, and then recovered"
    )
    args = parser.parse_args()
    case = case_of(args, ranks=2, workers=1)
    print(case, flush=True)
    conclude(judge([play_round(case, args.phase_steps) for _ in range(args.rounds)], args.phase_steps))


if __name__ == "__main__":
    main()
