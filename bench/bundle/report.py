"""Times and tests Shardweave on this host's accelerators, and writes one report as it goes."""

import argparse
import importlib.util
import os
import statistics
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from host import BUNDLE, COMMAND, LAUNCH, Host, Outcome, find_gpus
from speeds import Trial, make_trials, time_ours, time_pytorch

ON_EACH_DEVICE = ["Kernels", "Parity.test_gpt2_on_one_rank", "Parity.test_llama_on_one_rank"]
ON_ALL_DEVICES = ["Parity", "Delays", "Bytes", "Fault", "Memory", "Checkpoints", "Trace"]
IN_A_REHEARSAL = ["Parity.test_gpt2_on_two"]
OURS, THEIRS = range(2)


class Report:
    """It is written again after each result, so a run that is cut short loses nothing."""

    def __init__(self, path: Path, device: str, peer: str) -> None:
        self.path, self.device, self.peer = path, device, peer
        self.start = time.monotonic()
        self.outcomes: list[Outcome] = []
        self.speeds: dict[Trial, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        self.is_finished = False
        self.lock = threading.Lock()

    def add_outcome(self, outcome: Outcome) -> None:
        with self.lock:
            self.outcomes.append(outcome)
            self.write()

    def add_speed(self, trial: Trial, side: int, tokens_per_s: float | None) -> None:
        self.speeds[trial][side].extend([tokens_per_s] if tokens_per_s else [])
        self.write()

    def table(self) -> list[str]:
        lines = [f"| Tokens a second | Devices | Shardweave | {self.peer} | Ratio |", "| --- " * 5 + "|"]
        for trial, runs in self.speeds.items():
            ours, theirs = (statistics.median(speeds) if speeds else 0 for speeds in runs)
            cells = [f"{speed:,.0f}" if speed else "no result" for speed in (ours, theirs)]
            ratio = f"{ours / theirs:.2f}" if ours and theirs else ""
            lines.append(f"| {trial} | {trial.case.ranks} | {' | '.join(cells)} | {ratio} |")
        return lines

    def write(self) -> None:
        failed = [outcome.name for outcome in self.outcomes if not outcome.passed]
        verdict = f"Failed: {'; '.join(failed)}" if failed else "Nothing failed"
        state = "The run took" if self.is_finished else "The run is unfinished after"
        lines = [f"# Shardweave on {self.device}", ""]
        lines += [f"{verdict}. {state} {time.monotonic() - self.start:.0f} s.", "", *self.table()]
        for outcome in self.outcomes:
            result = "passed" if outcome.passed else "FAILED"
            lines += ["", f"## {outcome.name}: {result} in {outcome.seconds:.0f} s"]
            lines += ["", "```", outcome.output.strip()[-20_000:], "```"]
        self.path.write_text("\n".join(lines) + "\n")


def run_timings(host: Host, report: Report, n_devices: int, args: argparse.Namespace) -> None:
    """The two sides take turns. PyTorch's attention has no packed form here, so it sits that trial out."""
    on_gpu = host.device == "cuda" and not args.rehearse
    has_peer = all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
    trials = make_trials(not on_gpu, "bf16" if host.device == "cuda" else "fp32")
    for trial in (each.on(n_ranks) for n_ranks in sorted({1, n_devices}) for each in trials):
        for _ in range(args.rounds):
            report.add_speed(trial, OURS, time_ours(host, trial))
            if has_peer and not trial.is_packed:
                report.add_speed(trial, THEIRS, time_pytorch(host, trial, on_gpu))


def run_tests(host: Host, gpus: list[str], args: argparse.Namespace) -> None:
    script = [sys.executable, "-B", BUNDLE / "tests" / "command" / "test_device.py"]
    together = {**host.env, **({"SW_TEST_DEVICES": str(len(gpus))} if len(gpus) > 1 else {})}
    jobs = [(name, [name], together) for name in (IN_A_REHEARSAL if args.rehearse else ON_ALL_DEVICES)]
    for number, gpu in enumerate([] if args.rehearse else gpus or [""]):
        alone = {**host.env, **({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})}
        jobs.insert(number, (f"Kernels and parity on device {number}", ON_EACH_DEVICE, alone))
    with ThreadPoolExecutor(max(2, len(os.sched_getaffinity(0)) // 3)) as pool:
        for name, cases, env in jobs:
            pool.submit(host.run, name, [*script, *cases], env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "opencl"])
    parser.add_argument("--limit", type=float, default=570, help="seconds for everything (default: 570)")
    parser.add_argument("--only", choices=["timings", "tests"])
    parser.add_argument("--rounds", type=int, default=1, help="turns that each side takes at each timing")
    parser.add_argument("--rehearse", action="store_true", help="try the bundle itself, with tiny models")
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    args = parser.parse_args()

    peer = "Compiled PyTorch" if args.device == "cuda" and not args.rehearse else "PyTorch on the CPU"
    report = Report(args.report, args.device, peer)
    host = Host(args.device, args.limit, report.add_outcome)
    gpus = find_gpus() if args.device == "cuda" and not args.rehearse else []
    topology = [LAUNCH, len(gpus) or 1, COMMAND, "topology", "--device", args.device]
    if host.run("Devices", topology, host.env, 0.2).passed:
        if args.only != "tests":
            run_timings(host, report, len(gpus) or 1, args)
        if args.only != "timings":
            run_tests(host, gpus, args)
    report.is_finished = True
    report.write()
    print("\n".join([*report.table(), f"Wrote {args.report}"]))
    sys.exit(0 if all(outcome.passed for outcome in report.outcomes) else 1)


if __name__ == "__main__":
    main()
