"""Runs one job, ours or PyTorch's, and measures it."""

import array
import json
import os
import random
import shlex
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes.util import find_library
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from presets import config_of

BENCH = Path(__file__).resolve().parent
TEST_HOSTS = BENCH.parent / "tests" / "hosts"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--stdin", "none"]
LAST_CORE = max(os.sched_getaffinity(0))
UNLIMITED = float("inf")  # as a link: TCP, at the loopback's own speed
WITHOUT_AVX512 = {
    "SHARDWEAVE_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Case:
    """What is trained, and where. The step is AdamW with clipping."""

    command: Path
    model: str
    batch: int
    seq_len: int
    ranks: int
    workers: int
    precision: str
    steps: int  # that are timed
    link: float | None = None  # the bits a second that each rank can send; None is shared memory
    isa: str = "auto"
    data_batches: int = 4  # a longer run goes through them again
    hosts: int = 0  # test hosts with equal runs of the ranks; `link` is then what each host can send
    host_ranks: tuple[int, ...] = ()  # the ranks of each of those, if they are not equal
    symmetric: bool = False  # whether `link` also limits what those receive
    dropout: float = 0
    busy_loops: int = 0  # that share the last core with the job

    def __str__(self) -> str:
        shape = f"{self.model}, {self.batch} x {self.seq_len} tokens, {self.precision}"
        shape += ", AVX2" if self.isa == "avx2" else ""
        link = describe_link(self.link, "host" if self.hosts else "rank")
        place = f" on {self.hosts} hosts" if self.hosts else ""
        busy = f", {self.busy_loops} busy loops on one core" if self.busy_loops else ""
        return f"{shape}, ranks x workers {self.ranks} x {self.workers}{place}, {link}{busy}"

    @property
    def tokens(self) -> int:
        return self.batch * self.seq_len

    @property
    def ranks_by_host(self) -> tuple[int, ...]:
        return self.host_ranks or tuple(self.ranks // self.hosts for _ in range(self.hosts))

    def environment(self) -> dict[str, str]:
        return WITHOUT_AVX512 if self.isa == "avx2" else {}

    def flags(self) -> list[object]:
        shape = ["--batch", self.batch, "--seq-len", self.seq_len, "--precision", self.precision]
        shape += ["--workers", self.workers, "--dropout", self.dropout]
        return [*shape, "--optimizer", "adamw", "--clip-norm", 1]


@dataclass(frozen=True)
class Usage:
    """Of a whole job, as seen from outside it."""

    output: str
    wall_s: float
    peaks_mib: list[float]  # each rank's resident memory, from its start to its exit
    wire_bytes: int  # 0 without a link
    host_bytes: list[int] = field(default_factory=list)  # what each test host sent


@dataclass(frozen=True)
class Result:
    step_s: float
    peak_mib: float  # of the fullest rank
    usage: Usage
    start_up_s: float = 0  # from the launch to the end of the first step, less a steady step


class JobFailed(SystemExit):
    """Ends the benchmark with the job's own words, unless it is caught."""


def describe_link(link: float | None, sender: str = "rank") -> str:
    if link is None:
        return "shared memory"
    return "unlimited TCP" if link == UNLIMITED else f"{link / 1e6:.0f} Mbit/s a {sender}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shardweave-bench-") as name:
        yield Path(name)


@contextmanager
def model_folder(case: Case) -> Iterator[Path]:
    """A scratch folder with the model's config, and no weights."""
    with scratch_folder() as folder:
        (folder / "config.json").write_text(json.dumps(config_of(case.model)))
        yield folder


@contextmanager
def busy_loops(n_loops: int, core: int = LAST_CORE) -> Iterator[None]:
    """Keeps so many processes spinning on one core, by default the last."""
    words = ["taskset", "--cpu-list", str(core), "sh", "-c", "while :; do :; done"]
    loops = [subprocess.Popen(words) for _ in range(n_loops)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def launch(
    words: Sequence[object],
    env: Mapping[str, str],
    ranks: int = 0,
    link: float | None = None,
    hosts: Sequence[int] = (),
    symmetric: bool = False,
) -> Usage:
    """Runs a program under mpirun, or alone if `ranks` is 0. `env` adds to the caller's environment, and
    `hosts` has the number of ranks on each test host."""
    with scratch_folder() as folder:
        peaks, count = folder / "peaks", folder / "count"
        job = ["time", "--quiet", "--append", "--output", peaks, "--format", "%M", *words]
        if hosts:
            names = ",".join(f"host{host}:{size}" for host, size in enumerate(hosts))
            rate = "none" if link in (None, UNLIMITED) else f"{link:.0f}bit"
            job = [*MPIRUN, "--host", names, "-np", ranks, *job]
            job = [
                TEST_HOSTS,
                "--count",
                count,
                *(["--symmetric"] if symmetric else []),
                len(hosts),
                rate,
                *job,
            ]
        elif ranks:
            job = [*MPIRUN, "-np", ranks, *job]
        if link is not None and not hosts:
            rate = "none" if link == UNLIMITED else f"{ranks * link:.0f}bit"
            job = [BENCH / "limit-link", "--count", count, rate, *job]
        arguments = [str(word) for word in job]
        start = time.perf_counter()
        try:
            done = subprocess.run(
                arguments, env={**os.environ, **env}, capture_output=True, text=True, check=True
            )
        except FileNotFoundError as error:
            raise SystemExit(f"{error.filename} is missing; --help names the packages to install") from None
        except subprocess.CalledProcessError as error:
            raise JobFailed(f"{shlex.join(arguments)}\n{error.stderr}ended with {error.returncode}") from None
        wall_s = time.perf_counter() - start
        peaks_mib = [int(kib) / 1024 for kib in peaks.read_text().split()]
        sent = [int(number) for number in count.read_text().split()] if count.exists() else []
        return Usage(done.stdout, wall_s, peaks_mib, sum(sent), sent if hosts else [])


def write_random_tokens(path: Path, case: Case) -> None:
    count = case.data_batches * case.tokens + 1
    ids = random.Random(0).choices(range(config_of(case.model)["vocab_size"]), k=count)
    header = struct.pack("<3i", 20240801, 7, len(ids)).ljust(1024, b"\0")
    path.write_bytes(header + array.array("I", ids).tobytes())


def run_ours(
    case: Case, env: Mapping[str, str] | None = None, weights: Path | None = None, out: Path | None = None
) -> Result:
    """Trains for one step and then `case.steps`, from random weights or from the folder `weights`."""
    with model_folder(case) as folder:
        data, metrics = folder / "tokens.bin", folder / "metrics.jsonl"
        write_random_tokens(data, case)
        words = [case.command, "train", "--json", "--model", weights or folder, "--data", data, *case.flags()]
        words += [
            "--lr",
            1e-4,
            "--steps",
            1 + case.steps,
            "--metrics",
            metrics,
            *(["--out", out] if out else []),
        ]
        launched = time.time()
        with busy_loops(case.busy_loops):
            usage = launch(
                words,
                {**case.environment(), **(env or {})},
                case.ranks,
                case.link,
                case.ranks_by_host,
                case.symmetric,
            )
        until_last_step_s = metrics.stat().st_mtime - launched
        steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    if any(step.get("skipped") or step["tokens"] != case.tokens for step in steps):
        raise SystemExit(f"{case}: a step was skipped or short, so its time would mislead: {steps}")
    step_s = statistics.median(step["step_s"] for step in steps[1:] or steps)
    start_up_s = until_last_step_s - sum(step["step_s"] for step in steps[1:]) - step_s
    return Result(step_s, max(usage.peaks_mib), usage, start_up_s)


def run_plan(case: Case, *flags: object, env: Mapping[str, str] | None = None) -> tuple[Any, Usage]:
    """What `shardweave plan` predicts for the case, and what predicting it cost."""
    link = ["--link", f"{case.link / 1e6:g}mbit"] if case.link and case.link != UNLIMITED else []
    link += ["--hosts", str(case.hosts)] if case.hosts else []
    cluster = [] if "--cluster" in flags else ["--ranks", case.ranks, *link]
    with model_folder(case) as folder:
        words = [case.command, "plan", "--json", "--model", folder, *case.flags()]
        usage = launch([*words, *cluster, *flags], {**case.environment(), **(env or {})})
    return json.loads(usage.output), usage


def run_peer(case: Case, command: Sequence[object]) -> Result:
    """Runs fsdp2.py, or a script with its flags and its output."""
    if case.batch % case.ranks:
        raise SystemExit(f"PyTorch needs a --batch that the {case.ranks} ranks divide, not {case.batch}")
    tcmalloc = find_library("tcmalloc_minimal")
    if not tcmalloc:
        raise SystemExit("PyTorch is not at its best without tcmalloc; install libtcmalloc-minimal4")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(case.ranks)}
    env |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": str(case.workers), **case.environment()}
    as_rank = ["sh", "-c", 'RANK=$OMPI_COMM_WORLD_RANK LD_PRELOAD=$0 exec "$@"', tcmalloc]
    with model_folder(case) as folder, busy_loops(case.busy_loops):
        words = [*as_rank, *command, "--model", folder, "--precision", case.precision]
        words += ["--batch", case.batch // case.ranks, "--seq", case.seq_len, "--steps", case.steps]
        usage = launch([*words, "--threads", case.workers], env, case.ranks, case.link)
    # Its own figure for memory is the fairer: PyTorch pages in a further 100 MiB of libraries as it exits.
    report = json.loads(usage.output.splitlines()[-1])
    return Result(report["step_s"], report["peak_rss_mib"], usage)
