#!/usr/bin/env python3
"""What checkpoints cost in throughput and in memory. They go to TMPDIR, so set that to the disk in question.

A machine's speed drifts by more than the cost, so each period between saves is compared with itself: its
steps together, against as many of the median step of its second half, when the save is over.
"""

import json
import re
import statistics
from typing import Any

from jobs import Case, JobFailed, launch, model_folder, write_random_tokens
from options import case_of, make_parser, positive
from turns import conclude, print_table, spread


def train(case: Case, n_steps: int, every: int) -> tuple[list[Any], str]:
    """Returns the metrics and the messages. With `every` 0, the command chooses when to save."""
    with model_folder(case) as folder:
        data, metrics, log = folder / "tokens.bin", folder / "metrics.jsonl", folder / "log"
        write_random_tokens(data, case)
        words = [
            "sh",
            "-c",
            'exec "$@" 2>>"$0"',
            log,
            case.command,
            "train",
            "--model",
            folder,
            "--data",
            data,
        ]
        words += [
            *case.flags(),
            "--lr",
            1e-4,
            "--steps",
            n_steps,
            "--out",
            folder / "out",
            "--metrics",
            metrics,
        ]
        try:
            launch([*words, *(["--save-every", every] if every else [])], {}, case.ranks)
        except JobFailed as failure:
            raise SystemExit(f"{failure}\n{log.read_text()}") from None
        return [json.loads(line) for line in metrics.read_text().splitlines()], log.read_text()


def cost_by_default(case: Case, n_steps: int) -> float:
    """The part of a run's time that is lost in the `case.steps` steps after each checkpoint by the clock."""
    steps, said = train(case, n_steps, 0)
    times = [step["step_s"] for step in steps]
    saved = [int(step) for step in re.findall(r"step (\d+) has a checkpoint", said)]
    if not saved:
        raise SystemExit(f"{n_steps} steps took {sum(times):.0f} s, too short for a checkpoint")
    periods = [times[step : step + case.steps] for step in saved]
    lost = [cost_of(period) * sum(period) for period in periods]
    rows = [[str(step), f"{sum(times[:step]):.0f}", f"{s:.2f}"] for step, s in zip(saved, lost, strict=True)]
    print_table(["Checkpoint of step", "After, s", "Lost, s"], rows)
    print(f"{100 * sum(lost) / sum(times):.2f}% of {sum(times):.0f} s were lost")
    return sum(lost) / sum(times)


def cost_of(period: list[float]) -> float:
    """The part of the throughput that is lost, in a period whose first step follows a save."""
    return 1 - len(period) * statistics.median(period[len(period) // 2 :]) / sum(period)


def main() -> None:
    parser = make_parser(__doc__, steps=20)
    parser.add_argument("--steps", type=positive, default=20, help="between saves")
    parser.add_argument("--rounds", type=int, default=3, help="periods that are timed; 0 leaves that out")
    parser.add_argument(
        "--saves", type=int, default=50, help="for the memory, one each step; 0 leaves that out"
    )
    parser.add_argument("--autosave", type=int, default=0, help="steps of a run with --out alone, if any")
    args = parser.parse_args()
    case, claims = case_of(args), {}
    print(case)

    if args.rounds > 0:
        times = [step["step_s"] for step in train(case, (args.rounds + 1) * case.steps, case.steps)[0]]
        periods = [times[first : first + case.steps] for first in range(case.steps, len(times), case.steps)]
        rows = [
            [f"{period[0]:.2f}", spread(period[1:], ".2f"), f"{100 * cost_of(period):.1f}"]
            for period in periods
        ]
        print_table(["Step after the save, s", "The other steps, s", "Cost, %"], rows)
        claims[f"saving every {case.steps} steps costs under 5%"] = (
            statistics.median(map(cost_of, periods)) < 0.05
        )

    if args.autosave > 0:
        claims["checkpoints by the clock cost under 2%"] = cost_by_default(case, args.autosave) < 0.02

    if args.saves > 2:
        peaks = [
            step["peak_rss_mib"]
            for step in train(case_of(args, batch=args.ranks, seq_len=16), args.saves + 2, 1)[0]
        ]
        after = {n: peaks[n + 1] for n in (2, args.saves)}  # save n is over once step n + 2 has begun
        print_table(
            ["Saves", "Peak of the fullest rank, MiB"], [[str(n), f"{mib:.1f}"] for n, mib in after.items()]
        )
        claims[f"memory after {args.saves} saves is within 1 MiB of that after 2"] = (
            after[args.saves] - after[2] < 1
        )
    conclude(claims)


if __name__ == "__main__":
    main()
