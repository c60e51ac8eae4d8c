#!/usr/bin/env python3
"""Kills a small job at random moments, and checks that --resume ends with the bits of an unbroken run.

Half of the kills wait for a save to begin, and half take every rank and the launcher.
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from jobs import BENCH, Case, scratch_folder, write_random_tokens
from options import positive
from presets import gpt2
from turns import conclude, print_table

STEPS, EVERY = 12, 2
RUN = f"--steps {STEPS} --save-every {EVERY} --keep-checkpoints 2 --resume --dropout 0.1 --workers 1"
SIGN = 'echo $$ $PPID >"$0/rank-$OMPI_COMM_WORLD_RANK$PMI_RANK"; exec "$@"'


class Job:
    """The same command every time, in a folder that has the model and the data."""

    def __init__(self, case: Case) -> None:
        self.ranks, self.folder = case.ranks, Path(case.model)
        self.out = self.folder / "out"
        words = [
            BENCH.parent / "tests/launch",
            case.ranks,
            "sh",
            "-c",
            SIGN,
            self.folder,
            case.command,
            "train",
        ]
        words += ["--model", self.folder, "--data", self.folder / "tokens.bin", *case.flags(), *RUN.split()]
        self.words = [str(word) for word in [*words, "--out", self.out, "--metrics", self.folder / "metrics"]]

    def clear(self) -> None:
        shutil.rmtree(self.out, ignore_errors=True)
        for file in [*self.folder.glob("rank-*"), self.folder / "metrics"]:
            file.unlink(missing_ok=True)

    def run(self) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.words, capture_output=True, text=True, check=False)

    def bits(self) -> object:
        steps = [json.loads(line) for line in (self.folder / "metrics").read_text().splitlines()]
        numbers = [(step["step"], step["loss"], step["grad_norm"]) for step in steps]
        return numbers, (self.out / "model.safetensors").read_bytes()

    def steps_named(self, pattern: str) -> list[int]:
        return [int(re.findall(r"\d+", path.name)[0]) for path in (self.out / "checkpoints").glob(pattern)]

    def processes(self) -> list[int]:
        """The ranks and then the launcher, once all have signed."""
        signed = [file.read_text().split() for file in sorted(self.folder.glob("rank-*"))]
        if len(signed) < self.ranks or not all(signed):
            return []
        return [*(int(words[0]) for words in signed), int(signed[0][1])]

    def kill(self, dice: random.Random, run_s: float, in_save: bool, everyone: bool) -> bool:
        """Starts the job afresh and kills it. False if it ended first."""
        self.clear()
        step = dice.randrange(EVERY, STEPS + 1, EVERY) if in_save else 0
        delay_s, victim = dice.uniform(0, 0.005 if in_save else run_s), dice.randrange(self.ranks)
        with subprocess.Popen(self.words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            while job.poll() is None and not (
                self.processes() and max(self.steps_named(".step-*"), default=0) >= step
            ):
                time.sleep(0.0005)
            time.sleep(delay_s)
            for pid in (
                [] if job.poll() is not None else self.processes() if everyone else [self.processes()[victim]]
            ):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        return job.returncode != 0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--command", type=Path, default=BENCH.parent / "build/shardweave", help="the program")
    parser.add_argument("--kills", type=positive, default=200, help="how many")
    parser.add_argument("--ranks", type=int, choices=range(2, 10), default=3, help="processes")
    parser.add_argument("--seed", type=int, default=0, help="picks the moments and the ranks")
    args = parser.parse_args()

    dice, moments, faults = random.Random(args.seed), Counter[str](), []
    with scratch_folder() as folder:
        (folder / "config.json").write_text(json.dumps(gpt2(2, 64, 2, 512)))
        case = Case(args.command, str(folder), 5, 32, args.ranks, 1, "fp32", STEPS)
        write_random_tokens(folder / "tokens.bin", case)
        job, start = Job(case), time.perf_counter()
        unbroken = job.run()
        if unbroken.returncode != 0:
            raise SystemExit(unbroken.stderr)
        run_s, wanted = time.perf_counter() - start, job.bits()

        for number in range(args.kills):
            while not job.kill(dice, run_s, in_save=number % 2 == 0, everyone=number % 4 >= 2):
                pass
            newest, has_ended = max(job.steps_named("step-*"), default=0), (job.out / "FINISHED").exists()
            moment = (
                "after the last checkpoint"
                if newest == STEPS
                else "between saves"
                if newest
                else "before any save"
            )
            moments["during a save" if job.steps_named(".step-*") else moment] += 1
            resumed = job.run()
            resumed_at = max(map(int, re.findall(r"resuming after step (\d+)", resumed.stderr)), default=0)
            checks = {
                "it failed or warned": resumed.returncode == 0 and "warning" not in resumed.stderr,
                f"it did not take step {newest}": has_ended or resumed_at == newest,
                "its bits differ": resumed.returncode == 0 and job.bits() == wanted,
            }
            faults += [
                f"after kill {number} {fault}:\n{resumed.stderr}"
                for fault, held in checks.items()
                if not held
            ]

    print(*faults, sep="\n")
    print_table(["Moment", "Kills"], [[moment, str(count)] for moment, count in moments.most_common()])
    conclude(
        {f"each of {args.kills} resumed from its newest checkpoint and ended with the same bits": not faults}
    )


if __name__ == "__main__":
    main()
