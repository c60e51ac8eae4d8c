"""Runs programs from an unpacked bundle, with its libraries."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent.parent
COMMAND = BUNDLE / "build" / "shardweave"
LAUNCH = BUNDLE / "tests" / "launch"


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    seconds: float
    output: str


class Host:
    """Runs programs until a deadline, and tells `on_outcome` of each."""

    def __init__(self, device: str, limit_s: float, on_outcome: Callable[[Outcome], None]) -> None:
        self.device = device
        self.deadline = time.monotonic() + limit_s
        self.on_outcome = on_outcome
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
        self.on_outcome(outcome)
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
