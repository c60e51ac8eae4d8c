"""The bundle's benchmark: our tokens a second, and PyTorch's."""

import json
import os
import re
import statistics
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from host import BUNDLE, COMMAND, LAUNCH, Host
from jobs import Case, model_folder, write_random_tokens
from uneven import batches_of, log_normal_lengths, write_examples

WARM_UP_STEPS = 2


@dataclass(frozen=True)
class Trial:
    """The case's batch is one device's. If it is packed, its `seq_len` is the examples' median length."""

    name: str
    case: Case
    is_packed: bool = False

    def on(self, n_ranks: int) -> "Trial":
        return replace(self, case=replace(self.case, ranks=n_ranks, batch=self.case.batch * n_ranks))

    def __str__(self) -> str:
        size = (
            f"{self.case.batch} {'examples of about' if self.is_packed else 'x'} {self.case.seq_len} tokens"
        )
        return f"{self.name}, {self.case.precision}, {size}"


def make_trials(small: bool, precision: str) -> list[Trial]:
    """The first two are the headline, so they come first in case time runs out."""
    gpt2 = Case(COMMAND, "gpt2", 16, 1024, 1, 1, precision, 30)
    llama = Case(COMMAND, "llama3-1b", 8, 2048, 1, 1, precision, 8)
    packed = replace(llama, batch=32, seq_len=384)
    if small:
        gpt2, llama, packed = (
            Case(COMMAND, model, 2, 16, 1, 1, precision, 2)
            for model in ("gpt2-tiny", "llama-tiny", "llama-tiny")
        )
    return [
        Trial(gpt2.model, gpt2),
        Trial(llama.model, llama),
        Trial(f"{gpt2.model} with dropout", replace(gpt2, dropout=0.1)),
        Trial(f"{packed.model}, packed", packed, is_packed=True),
    ]


def write_data(folder: Path, trial: Trial) -> list[object]:
    """Returns the flags that train on it."""
    case = replace(trial.case, steps=WARM_UP_STEPS + trial.case.steps)
    if not trial.is_packed:
        write_random_tokens(folder / "tokens.bin", case)
        return ["--data", folder / "tokens.bin", "--steps", case.steps, *case.flags()]
    longest = 16 * case.seq_len // 3
    data = write_examples(folder, batches_of(log_normal_lengths(case, 0.8, longest, 0), case.batch))
    return ["--data", data, "--cache", folder, "--no-shuffle", *replace(case, seq_len=longest).flags()]


def time_ours(host: Host, trial: Trial) -> float | None:
    with model_folder(trial.case) as folder:
        words = [LAUNCH, trial.case.ranks, COMMAND, "train", "--model", folder, *write_data(folder, trial)]
        words += ["--device", host.device, "--lr", 1e-4, "--metrics", folder / "log"]
        if not host.run(f"Shardweave on {trial.case.ranks}: {trial.name}", words, host.env, share=0.3).passed:
            return None
        steps = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    is_whole = trial.is_packed or all(step["tokens"] == trial.case.tokens for step in steps)
    if not is_whole or any(step.get("skipped") for step in steps):
        return None
    return float(statistics.median(step["positions"] / step["step_s"] for step in steps[WARM_UP_STEPS:]))


def time_pytorch(host: Host, trial: Trial, on_gpu: bool) -> float | None:
    """It is compiled on a GPU. It has no OpenCL, so beside that it runs on the CPU."""
    case = trial.case
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", case.ranks] if case.ranks > 1 else []
    words = [sys.executable, *launcher, BUNDLE / "bench" / "fsdp2.py", "--model", case.model]
    words += ["--mode", "fsdp2" if launcher else "single", "--no-reshard", "--precision", case.precision]
    words += ["--batch", case.batch // case.ranks, "--seq", case.seq_len, "--steps", case.steps]
    words += ["--dropout", case.dropout, *(["--device", "cuda", "--compile"] if on_gpu else [])]
    outcome = host.run(f"PyTorch on {case.ranks}: {trial.name}", words, os.environ, share=0.4)
    found = re.search(r'"tokens_per_s": ([\d.e+]+)', outcome.output)
    return float(found[1]) if outcome.passed and found else None
