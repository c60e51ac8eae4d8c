"""`shardweave launch` on test hosts that lose their links and their processes, and come back.

The file runs on the first of three hosts, so that it can reach into the others.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from launching import ENDLESS, FLAGS, STOPPED, LaunchTest
from support import TESTS, distance, main, parse_json, read_weights
from test_report import Page
from test_resume import GPT2, metrics_of

TIMEOUT_S = 3
IMPATIENT = {"SHARDWEAVE_PEER_TIMEOUT": str(TIMEOUT_S)}


def set_link(host, state):
    subprocess.run(["ip", "-n", host, "link", "set", "eth0", state], check=True)


def lose(host):
    """As a power cut would: nothing leaves the host as its processes end."""
    set_link(host, "down")
    for pid in subprocess.check_output(["ip", "netns", "pids", host]).split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


class Healing(LaunchTest):
    def setUp(self):
        super().setUp()
        for host in ("host1", "host2"):
            set_link(host, "up")

    def wait_for_step_on(self, n_ranks):
        self.wait_for(lambda: any(json.loads(line)["ranks"] == n_ranks for line in self.lines()[-1:]))

    def stop(self):
        self.job.terminate()
        return self.assert_ends(STOPPED)

    def assert_is_unbroken_run(self):
        steps = metrics_of(self.out)
        self.assertEqual([step["step"] for step in steps], list(range(1, len(steps) + 1)))
        self.succeed("train", *FLAGS, "--steps", len(steps), *self.into("whole"))
        self.succeed("export --checkpoint", self.out, "--out", self.scratch / "healed")
        self.assert_same_steps(steps, metrics_of(self.scratch / "whole"), loss=1e-4)
        start, wanted = read_weights(GPT2.model), read_weights(self.scratch / "whole")
        error = distance(read_weights(self.scratch / "healed"), wanted, start) / distance(
            start, wanted, start
        )
        print(f"weights within {error:.1e}", end=" ", file=sys.stderr)
        self.assertLess(error, 1e-4)

    def test_a_host_is_lost_and_taken_in_again(self):
        flags = [*ENDLESS, "--save-every", "5", "--mesh", "shard=3", "--shares", "2,2,1", "--json"]
        self.begin(
            "--hosts", "host0,host1,host2", flags=flags, env={**IMPATIENT, "SHARDWEAVE_DELAY": "norm=30ms"}
        )
        self.wait_for((self.out / "checkpoints/step-5").exists)
        lost_s = time.monotonic()
        lose("host1")
        self.wait_for_step_on(2)
        print(f"went on after {time.monotonic() - lost_s:.1f} s,", end=" ", file=sys.stderr)
        set_link("host1", "up")
        self.wait_for_step_on(3)
        job = self.stop()
        self.assertTrue(parse_json(job.stdout)["stopped"])
        self.assertEqual(job.stderr.count("stopped on request"), 1)
        self.assertEqual([n for n, _ in groupby(step["ranks"] for step in metrics_of(self.out))], [3, 2, 3])
        self.assertIn("going on without host1", job.stderr)
        cells = Page(self.out / "report.html").texts("Restarts", "td")
        self.assertEqual(cells[2::3], ["then 2 ranks", "then 3 ranks"])
        self.assert_is_unbroken_run()

    def test_another_host_takes_over_rank_0_where_the_folder_is_shared(self):
        self.begin("--hosts", "host1,host0,host2", flags=[*ENDLESS, "--save-every", "2"], env=IMPATIENT)
        lose("host1")
        self.wait_for_step_on(2)
        self.stop()
        self.assert_is_unbroken_run()

    def test_the_job_waits_for_the_host_that_has_its_folder(self):
        """The next host has a folder of the same name, from an earlier run."""
        out = Path(os.environ["SW_TEST_PRIVATE"], "run")
        self.into = lambda _: ("--out", out, "--metrics", out / "metrics.jsonl")
        self.launch("--hosts", "host2", "train", *FLAGS, "--steps", 1, *self.into(""))
        self.out = Path("/run/folders/host1/run")
        self.begin("--hosts", "host1,host2", flags=[*ENDLESS, "--save-every", "2"], env=IMPATIENT)
        self.wait_for(lambda: len(self.lines()) > 6)
        lose("host1")
        self.wait_for(lambda: "waiting up to" in self.said())
        self.assertIn("on host2 is not the folder in which the run was going on", self.said())
        set_link("host1", "up")
        self.wait_for_steps_after("resuming after step")
        self.stop()
        self.assertEqual({step["ranks"] for step in metrics_of(self.out)}, {2})

    def test_a_restart_ignores_another_runs_later_checkpoint_on_another_host(self):
        out = Path(os.environ["SW_TEST_PRIVATE"], "reused")
        self.into = lambda _: ("--out", out, "--metrics", out / "metrics.jsonl")
        Path("/run/folders/host1/reused/checkpoints/step-999999").mkdir(parents=True)
        self.out = Path("/run/folders/host0/reused")
        self.begin("--hosts", "host0,host1", flags=[*ENDLESS, "--save-every", "2"])
        self.wait_for(lambda: len(self.lines()) > 6)
        os.kill(self.rank(1), signal.SIGKILL)
        self.wait_for_steps_after("resuming after step")
        self.stop()
        self.assertEqual({step["ranks"] for step in metrics_of(self.out)}, {2})
        words = ["--hosts", "host0,host1", "train", "--resume", *FLAGS, *ENDLESS, *self.into("")]
        self.assertIn("has reached step 999999", self.launch(*words, status=1).stderr)

    def test_a_first_host_that_returns_without_the_folder_does_not_take_over(self):
        shared, own = self.scratch / "shared", Path("/run/folders/host1/mount")
        shared.mkdir()
        for link in (own, Path("/run/folders/host0/mount")):
            link.symlink_to(shared)
        out = Path(os.environ["SW_TEST_PRIVATE"], "mount/run")
        self.into = lambda _: ("--out", out, "--metrics", out / "metrics.jsonl")
        self.out = shared / "run"
        self.begin("--hosts", "host1,host0", flags=[*ENDLESS, "--save-every", "2"], env=IMPATIENT)
        self.wait_for(lambda: len(self.lines()) > 6)
        lose("host1")
        own.unlink()
        own.mkdir()
        self.wait_for_step_on(1)
        set_link("host1", "up")
        self.wait_for_steps_after("on host1 is not the folder")
        self.stop()
        self.assertEqual(list(own.iterdir()), [])
        self.assertEqual([n for n, _ in groupby(step["ranks"] for step in metrics_of(self.out))], [2, 1])

    def test_a_stop_file_ends_the_wait_for_hosts(self):
        self.begin("--hosts", "host1", env=IMPATIENT)
        lose("host1")
        self.wait_for(lambda: "looking for the hosts" in self.said())
        (self.out / "STOP").touch()
        self.assert_ends(STOPPED)
        self.assertFalse((self.out / "STOP").exists())

    def test_a_failure_that_no_host_would_cure_does_not_wait_for_one(self):
        data = self.write("more.bin", GPT2.tokens.read_bytes())
        self.begin("--hosts", "host0,host1", flags=[*ENDLESS, "--data", data], env=IMPATIENT)
        data.rename(self.scratch / "gone.bin")
        lose("host1")
        self.assertNotIn("waiting up to", self.assert_ends(1).stderr)

    def test_a_link_between_two_other_hosts_than_the_first(self):
        self.begin("--hosts", "host0,host1,host2", flags=[*ENDLESS, "--mesh", "shard=3"], env=IMPATIENT)
        for host, other in (("host1", "10.213.0.3"), ("host2", "10.213.0.2")):
            neighbour = ["ip", "-n", host, "neighbour"]
            subprocess.run([*neighbour, "replace", other, "lladdr", "2:0:0:0:0:9", "dev", "eth0"], check=True)
            self.addCleanup(subprocess.run, [*neighbour, "delete", other, "dev", "eth0"], check=True)
        self.wait_for_step_on(2)
        self.assertRegex(self.stop().stderr, r"the link from host[12] to 10\.213\.0\.[23] has been down")

    def test_a_host_that_is_missing_at_the_start(self):
        job = self.launch("--hosts", "host1:2,host0,nowhere", "topology", "--json")
        self.assertRegex(job.stderr, "going on without nowhere until it answers: .*nowhere")
        ranks = sorted((rank["rank"], rank["host"]) for rank in parse_json(job.stdout)["ranks"])
        self.assertEqual([host for _, host in ranks][:3], ["host1", "host1", "host0"])
        job = self.launch("--hosts", "nowhere,host0", "topology", status=1)
        self.assertIn("cannot run on its first host, nowhere", job.stderr)

    def test_ranks_are_divided_evenly(self):
        job = self.launch("--hosts", "host0,host1,host2", "--ranks", 4, "topology", "--json")
        hosts = sorted(rank["host"] for rank in parse_json(job.stdout)["ranks"])
        self.assertEqual(hosts, ["host0", "host0", "host1", "host2"])


def run_on_hosts():
    with tempfile.TemporaryDirectory(prefix="shardweave-test-") as private:
        hosts = [TESTS / "hosts", "--private", private, "3", "none"]
        words = [*hosts, sys.executable, "-B", *sys.argv]
        return subprocess.run(words, env={**os.environ, "SW_TEST_PRIVATE": private}, check=False).returncode


if __name__ == "__main__":
    sys.exit(main() if "SW_TEST_PRIVATE" in os.environ else run_on_hosts())
