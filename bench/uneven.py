#!/usr/bin/env python3
"""Examples of log-normal length, against even ones with the same tokens and against flattened PyTorch.

--seq-len is the median length here. The peer needs peft as well for LoRA.
"""

import argparse
import json
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from jobs import Case, Result, launch, model_folder, run_peer, scratch_folder
from options import add_peer_flags, case_of, make_parser, positive
from presets import config_of
from turns import conclude, median_step_s, peak_mib, print_speeds, speed_ratios, spread, take_turns

Batches = list[list[tuple[int, int]]]  # each example's positions and targets

UNEVEN, EVEN, PEER = "Uneven", "Even", "PyTorch"
TARGET_SHARE = 2 / 3
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def batches_of(lengths: Sequence[int], size: int) -> Batches:
    examples = [(length, max(1, round(length * TARGET_SHARE))) for length in lengths]
    return [examples[first : first + size] for first in range(0, len(examples), size)]


def log_normal_lengths(case: Case, sigma: float, longest: int, seed: int) -> list[int]:
    """The distribution's evenly spaced quantiles in a random order, so that a short run has its tail too."""
    n = case.steps * case.batch
    normal = statistics.NormalDist(math.log(case.seq_len), sigma)
    lengths = [min(longest, max(2, round(math.exp(normal.inv_cdf((i + 0.5) / n))))) for i in range(n)]
    random.Random(seed).shuffle(lengths)
    return lengths


def write_examples(folder: Path, batches: Batches) -> Path:
    """Also gives the model in `folder` a tokenizer, for which each letter is a token."""
    generator = random.Random(0)

    def record(length: int, n_targets: int) -> str:
        text = "".join(generator.choices(LETTERS, k=length))
        cut = length - n_targets + 1
        return json.dumps({"prompt": text[:cut], "completion": text[cut:]}) + "\n"

    vocabulary = {letter: number for number, letter in enumerate(LETTERS, 1)}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    data = folder / "examples.jsonl"
    data.write_text("".join(record(*example) for batch in batches for example in batch))
    return data


def run_ours(case: Case, batches: Batches, flags: Sequence[object]) -> Result:
    """The first batch runs once more, as a warm-up."""
    with model_folder(case) as folder:
        data, metrics = write_examples(folder, batches[:1] + batches), folder / "metrics.jsonl"
        words = [case.command, "train", "--model", folder, "--data", data, "--cache", folder, "--no-shuffle"]
        words += ["--batch", case.batch, "--precision", case.precision, "--workers", case.workers]
        words += ["--lr", 1e-4, "--dropout", 0, "--metrics", metrics, *flags]
        usage = launch(words, case.environment(), case.ranks)
        steps = [json.loads(line) for line in metrics.read_text().splitlines()][1:]
    wanted = [tuple(map(sum, zip(*batch, strict=True))) for batch in batches]
    if [(step["positions"], step["tokens"]) for step in steps if not step.get("skipped")] != wanted:
        raise SystemExit(
            f"{case}: a step was skipped or had other tokens, so its time would mislead: {steps}"
        )
    return Result(statistics.mean(step["step_s"] for step in steps), max(usage.peaks_mib), usage)


def run_flattened(case: Case, batches: Batches, command: Sequence[object]) -> Result:
    if "--mode=single" in command:
        case = replace(case, ranks=1, workers=case.ranks * case.workers)
    with scratch_folder() as folder:
        (folder / "batches.json").write_text(json.dumps(batches))
        return run_peer(case, [*command, "--examples", folder / "batches.json"])


def compare(case: Case, lengths: list[int], lora_rank: int, args: argparse.Namespace) -> dict[str, bool]:
    name = f"LoRA of rank {lora_rank}" if lora_rank else "full training"
    print(f"{case}; {name}; {min(lengths)} to {max(lengths)} positions", flush=True)
    lora = ["--lora-rank", lora_rank] if lora_rank else []
    total, n = sum(lengths), len(lengths)
    uneven = batches_of(lengths, case.batch)
    even = batches_of([(total + i) // n for i in range(n)], case.batch)
    contenders: dict[str, Callable[[], Result]] = {
        UNEVEN: partial(run_ours, case, uneven, lora),
        EVEN: partial(run_ours, case, even, lora),
    }
    for mode in args.modes:
        command = [args.python, args.peer, *lora, *(f"--{flag}" for flag in mode.split(","))]
        contenders[f"{PEER} {mode}"] = partial(run_flattened, case, uneven, command)
    results = take_turns(contenders, args.rounds)
    print_speeds(results, total // case.steps)

    of_even = speed_ratios(results[UNEVEN], results[EVEN])
    memory = peak_mib(results[UNEVEN]) / peak_mib(results[EVEN])
    print(f"Uneven: {spread(of_even, '.0%')} of the even speed, in {memory:.2f} times the memory.")
    claims = {f"{name}: at least 90% of the speed on even lengths": statistics.median(of_even) >= 0.9}
    if args.modes:
        fastest = min(list(results)[2:], key=lambda peer: median_step_s(results[peer]))
        wanted = 1.5 if case.precision == "bf16" else 1.15
        lead = statistics.median(speed_ratios(results[UNEVEN], results[fastest]))
        claims[f"{name}: at least {wanted} times {fastest}"] = lead >= wanted
    return claims


def main() -> None:
    parser = make_parser(__doc__, steps=10)
    parser.set_defaults(model="smollm2", seq_len=128)
    add_peer_flags(parser)
    add = parser.add_argument
    add("--sigma", type=float, default=1.0, help="the deviation of the lengths' logarithm")
    add("--longest", type=positive, default=2048, help="most positions of an example")
    add("--seed", type=int, default=0, help="picks the order of the examples")
    add("--lora-ranks", type=int, nargs="+", default=[0, 16], help="0 is full training")
    add(
        "--modes",
        nargs="*",
        default=["no-reshard,reduce-bf16", "mode=single"],
        help="sets of the peer's flags",
    )
    args = parser.parse_args()
    case = case_of(args)
    config = config_of(case.model)
    longest = min(args.longest, config.get("max_position_embeddings") or config["n_positions"])
    lengths = log_normal_lengths(case, args.sigma, longest, args.seed)
    claims: dict[str, bool] = {}
    for lora_rank in args.lora_ranks:
        claims |= compare(case, lengths, lora_rank, args)
    conclude(claims)


if __name__ == "__main__":
    main()
