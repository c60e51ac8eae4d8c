"""What the tests of `shardweave launch` share: a job that runs in the background, and ways to watch it."""

import os
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from support import COMMAND, CommandTest, Job, Reference

STOPPED = 75
RUN = "--precision fp32 --optimizer sgd:momentum=0.9 --lr 0.02 --schedule constant --dropout 0.1 --workers 1"
FLAGS = [*map(str, Reference("gpt2").inputs), *RUN.split(), "--batch", "5", "--seq-len", "37"]
ENDLESS = ["--steps", "1000000"]

Variables = Mapping[str, str] | None


def variables_of(pid: int) -> dict[str, str]:
    try:
        entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


class LaunchTest(CommandTest):
    """Every process of a case's job has a mark in its environment, by which it is found."""

    def setUp(self) -> None:
        super().setUp()
        self.out, self.log, self.mark = self.scratch / "cut", self.scratch / "log", uuid.uuid4().hex
        self.temporary = self.scratch / "tmp"
        self.temporary.mkdir()
        self.addCleanup(self.kill_what_is_left)

    def into(self, name: str) -> tuple[object, ...]:
        out = self.scratch / name
        return "--out", out, "--metrics", out / "metrics.jsonl"

    def start_launch(
        self,
        *words: object,
        env: Variables = None,
        stdin: int = subprocess.DEVNULL,
        around: Sequence[str] = (),
    ) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SHARDWEAVE_")}
        quick = {"OMPI_MCA_pml": "ob1", "SHARDWEAVE_DELAY": "norm=5ms", "STARPU_TEST_MARK": self.mark}
        quick["TMPDIR"] = str(self.temporary)
        with self.log.open("w") as log:
            self.job = subprocess.Popen(
                [*around, COMMAND, "launch", *map(str, words)],
                env={**inherited, **quick, **(env or {})},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                errors="surrogateescape",
                start_new_session=True,
            )

    def begin(self, *launch_flags: object, flags: Sequence[object] = ENDLESS, env: Variables = None) -> None:
        """Starts to train, and returns after three steps more."""
        n_before = len(self.lines())
        self.start_launch(*launch_flags, "--", "train", *FLAGS, *flags, *self.into("cut"), env=env)
        self.wait_for(lambda: len(self.lines()) >= n_before + 3)

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def lines(self) -> list[str]:
        """The whole lines of the metrics."""
        with suppress(FileNotFoundError):
            return (self.out / "metrics.jsonl").read_text().split("\n")[:-1]
        return []

    def wait_for(self, condition: Callable[[], object], limit_s: float = 90) -> None:
        deadline = time.monotonic() + limit_s
        while not condition():
            self.assertTrue(self.job.poll() is None or condition(), self.said())
            self.assertLess(time.monotonic(), deadline, self.said())
            time.sleep(0.01)

    def wait_for_steps_after(self, words: str, times: int = 1) -> None:
        """Until the log has these words so many times, and the job has made a step since."""

        def has_stepped() -> bool:
            parts = self.said().split(words)
            return len(parts) > times and "\nstep " in parts[times] and "  loss " in parts[times]

        self.wait_for(has_stepped)

    def processes(self) -> list[int]:
        pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
        return [pid for pid in pids if variables_of(pid).get("STARPU_TEST_MARK") == self.mark]

    def rank(self, number: int) -> int | None:
        """The process of one of train's ranks, or None."""
        for pid in self.processes():
            known = variables_of(pid)
            if "SW_LAUNCH" in known and known.get("PMIX_RANK", known.get("PMI_RANK")) == str(number):
                return pid
        return None

    def kill_what_is_left(self) -> None:
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, 9)

    def assert_ends(self, status: int, input_text: str | None = None) -> Job:
        """Also that it leaves no process and no temporary file."""
        output, _ = self.job.communicate(input_text, timeout=90)
        self.assertEqual(self.job.returncode, status, self.said())
        deadline = time.monotonic() + 10
        while self.processes():
            self.assertLess(time.monotonic(), deadline, "a process is left")
            time.sleep(0.02)
        self.assertEqual(list(self.temporary.iterdir()), [])
        return Job(self.job.args, status, output, self.said())

    def launch(self, *words: object, status: int = 0, env: Variables = None) -> Job:
        self.start_launch(*words, env=env)
        return self.assert_ends(status)
