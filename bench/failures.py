#!/usr/bin/env python3
"""Has `shardweave launch` train on three test hosts while their links and processes fail at random.

The run must go on by itself, end with the result of an unbroken one, and leave no process. Each host has a
folder of its own, and only the first has the model and the data. It needs root and iproute2.
"""

import argparse
import json
import math
import os
import random
import signal
import statistics
import struct
import subprocess
import sys
import time
from array import array
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hosts import HOSTS, Cluster
from jobs import BENCH, Case, scratch_folder, write_random_tokens
from options import positive
from presets import gpt2
from turns import conclude, print_table

MOMENTS = ["while training", "during a save", "during a restart"]
HARMS = ["power cut", "link down", "rank killed", "rank frozen", "daemon killed"]
RUN = "--optimizer sgd:momentum=0.9 --lr 0.01 --schedule constant --dropout 0.1"
STOPPED = 75


class Run:
    """A job under launch, seen through its log and its folder."""

    def __init__(self, case: Case, args: argparse.Namespace) -> None:
        self.folder = Path(case.model)
        self.out, self.log = self.folder / "out", args.log or self.folder / "log"
        flags = ["--model", self.folder, "--data", self.folder / "tokens.bin", *case.flags(), *RUN.split()]
        self.train = [str(word) for word in ["train", *flags]]
        saving = ["--steps", "1000000000", "--save-minutes", str(args.save_every / 60)]
        outputs = ["--out", str(self.out), "--metrics", str(self.folder / "metrics")]
        with self.log.open("w") as log:
            self.launch = subprocess.Popen(
                [case.command, "launch", "--hosts", ",".join(HOSTS), "--", *self.train, *saving, *outputs],
                env={**os.environ, "SHARDWEAVE_PEER_TIMEOUT": str(args.timeout)},
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def n_starts(self) -> int:
        return self.log.read_text().count(" train --model ")

    def is_training(self) -> bool:
        return "  loss " in self.log.read_text().rpartition(" train --model ")[2]

    def is_saving(self) -> bool:
        return any(self.out.glob("checkpoints/.step-*"))

    def checkpoints(self) -> set[Path]:
        return set(self.out.glob("checkpoints/step-*"))

    def steps(self) -> list[dict[str, Any]]:
        return read_metrics(self.folder / "metrics")

    def wait_for(self, condition: Callable[[], object], tick_s: float = 0.05) -> None:
        deadline = time.monotonic() + 300
        while not condition():
            if self.launch.poll() is not None or time.monotonic() > deadline:
                self.launch.kill()
                raise SystemExit(f"{self.log.read_text()[-6000:]}\nFAILS: the run was lost")
            time.sleep(tick_s)

    def wait_for_checkpoint(self) -> None:
        before = self.checkpoints()
        self.wait_for(lambda: self.checkpoints() - before)

    def wait_for_restart(self, n_starts_before: int) -> None:
        self.wait_for(lambda: self.n_starts() > n_starts_before)


def read_metrics(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def read_weights(folder: Path) -> "array[float]":
    content = (folder / "model.safetensors").read_bytes()
    return array("f", content[8 + struct.unpack_from("<Q", content)[0] :])


def do_harm(cluster: Cluster, harm: str, dice: random.Random) -> bool:
    """Returns False if no rank runs yet that it could befall. The first host runs launch, so it stays up."""
    ranks = [rank for rank in cluster.ranks() if rank.host != HOSTS[0] or harm.startswith("rank")]
    if not ranks:
        return False
    victim = dice.choice(ranks)
    with suppress(ProcessLookupError):
        if harm.startswith("rank"):
            os.kill(victim.pid, signal.SIGKILL if harm == "rank killed" else signal.SIGSTOP)
        elif harm == "daemon killed":
            os.kill(victim.parent, signal.SIGKILL)
        else:
            cluster.take_down(victim.host, keeps_processes=harm == "link down")
        return True
    return False


def strike(run: Run, cluster: Cluster, moment: str, harm: str, dice: random.Random) -> float:
    """Causes one failure, and returns the seconds until training goes on. Lost hosts then return."""
    if moment == "during a save":
        run.wait_for(run.is_saving, tick_s=0.001)
    elif moment == "during a restart":
        n_starts = run.n_starts()
        run.wait_for(lambda: do_harm(cluster, "rank killed", dice))
        run.wait_for_restart(n_starts)
        time.sleep(dice.uniform(0, 0.3))
    run.wait_for(lambda: do_harm(cluster, harm, dice), tick_s=0.005)
    n_starts, struck_s = run.n_starts(), time.monotonic()
    run.wait_for_restart(n_starts)
    run.wait_for(run.is_training)
    outage_s = time.monotonic() - struck_s
    cluster.bring_back()
    return outage_s


def useful_s(steps: list[dict[str, Any]]) -> float:
    """Each step that was kept counts as long as a usual one on as many ranks."""
    counts = Counter(step["ranks"] for step in steps)
    usual_s = {n: statistics.median(s["step_s"] for s in steps if s["ranks"] == n) for n in counts}
    return float(sum(count * usual_s[n] for n, count in counts.items()))


def compare_with_unbroken_run(run: Run, command: Path) -> tuple[float, float]:
    """Returns the largest relative error of a loss, and that of the weights over how far they have moved."""
    steps, folder = run.steps(), run.folder
    jobs: list[list[object]] = [
        ["export", "--checkpoint", run.out, "--out", folder / "healed"],
        [*run.train, "--steps", 1, "--lr", 0, "--out", folder / "start"],
        [*run.train, "--steps", len(steps), "--out", folder / "whole", "--metrics", folder / "unbroken"],
    ]
    for words in jobs:
        subprocess.run([command, *map(str, words)], check=True, capture_output=True)
    pairs = zip(steps, read_metrics(folder / "unbroken"), strict=True)
    healed, start, whole = (read_weights(folder / name) for name in ("healed", "start", "whole"))
    loss_error = max(abs(ours["loss"] / theirs["loss"] - 1) for ours, theirs in pairs)
    return loss_error, math.dist(healed, whole) / math.dist(start, whole)


def measure(args: argparse.Namespace, cluster: Cluster) -> None:
    (args.inside / "config.json").write_text(json.dumps(gpt2(2, 128, 2, 512)))
    case = Case(args.command, str(args.inside), 12, 128, len(HOSTS), 1, "fp32", 1, data_batches=64)
    write_random_tokens(args.inside / "tokens.bin", case)
    dice, began_s, run = random.Random(args.seed), time.monotonic(), Run(case, args)
    outages: dict[str, list[float]] = {}
    for number in range(args.failures):
        if number % len(MOMENTS) == 0:  # a run that never reaches a checkpoint is given up, and rightly
            run.wait_for_checkpoint()
        time.sleep(max(began_s + (number + 0.5) * args.every - time.monotonic(), dice.uniform(0, 3)))
        moment, harm = MOMENTS[number % len(MOMENTS)], dice.choice(args.harms)
        outage_s = strike(run, cluster, moment, harm, dice)
        print(f"{number + 1}: {harm} {moment}, {outage_s:.1f} s", file=sys.stderr)
        for name in (moment, harm):
            outages.setdefault(name, []).append(outage_s)
    time.sleep(max(began_s + args.failures * args.every - time.monotonic(), 0))
    run.wait_for(lambda: run.is_training() and run.steps()[-1]["ranks"] == len(HOSTS))
    run.launch.terminate()
    status, wall_s, steps = run.launch.wait(), time.monotonic() - began_s, run.steps()
    left = cluster.await_leftovers(args.linger)
    useful = useful_s(steps) / wall_s
    loss_error, weight_error = compare_with_unbroken_run(run, args.command)

    rows = [
        [name, str(len(times)), f"{statistics.median(times):.1f}", f"{max(times):.1f}"]
        for name in MOMENTS + HARMS
        if (times := outages.get(name))
    ]
    print_table(["Failure", "Count", "Until training goes on, s", "At most"], rows)
    print(f"{len(steps)} steps in {wall_s:.0f} s and {run.n_starts()} starts: {useful:.1%} useful time")
    claims = {
        "the run lasted until it was stopped": status == STOPPED,
        "the metrics list each step once": [s["step"] for s in steps] == list(range(1, len(steps) + 1)),
        f"losses are within 1e-4 of an unbroken run's: {loss_error:.1e}": loss_error < 1e-4,
        f"so are the weights: {weight_error:.1e}": weight_error < 1e-4,
        "training went on within the time-out and 30 s": max(map(max, outages.values())) < args.timeout + 30,
        f"no process is left{': ' if left else ''}{', '.join(left)}": not left,
    }
    if args.every >= 120:
        claims["at least 80% of the time was useful"] = useful >= 0.8
    conclude(claims)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--command", type=Path, default=BENCH.parent / "build/shardweave", help="the program")
    parser.add_argument("--failures", type=positive, default=50, help="how many")
    parser.add_argument("--harms", nargs="+", choices=HARMS, default=HARMS, help="their kinds")
    parser.add_argument("--every", type=float, default=0, help="seconds between them; 0 is a few")
    parser.add_argument("--timeout", type=float, default=5, help="SHARDWEAVE_PEER_TIMEOUT")
    parser.add_argument("--save-every", type=float, default=3, help="seconds between checkpoints")
    parser.add_argument("--ssh", action="store_true", help="reach the hosts by ssh; needs openssh-server")
    parser.add_argument("--linger", type=float, default=10, help="seconds that processes get to end")
    parser.add_argument("--seed", type=int, default=0, help="picks the moments, the kinds and the hosts")
    parser.add_argument("--log", type=Path, help="where to keep what launch says")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        with Cluster(args.ssh) as cluster:
            measure(args, cluster)
        return
    with scratch_folder() as folder:
        hosts = [BENCH.parent / "tests/hosts", "--private", folder, str(len(HOSTS)), "none"]
        words = [*hosts, sys.executable, "-B", *sys.argv, "--inside", folder]
        variables = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache")}
        sys.exit(subprocess.run(list(map(str, words)), env=variables, check=False).returncode)


if __name__ == "__main__":
    main()
