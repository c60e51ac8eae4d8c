"""What the tests of accelerators share."""

import importlib
import os
import subprocess
from collections.abc import Mapping
from typing import Any

from support import COMMAND, DATA, TESTS, CommandTest, Job, Metrics, Reference, run

PARITY = importlib.import_module("test_parity")  # so that mypy does not follow it: tests are not annotated
GPT2 = Reference("gpt2")
SHORT_RUN = (*GPT2.inputs, "--batch 5 --seq-len 23 --dropout 0.1 --precision fp32 --lr 0.01 --steps 3")
LEAN = {"SHARDWEAVE_RESHARD": "always", "SHARDWEAVE_RECOMPUTE": "always", "SHARDWEAVE_COLLECTIVE": "1"}

# Gives each rank its device from the list in $1.
ON_DEVICES = 'd=$(echo $1 | cut -d, -f$((${OMPI_COMM_WORLD_RANK:-0} + 1))); shift; exec "$@" --device $d'


def bits(steps: Metrics) -> list[tuple[float, float]]:
    return [(step["loss"], step["grad_norm"]) for step in steps]


class DeviceTest(CommandTest):
    """Every rank of every job is on `device`, unless `devices` lists them."""

    device = ""
    env: Mapping[str, str] = {}
    job: Mapping[str, Any] = {}  # more options for every job

    def attempt(self, *words: object, **given: Any) -> Job:
        options = {**given, **self.job}
        devices = options.pop("devices", None) or [self.device] * options.get("ranks", 1)
        options["ranks"] = len(devices)
        options["wrapper"] = [*options.get("wrapper", ()), "sh", "-c", ON_DEVICES, "sh", ",".join(devices)]
        options["env"] = {**self.env, "TMPDIR": str(self.scratch), **options.get("env", {})}
        job = run(*words, limit_s=300, **options)
        if job.returncode == 0 and "layout:" in job.stderr:
            self.assertIn(f" on {devices[0]} (", job.stderr)
        return job

    def succeed(self, *words: object, **options: Any) -> Job:
        self.latest = job = self.attempt(*words, **options)
        self.assertEqual(job.returncode, 0, f"\n{' '.join(job.args)}\n{job.stdout}{job.stderr}")
        return job

    def refused(self, job: Job, *words: str) -> None:
        """With one message."""
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertEqual(job.stderr.count("shardweave: "), 1, job.stderr)
        for word in words:
            self.assertIn(word, job.stderr)

    def check_parity(
        self, model: str, name: str, precision: str = "fp32", flags: str = "", **job: Any
    ) -> None:
        """With the tolerances of the CPU's test."""
        case = next(c for c in PARITY.CASES if (c.model, c.run, c.precision) == (model, name, precision))
        self.job = job
        PARITY.Parity.check(self, case, 1, flags)

    def check_program(self, program: str, cases: str = "", ranks: int = 1) -> None:
        """Runs a C test, or those of its cases that have `cases` in their names."""
        launcher = [str(TESTS / "launch"), str(ranks)] if ranks > 1 else ["timeout", "600"]
        env = {**os.environ, **self.env, "SHARDWEAVE_DEVICE": self.device, "SW_TEST_DATA": str(DATA)}
        job = subprocess.run(
            [*launcher, str(COMMAND.parent / "tests" / program), cases],
            env={**env, "TMPDIR": str(self.scratch), "SW_TEST_TIMEOUT": "600"},
            cwd=COMMAND.parent,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(job.returncode, 0, job.stdout + job.stderr)

    def check_same_bits(self, schedules: list[dict[str, str]], **job: Any) -> None:
        flags = (*SHORT_RUN, "--micro-batch 2")
        pinned = {"SHARDWEAVE_SHARES": "equal"}
        wanted = bits(self.train(*flags, env=pinned, **job))
        for env in schedules:
            with self.subTest(env):
                self.assertEqual(bits(self.train(*flags, env={**pinned, **LEAN, **env}, **job)), wanted)
