"""Jobs that are asked to stop, killed, or let down by a rank or a link."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from support import COMMAND, IS_MPICH, TESTS, finish, main, run, start
from test_hosts import HOSTS, on_hosts
from test_resume import GPT2, RUN, SGD, ResumeTest, bits_of, metrics_of

ENDLESS = (*GPT2.inputs, RUN, SGD, "--schedule constant --steps 1000000")
TIMEOUT_S, STOPPED = 3, 75
SECOND_NETWORK = """ip link add fast type veth peer name fast netns host1
    for n in 0 1; do
        ip -n host$n address add 10.214.0.$((n + 1))/24 dev fast && ip -n host$n link set fast up
    done
    for n in 0 1; do
        until ip -n host$n link show fast | grep -q "state UP"; do sleep 0.05; done
    done
    exec "$@"
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class InterruptionTest(ResumeTest):
    def setUp(self):
        super().setUp()
        self.out = self.scratch / "cut"

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertIsNone(self.job.poll(), self.job.poll() is not None and self.job.communicate())
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.005)

    def begin(self, *flags, ranks=3, env=None, wrapper=(), **options):
        """Returns after three steps more. Each rank has then said who it and its launcher are."""
        metrics = self.out / "metrics.jsonl"

        def n_lines():
            return metrics.read_text().count("\n") if metrics.exists() else 0

        n_before = n_lines()
        sign = [
            "sh",
            "-c",
            'echo $$ $PPID >"$0/rank-${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}"; exec "$@"',
            str(self.scratch),
        ]
        env = {"SHARDWEAVE_DELAY": "norm=5ms", **(env or {})}
        self.job = start(
            "train",
            *ENDLESS,
            *flags,
            *self.into("cut"),
            ranks=ranks,
            env=env,
            wrapper=[*wrapper, *sign],
            limit_s=90,
            **options,
        )
        self.addCleanup(self.job.terminate)
        self.wait_for(lambda: n_lines() >= n_before + 3)
        signed = [
            list(map(int, (self.scratch / f"rank-{rank}").read_text().split())) for rank in range(ranks)
        ]
        self.pids, self.parents = zip(*signed, strict=True)

    def launcher(self):
        """MPICH's has a daemon between itself and the ranks, on its own host too."""
        above = Path(f"/proc/{self.parents[0]}/stat").read_text().rpartition(")")[2].split()[1]
        return int(above) if IS_MPICH else self.parents[0]

    def assert_ranks_end(self, deadline):
        while any(map(is_alive, self.pids)):
            self.assertLess(time.monotonic(), deadline, "a rank is left")
            time.sleep(0.05)

    def assert_fails_in_time(self, cause, limit_s=TIMEOUT_S + 10):
        began = time.monotonic()
        job = finish(self.job)
        self.assert_ranks_end(began + limit_s)
        print(f"{time.monotonic() - began:.1f} s", end=" ", file=sys.stderr)
        self.assertLess(time.monotonic() - began, limit_s, job.stderr)
        self.assertNotIn(job.returncode, (0, STOPPED), job.stderr)
        self.assertRegex(job.stderr, cause)
        return job


class Requests(InterruptionTest):
    def assert_stopped(self):
        job = finish(self.job)
        self.assertEqual(job.returncode, STOPPED, job.stderr)
        self.assertIn("run the command again with --resume", job.stderr)
        self.assertNotIn("will not pass SIGUSR1 on", job.stderr)
        steps = [step["step"] for step in metrics_of(self.out)]
        self.assertEqual(steps, list(range(1, len(steps) + 1)))
        self.succeed("inspect --checkpoint", self.out / f"checkpoints/step-{len(steps)}")
        self.assertEqual(
            {path.name for path in self.out.iterdir()}, {"checkpoints", "metrics.jsonl", "report.html"}
        )
        return len(steps)

    def test_each_way_to_ask_saves_the_last_step(self):
        ways = [
            lambda: os.kill(self.launcher(), signal.SIGUSR1),
            lambda: os.kill(self.pids[2], signal.SIGUSR1),
            (self.out / "STOP").touch,
            lambda: os.kill(self.pids[1], signal.SIGTERM),
            lambda: os.kill(self.pids[0], signal.SIGINT),
        ]
        for ask in ways:
            self.begin("--resume")
            ask()
            n_steps = self.assert_stopped()
        length = ("--steps", n_steps + 2)
        self.resume(*ENDLESS, *length, ranks=3)
        self.assertTrue(
            bits_of(self.out) == bits_of(self.whole_run(*ENDLESS, *length, "--keep-checkpoints 1", ranks=3))
        )

    def test_a_launcher_that_would_swallow_the_signal_is_noted(self):
        self.begin("--resume", ranks=2, env={"HWLOC_COMPONENTS": "-gl"})
        has_pocl = "libpocl" in Path(f"/proc/{self.parents[0]}/maps").read_text()
        (self.out / "STOP").touch()
        self.assertEqual("will not pass SIGUSR1 on" in finish(self.job).stderr, has_pocl)

    def test_a_second_interrupt_stops_at_once(self):
        self.begin("--no-autosave", ranks=1, env={"SHARDWEAVE_DELAY": "norm=600ms"})
        os.kill(self.pids[0], signal.SIGINT)
        while "Ctrl-C again" not in self.job.stderr.readline():
            self.assertIsNone(self.job.poll())
        os.kill(self.pids[0], signal.SIGINT)  # as `timeout` does, whose second is the same request
        self.assertIn("Ctrl-C again", self.job.stderr.readline() + self.job.stderr.readline())
        time.sleep(0.25)
        os.kill(self.pids[0], signal.SIGINT)
        self.assertIn(finish(self.job).returncode, (-signal.SIGINT, 128 + signal.SIGINT))
        self.assertFalse((self.out / "checkpoints").exists())

    def test_one_job_has_the_folder_until_it_dies(self):
        self.begin("--save-every 2", ranks=1)
        second = run("train --resume", *ENDLESS, *self.into("cut"), ranks=2)
        self.assertEqual(second.returncode, 1)
        self.assertIn(f"in use by another job (process {self.pids[0]} on", second.stderr)
        os.kill(self.pids[0], signal.SIGKILL)
        finish(self.job)
        self.assertTrue((self.out / ".lock").exists())
        self.resume(*ENDLESS, "--steps", (self.out / "metrics.jsonl").read_text().count("\n") + 2)


class Kills(InterruptionTest):
    def test_seeded_kills_lose_nothing(self):
        script = [sys.executable, "-B", TESTS.parent / "bench/kills.py", "--command", COMMAND, "--kills", "6"]
        done = subprocess.run(script, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


class Failures(InterruptionTest):
    IMPATIENT = {"SHARDWEAVE_TIMEOUT": str(TIMEOUT_S)}  # noqa: RUF012

    def test_a_stopped_rank(self):
        for rank, setting in ((2, "SHARDWEAVE_TIMEOUT"), (0, "SHARDWEAVE_PEER_TIMEOUT")):
            self.begin("--resume --save-every 2", env={setting: str(TIMEOUT_S)})
            os.kill(self.pids[rank], signal.SIGSTOP)
            self.assert_fails_in_time(rf"waits for .*, but rank {rank} on \S+ has not answered .*\({setting}")

    def test_a_killed_rank(self):
        self.begin("--save-every 2", env={**self.IMPATIENT, "SW_TEST_QUIET": ""})
        os.kill(self.pids[1], signal.SIGKILL)
        job = self.assert_fails_in_time("model: gpt2")
        self.assertRegex(
            job.stdout + job.stderr, r"Killed \(signal 9\)" if IS_MPICH else r"rank 1 .*\ssignal 9"
        )

    def test_a_task_that_never_ends(self):
        stuck = [
            "sh",
            "-c",
            '[ $OMPI_COMM_WORLD_RANK$PMI_RANK != 1 ] || export SHARDWEAVE_DELAY=backward=1000s; exec "$@"',
            "sh",
        ]
        self.job, self.pids = start("train", *ENDLESS, ranks=2, env=self.IMPATIENT, wrapper=stuck), []
        self.assert_fails_in_time(
            r"rank 0 waits for rank 1 in the \S+ of .* rank 1 on \S+ is held up by work of its own", 30
        )

    def test_a_long_step_that_makes_progress_is_not_a_failure(self):
        slow = [
            "sh",
            "-c",
            '[ $OMPI_COMM_WORLD_RANK$PMI_RANK != 1 ] || export SHARDWEAVE_DELAY=forward=50ms; exec "$@"',
            "sh",
        ]
        flags = (*ENDLESS, "--steps 1 --batch 17 --shares 1,16 --micro-batch 1")
        steps = self.train(*flags, ranks=2, env={"SHARDWEAVE_TIMEOUT": "1"}, wrapper=slow)
        self.assertGreater(steps[0]["step_s"], 2)

    def set_link(self, name, state):
        network = f"/proc/{self.parents[1]}/ns/net"
        self.assertFalse(Path(network).samefile("/proc/self/ns/net"), "that is this machine's own network")
        ip = shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin:/bin")
        subprocess.run(["nsenter", f"--net={network}", ip, "link", "set", name, state], check=True)

    def test_a_link_that_goes_down(self):
        if subprocess.run([HOSTS, "1", "none", "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("network namespaces cannot be made here")
        flags, cause = (
            "--resume --save-every 2 --mesh shard=2",
            "waits for .*, but rank 1 on host1 has not answered",
        )
        hosts = on_hosts(1, 1)
        hosts["around"] += ["sh", "-c", SECOND_NETWORK, "sh"]
        apart = {"OMPI_MCA_btl_tcp_if_include": "fast", "OMPI_MCA_oob_tcp_if_include": "eth0"}
        self.begin(flags, env={**self.IMPATIENT, **apart, "UCX_NET_DEVICES": "fast"}, **hosts)
        self.set_link("fast", "down")
        self.assert_fails_in_time(cause)

        # Where the launcher uses the same link, the ranks end by themselves, and it waits for its daemon.
        self.begin(flags, env=self.IMPATIENT, **on_hosts(1, 1))
        self.set_link("eth0", "down")
        self.assert_ranks_end(time.monotonic() + TIMEOUT_S + 10)
        for launcher in self.parents:
            with suppress(ProcessLookupError):  # MPICH's may have ended
                os.kill(launcher, signal.SIGKILL)
        self.assert_fails_in_time(cause)

    def test_a_thread_that_gets_no_memory(self):
        starved = COMMAND.parent / "tests/command/starved"
        for thread in ("1-sw-progress", "0-sw-watchdog", "1-starved", "1-sw-saver"):
            with self.subTest(thread):
                env = {**self.IMPATIENT, "SW_TEST_FAMINE": str(self.scratch)}
                self.begin("--resume --save-every 2", ranks=2, env=env, command=starved)
                famine = self.write(thread, b"")
                self.assert_fails_in_time(rf"shardweave: .*rank {thread[0]} on \S+: out of memory for")
                famine.unlink()


if __name__ == "__main__":
    main()
