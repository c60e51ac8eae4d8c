"""What the tests of `shardweave launch` share: a job that runs in the background, and ways to watch it."""

import os
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

from support import COMMAND, Job
from test_resume import GPT2, SGD, ResumeTest

STOPPED = 75
FLAGS = [*map(str, GPT2.inputs), *SGD.split(), "--lr", "0.02", "--batch", "5", "--seq-len", "37"]
FLAGS += ["--dropout", "0.1", "--schedule", "constant", "--workers", "1"]
ENDLESS = ["--steps", "1000000"]


def variables_of(pid):
    try:
        entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


class LaunchTest(ResumeTest):
    """Every process of a case's job has a mark in its environment, by which it is found."""

    def setUp(self):
        super().setUp()
        self.out, self.log, self.mark = self.scratch / "cut", self.scratch / "log", uuid.uuid4().hex
        self.temporary = self.scratch / "tmp"
        self.temporary.mkdir()
        self.addCleanup(self.kill_what_is_left)

    def start_launch(self, *words, env=None, stdin=subprocess.DEVNULL):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SHARDWEAVE_")}
        quick = {"OMPI_MCA_pml": "ob1", "SHARDWEAVE_DELAY": "norm=5ms", "STARPU_TEST_MARK": self.mark}
        quick["TMPDIR"] = str(self.temporary)
        with self.log.open("w") as log:
            self.job = subprocess.Popen(
                [COMMAND, "launch", *map(str, words)],
                env={**inherited, **quick, **(env or {})},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                errors="surrogateescape",
                start_new_session=True,
            )

    def begin(self, *launch_flags, flags=ENDLESS, env=None):
        """Starts to train, and returns after three steps more."""
        n_before = len(self.lines())
        self.start_launch(*launch_flags, "--", "train", *FLAGS, *flags, *self.into("cut"), env=env)
        self.wait_for(lambda: len(self.lines()) >= n_before + 3)

    def said(self):
        return self.log.read_text(errors="replace")

    def lines(self):
        """The whole lines of the metrics."""
        with suppress(FileNotFoundError):
            return (self.out / "metrics.jsonl").read_text().split("\n")[:-1]
        return []

    def wait_for(self, condition, limit_s=90):
        deadline = time.monotonic() + limit_s
        while not condition():
            self.assertTrue(self.job.poll() is None or condition(), self.said())
            self.assertLess(time.monotonic(), deadline, self.said())
            time.sleep(0.01)

    def wait_for_steps_after(self, words, times=1):
        """Until the log has these words so many times, and the job has made a step since."""

        def has_stepped():
            parts = self.said().split(words)
            return len(parts) > times and "\nstep " in parts[times] and "  loss " in parts[times]

        self.wait_for(has_stepped)

    def processes(self):
        pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
        return [pid for pid in pids if variables_of(pid).get("STARPU_TEST_MARK") == self.mark]

    def rank(self, number):
        """The process of one of train's ranks, or None."""
        for pid in self.processes():
            known = variables_of(pid)
            if "SW_LAUNCH" in known and known.get("PMIX_RANK", known.get("PMI_RANK")) == str(number):
                return pid
        return None

    def kill_what_is_left(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, 9)

    def assert_ends(self, status, input_text=None):
        """Also that it leaves no process and no temporary file."""
        output, _ = self.job.communicate(input_text, timeout=90)
        self.assertEqual(self.job.returncode, status, self.said())
        deadline = time.monotonic() + 10
        while self.processes():
            self.assertLess(time.monotonic(), deadline, "a process is left")
            time.sleep(0.02)
        self.assertEqual(list(self.temporary.iterdir()), [])
        return Job(self.job.args, status, output, self.said())

    def launch(self, *words, status=0, env=None):
        self.start_launch(*words, env=env)
        return self.assert_ends(status)
