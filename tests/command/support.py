"""What the tests of the command share. They use it as a user would, and need only Python's standard library.

`make check` says where the command is. By hand it is the one in build/:

    python3 tests/command/test_eval.py [-k WORD]
"""

import array
import json
import math
import os
import shutil
import struct
import subprocess
import tempfile
import unittest
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

TESTS = Path(__file__).resolve().parent.parent
DATA = TESTS / "data"
COMMAND = Path(os.environ.get("SW_TEST_COMMAND", TESTS.parent / "build" / "shardweave"))
MPIEXEC = os.environ.get("SW_TEST_MPIEXEC", "mpirun")
IS_MPICH = MPIEXEC.endswith(("hydra", "mpich"))

Job = subprocess.CompletedProcess[str]
Metrics = list[dict[str, Any]]
Weights = dict[str, Sequence[float]]


def start(
    *words: object,
    ranks: int = 1,
    env: Mapping[str, str] | None = None,
    limit_s: int = 120,
    wrapper: Sequence[str] = (),
    around: Sequence[str] = (),
    command: Path = COMMAND,
) -> subprocess.Popen[str]:
    """Starts the command, one rank without a launcher. A string with spaces is several words; a Path is one.

    Each rank runs it through `wrapper`, and the whole job runs through `around`.
    """
    arguments = [part for word in words for part in (word.split() if isinstance(word, str) else [str(word)])]
    launcher = [str(TESTS / "launch"), str(ranks)] if ranks > 1 else ["timeout", str(limit_s)]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SHARDWEAVE_", "STARPU_SCHED"))}
    if "SHARDWEAVE_ISA" in os.environ:  # so that the whole suite can run on narrower kernels
        inherited["SHARDWEAVE_ISA"] = os.environ["SHARDWEAVE_ISA"]
    return subprocess.Popen(
        [*around, *launcher, *wrapper, str(command), *arguments],
        env={**inherited, "SW_TEST_TIMEOUT": str(limit_s), "HF_HUB_OFFLINE": "1", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )


def finish(process: subprocess.Popen[str]) -> Job:
    output = process.communicate()
    return Job(process.args, process.returncode, *output)


def run(*words: object, **options: Any) -> Job:
    return finish(start(*words, **options))


def parse_json(text: str) -> Any:
    """Strictly: Python alone would take NaN and Infinity."""

    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not JSON: {text}")

    return json.loads(text, parse_constant=refuse)


def token_file(tokens: Sequence[int], wide: bool = False) -> bytes:
    magic, version, code = (20240801, 7, "I") if wide else (20240520, 1, "H")
    header = struct.pack("<3i", magic, version, len(tokens)).ljust(1024, b"\0")
    return header + array.array(code, tokens).tobytes()


def read_tokens(path: Path) -> list[int]:
    return array.array("H", path.read_bytes()[1024:]).tolist()


def read_safetensors(path: Path) -> tuple[dict[str, Any], bytes]:
    """The header, by tensor name, and the data."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    header.pop("__metadata__", None)
    return header, content[end:]


def read_weights(path: Path) -> Weights:
    """The fp32 tensors of a file, or of all the files of a model's folder."""
    weights: Weights = {}
    for file in sorted(path.glob("*.safetensors")) if path.is_dir() else [path]:
        header, data = read_safetensors(file)
        for name, entry in header.items():
            if entry["dtype"] != "F32":
                raise ValueError(f"{file}: {name} is {entry['dtype']}, not F32")
            weights[name.removeprefix("transformer.")] = array.array("f", data[slice(*entry["data_offsets"])])
    return weights


def distance(a: Weights, b: Weights, names: Iterable[str]) -> float:
    """Between the named tensors, taken as one vector."""
    return math.hypot(*(math.dist(a[name], b[name]) for name in names))


class Reference:
    """A folder of tests/data: a model, its data, and what PyTorch made of them."""

    def __init__(self, name: str) -> None:
        self.folder = DATA / name
        self.model = self.folder / "model"
        self.tokens = self.folder / "tokens.bin"
        self.expected = json.loads((self.folder / "expected.json").read_text())
        self.seq_len = self.expected["seq_len"]
        self.inputs = ("--model", self.model, "--data", self.tokens)


class CommandTest(unittest.TestCase):
    """Each case has a scratch folder."""

    def setUp(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="shardweave-test-"))
        self.addCleanup(shutil.rmtree, self.scratch)

    def shortDescription(self) -> None:
        """Keeps each case to one line of the log."""

    def write(self, name: str, content: bytes) -> Path:
        path = self.scratch / name
        path.write_bytes(content)
        return path

    def copy_model(self, model: Path, weights: bool = True, **changes: object) -> Path:
        """A copy to spoil, with changes to its config."""
        copy = Path(tempfile.mkdtemp(prefix="model-", dir=self.scratch))
        if weights:
            shutil.copyfile(model / "model.safetensors", copy / "model.safetensors")
        config = json.loads((model / "config.json").read_text())
        (copy / "config.json").write_text(json.dumps({**config, **changes}))
        return copy

    def copy_adapter(self, name: str, base: object, **changes: object) -> Path:
        """A copy of one of PEFT's adapters in tests/data, on this base model, with changes to its config."""
        copy = Path(tempfile.mkdtemp(prefix="adapter-", dir=self.scratch))
        shutil.copytree(DATA / "adapters" / name, copy, dirs_exist_ok=True)
        path = copy / "adapter_config.json"
        config = {**json.loads(path.read_text()), "base_model_name_or_path": str(base), **changes}
        path.write_text(json.dumps(config))
        return copy

    def succeed(self, *words: object, **options: Any) -> Job:
        job = run(*words, **options)
        self.assertEqual(job.returncode, 0, f"\n{' '.join(job.args)}\n{job.stdout}{job.stderr}")
        return job

    def train(self, *words: object, **options: Any) -> Metrics:
        path = self.scratch / "metrics.jsonl"
        path.unlink(missing_ok=True)
        self.succeed("train --metrics", path, *words, **options)
        return [parse_json(line) for line in path.read_text().splitlines()]

    def evaluate(self, *words: object, **options: Any) -> Any:
        return parse_json(self.succeed("eval --json", *words, **options).stdout)

    def assert_close(self, got: float, wanted: float, relative: float, what: str = "") -> None:
        if not abs(got - wanted) <= relative * abs(wanted):
            self.fail(f"{what}: {got} is not within {relative} (relative) of {wanted}")

    def assert_same_steps(self, got: Metrics, wanted: Metrics, **tolerances: float) -> None:
        """Compares the fields named, each within its relative tolerance, and the tokens exactly."""
        self.assertEqual([step["tokens"] for step in got], [step["tokens"] for step in wanted])
        for number, (ours, theirs) in enumerate(zip(got, wanted, strict=True), 1):
            for field, relative in tolerances.items():
                self.assert_close(ours[field], theirs[field], relative, f"{field} of step {number}")


def main() -> None:
    unittest.main(verbosity=2)
