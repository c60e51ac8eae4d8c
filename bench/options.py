"""The flags that all the benchmarks take. Their defaults are the standard case."""

import argparse
import os
import re
import sys
from pathlib import Path

from jobs import BENCH, UNLIMITED, Case
from presets import PRESETS

EPILOG = """\
SHARDWEAVE_* variables reach the runs. Debian packages: time, and iproute2 for a link.
Comparing with PyTorch also takes libtcmalloc-minimal4 and an interpreter that has it:

    python3 -m venv build-torch && build-torch/bin/pip install torch transformers
    export TORCH_PYTHON=$PWD/build-torch/bin/python
"""
LINK_HELP = "what each rank can send, such as 500mbit or 2gbit; tcp is unlimited, and shm is shared memory"


def link(text: str) -> float | None:
    if text in ("shm", "tcp"):
        return None if text == "shm" else UNLIMITED
    match = re.fullmatch(r"(\d+\.?\d*)([mg])bit", text.lower())
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not {LINK_HELP}")
    return float(match[1]) * {"m": 1e6, "g": 1e9}[match[2]]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def faster_precision() -> str:
    return "bf16" if re.search(r"\b(avx512|amx)_bf16\b", Path("/proc/cpuinfo").read_text()) else "fp32"


class Help(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
    pass


def make_parser(description: str, steps: int = 2, rounds: int = 3) -> argparse.ArgumentParser:
    """A benchmark may redefine a flag, to take a list of values."""
    parser = argparse.ArgumentParser(
        description=description, epilog=EPILOG, formatter_class=Help, conflict_handler="resolve"
    )
    add = parser.add_argument
    add("--command", type=Path, default=BENCH.parent / "build" / "shardweave", help="the program to measure")
    add("--model", default="gpt2", help=f"{', '.join(PRESETS)}, or a folder with a config.json")
    add("--batch", type=positive, default=8, help="sequences in a step, over all ranks")
    add("--seq-len", type=positive, default=256, help="tokens in a sequence")
    add("--ranks", type=positive, default=2, help="processes")
    add("--workers", type=positive, default=1, help="threads that compute on each rank")
    add("--precision", choices=["fp32", "bf16"], default=faster_precision(), help="of matrix products")
    add(
        "--isa",
        choices=["auto", "avx2"],
        default="auto",
        help="avx2 keeps all from AVX-512; use it with fp32",
    )
    add("--steps", type=positive, default=steps, help="steps timed in each run, after its warm-up")
    add("--rounds", type=positive, default=rounds, help="times that each run is made")
    return parser


def add_peer_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--python", default=os.environ.get("TORCH_PYTHON", sys.executable), help="an interpreter with PyTorch"
    )
    add(
        "--peer", type=Path, default=BENCH / "fsdp2.py", help="a script with the flags and output of fsdp2.py"
    )


def case_of(args: argparse.Namespace, **changes: object) -> Case:
    values = {**vars(args), **changes}
    return Case(**{name: values[name] for name in Case.__dataclass_fields__ if name in values})
