#!/usr/bin/env python3
"""What checkpoints cost in throughput and in memory. They go to TMPDIR, so set that to the disk in question.

A machine's speed drifts by more than the cost, so each period between saves is compared with itself: its
steps together, against as many of the median step of its second half, when the save is over.
"""

import json
import statistics
from typing import Any

from jobs import Case, launch, model_folder, write_random_tokens
from options import case_of, make_parser, positive
from turns import conclude, print_table, spread


def train(case: Case, n_steps: int, every: int) -> list[Any]:
    with model_folder(case) as folder:
        data, metrics = folder / "tokens.bin", folder / "metrics.jsonl"
        write_random_tokens(data, case)
        words = [case.command, "train", "--model", folder, "--data", data, *case.flags(), "--lr", 1e-4]
        words += ["--steps", n_steps, "--save-every", every, "--out", folder / "out", "--metrics", metrics]
        launch(words, {}, case.ranks)
        return [json.loads(line) for line in metrics.read_text().splitlines()]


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
    args = parser.parse_args()
    case, claims = case_of(args), {}
    print(case)

    if args.rounds > 0:
        times = [step["step_s"] for step in train(case, (args.rounds + 1) * case.steps, case.steps)]
        periods = [times[first : first + case.steps] for first in range(case.steps, len(times), case.steps)]
        rows = [
            [f"{period[0]:.2f}", spread(period[1:], ".2f"), f"{100 * cost_of(period):.1f}"]
            for period in periods
        ]
        print_table(["Step after the save, s", "The other steps, s", "Cost, %"], rows)
        claims[f"saving every {case.steps} steps costs under 5%"] = (
            statistics.median(map(cost_of, periods)) < 0.05
        )

    if args.saves > 2:
        peaks = [
            step["peak_rss_mib"]
            for step in train(case_of(args, batch=args.ranks, seq_len=16), args.saves + 2, 1)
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
