"""Tests and times Shardweave on this host's accelerators, and writes one report."""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from jobs import Case, model_folder, write_random_tokens

BUNDLE = Path(__file__).resolve().parent.parent
COMMAND = BUNDLE / "build" / "shardweave"
LAUNCH = BUNDLE / "tests" / "launch"
ON_EACH_DEVICE = ["Kernels", "Parity.test_gpt2_on_one_rank", "Parity.test_llama_on_one_rank"]
ON_ALL_DEVICES = ["Parity", "Delays", "Bytes", "Memory", "Checkpoints", "Trace"]


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    seconds: float
    output: str


class Host:
    """Runs programs from the bundle, until a deadline."""

    def __init__(self, device: str, limit_s: float) -> None:
        self.device = device
        self.deadline = time.monotonic() + limit_s
        self.outcomes: list[Outcome] = []
        # NVIDIA's libraries are the toolkit's, or those that came with PyTorch.
        wheels = Path(sysconfig.get_path("purelib"), "nvidia").glob("*/lib")
        libraries = [BUNDLE / "lib", *os.environ.get("LD_LIBRARY_PATH", "").split(":"), *wheels]
        self.env = {
            **os.environ,
            "PATH": f"{BUNDLE / 'bin'}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": ":".join(
                str(folder) for folder in [*libraries, "/usr/local/cuda/lib64"] if folder
            ),
            "OPAL_PREFIX": str(BUNDLE),
            "OPAL_PKGDATADIR": str(BUNDLE / "share" / "openmpi"),
            "OMPI_MCA_mca_base_component_path": str(BUNDLE / "lib" / "openmpi"),
            "OMPI_MCA_plm": "isolated",
            "PMIX_MCA_mca_base_component_path": str(BUNDLE / "lib" / "pmix"),
            "PMIX_MCA_pcompress_base_silence_warning": "1",
            "HWLOC_COMPONENTS": "-opencl,-gl",
            "SW_TEST_DEVICE": device,
            "SW_TEST_TIMEOUT": str(int(limit_s)),
        }

    def run(self, name: str, words: Sequence[object], env: Mapping[str, str], share: float = 1) -> Outcome:
        """May take `share` of the time that is left."""
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                [str(word) for word in words], env=env, stdout=log, stderr=log, start_new_session=True
            )
            try:
                ending = "" if process.wait(max(0, self.deadline - start) * share) == 0 else "\n(failed)"
            except subprocess.TimeoutExpired:
                end_session(process.pid)
                process.wait()
                ending = "\n(out of time)"
            log.seek(0)
            outcome = Outcome(name, not ending, time.monotonic() - start, log.read() + ending)
        print(f"{'ok    ' if outcome.passed else 'FAILED'} {outcome.seconds:4.0f} s  {name}", flush=True)
        self.outcomes.append(outcome)
        return outcome


def end_session(leader: int) -> None:
    """Ranks have process groups of their own, but stay in their launcher's session."""
    for process in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):
            if os.getsid(process) == leader:
                os.kill(process, signal.SIGKILL)


def find_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return re.findall(r"UUID: (GPU-[\w-]+)", listing)


def run_tests(host: Host, gpus: list[str]) -> None:
    script = [sys.executable, "-B", BUNDLE / "tests" / "command" / "test_device.py"]
    together = {**host.env, **({"SW_TEST_DEVICES": str(len(gpus))} if len(gpus) > 1 else {})}
    jobs = [(name, [name], together) for name in ON_ALL_DEVICES]
    for number, gpu in enumerate(gpus or [""]):
        alone = {**host.env, **({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})}
        jobs.insert(number, (f"Kernels and parity on device {number}", ON_EACH_DEVICE, alone))
    with ThreadPoolExecutor(max(2, len(os.sched_getaffinity(0)) // 3)) as pool:
        for name, cases, env in jobs:
            pool.submit(host.run, name, [*script, *cases], env, share=0.6)


def time_ours(host: Host, case: Case) -> float | None:
    with model_folder(case) as folder:
        write_random_tokens(folder / "tokens.bin", case)
        words = [LAUNCH, case.ranks, COMMAND, "train", "--model", folder, "--data", folder / "tokens.bin"]
        words += [
            *case.flags(),
            "--device",
            host.device,
            "--steps",
            2 + case.steps,
            "--metrics",
            folder / "log",
        ]
        if not host.run(f"Shardweave on {case.ranks}", words, host.env, share=0.3).passed:
            return None
        steps = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    whole = all(step["tokens"] == case.tokens and not step.get("skipped") for step in steps)
    return case.tokens / statistics.median(step["step_s"] for step in steps[2:]) if whole else None


def time_pytorch(host: Host, case: Case) -> float | None:
    """Compiled on a GPU. It has no OpenCL, so beside that it runs on the CPU."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", case.ranks] if case.ranks > 1 else []
    words = [sys.executable, *launcher, BUNDLE / "bench" / "fsdp2.py", "--model", case.model]
    words += ["--mode", "fsdp2" if launcher else "single", "--no-reshard", "--precision", case.precision]
    words += ["--batch", case.batch // case.ranks, "--seq", case.seq_len, "--steps", case.steps]
    words += ["--device", "cuda", "--compile"] if host.device == "cuda" else []
    outcome = host.run(f"PyTorch on {case.ranks}", words, os.environ, share=0.7 if case.ranks == 1 else 1)
    found = re.search(r'"tokens_per_s": ([\d.e+]+)', outcome.output)
    return float(found[1]) if outcome.passed and found else None


def compare(host: Host, n_ranks: int) -> str:
    model, batch, seq_len, precision, steps = (
        ("gpt2", 16, 1024, "bf16", 20) if host.device == "cuda" else ("gpt2-mini", 2, 64, "fp32", 3)
    )
    case = Case(COMMAND, model, batch * n_ranks, seq_len, n_ranks, 1, precision, steps)
    ours, theirs = time_ours(host, case), time_pytorch(host, case)
    cells = [f"{speed:,.0f}" if speed else "no result" for speed in (ours, theirs)]
    ratio = f"{ours / theirs:.2f}" if ours and theirs else ""
    what = f"{model}, {precision}, {case.batch} x {seq_len} tokens"
    return f"| {what} | {n_ranks} | {' | '.join(cells)} | {ratio} |"


def write_report(path: Path, host: Host, rows: list[str], seconds: float) -> None:
    failed = [outcome.name for outcome in host.outcomes if not outcome.passed]
    peer = "compiled PyTorch" if host.device == "cuda" else "PyTorch on the CPU"
    lines = [f"# Shardweave on {host.device}", ""]
    lines += [
        f"{'Failed: ' + ', '.join(failed) if failed else 'Everything passed'}. It took {seconds:.0f} s.",
        "",
    ]
    lines += [f"| Tokens a second | Devices | Shardweave | {peer} | Ratio |", "| --- " * 5 + "|", *rows]
    for outcome in host.outcomes:
        lines += [
            "",
            f"## {outcome.name}: {'passed' if outcome.passed else 'FAILED'} in {outcome.seconds:.0f} s",
        ]
        lines += ["", "```", outcome.output.strip()[-20_000:], "```"]
    path.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "opencl"])
    parser.add_argument("--limit", type=float, default=570, help="seconds for everything (default: 570)")
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    args = parser.parse_args()

    start = time.monotonic()
    host = Host(args.device, args.limit)
    gpus = find_gpus() if args.device == "cuda" else []
    rows = []
    if host.run(
        "Devices", [LAUNCH, len(gpus) or 1, COMMAND, "topology", "--device", args.device], host.env, 0.2
    ).passed:
        run_tests(host, gpus)
        rows = [compare(host, n_ranks) for n_ranks in sorted({1, len(gpus) or 1})]
    write_report(args.report, host, rows, time.monotonic() - start)
    print(f"Wrote {args.report}")
    sys.exit(0 if all(outcome.passed for outcome in host.outcomes) else 1)


if __name__ == "__main__":
    main()
