"""Jobs under a real Slurm. The whole file runs inside one cluster of tests/slurm."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

from launching import ENDLESS, FLAGS, STOPPED, LaunchTest
from support import COMMAND, IS_MPICH, TESTS, main, parse_json
from test_healing import IMPATIENT, lose
from test_resume import GPT2, ResumeTest, bits_of, metrics_of

MPI = "--mpi=pmi2" if IS_MPICH else "--mpi=pmix"
(SCRIPT,) = re.findall(r"^```sh\n(.*?)^```", (TESTS.parent / "docs/slurm.md").read_text(), re.M | re.S)


def call(*words, env=None, check=True, **options):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("SHARDWEAVE_")}
    inherited["PATH"] = f"{COMMAND.parent}:{inherited['PATH']}"
    job = subprocess.run(
        [str(word) for word in words],
        env={**inherited, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        **options,
    )
    if check and job.returncode != 0:
        raise AssertionError(f"{shlex.join(job.args)}: status {job.returncode}\n{job.stderr}")
    return job


class BatchJob:
    """The manual's script, in a folder where the names that it uses lead to a tiny model and its data."""

    def __init__(self, case, name, hosts, steps=1000000, env=None):
        self.case, self.folder = case, case.scratch / name
        self.out = self.folder / "run"
        self.folder.mkdir()
        (self.folder / "gpt2").symlink_to(GPT2.model)
        (self.folder / "tokens.bin").symlink_to(GPT2.tokens)
        script = re.sub(r"--nodes=\d+", f"--nodes={len(hosts)}", SCRIPT)
        (self.folder / "job").write_text(re.sub(r"--steps \d+", f"--steps {steps}", script))
        words = ["sbatch", "--parsable", "--nodelist", ",".join(hosts), "job"]
        self.id = call(*words, env=env, cwd=self.folder).stdout.strip()
        case.addCleanup(call, "scancel", self.id, check=False)

    def field(self, name):
        return re.search(rf"\b{name}=(\S*)", call("scontrol", "show", "job", self.id).stdout)[1]

    def said(self):
        log = self.folder / f"slurm-{self.id}.out"
        return log.read_text(errors="replace") if log.exists() else ""

    def steps(self):
        path = self.out / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def has_ended(self):
        return self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            self.case.assertTrue(not self.has_ended() or condition(), self.said())
            self.case.assertLess(time.monotonic(), deadline, self.said())
            time.sleep(0.1)

    def wait_for_step_on(self, n_ranks):
        self.wait_for(lambda: any(step["ranks"] == n_ranks for step in self.steps()[-1:]))

    def assert_ends_saved(self, state):
        self.wait_for(self.has_ended)
        self.case.assertEqual((self.field("JobState"), self.field("Restarts")), (state, "0"), self.said())
        saved = parse_json(self.case.succeed("inspect --json --checkpoint", self.out).stdout)["step"]
        self.case.assertEqual([step["step"] for step in self.steps()], list(range(1, saved + 1)), self.said())
        self.case.assertIn("run the command again with --resume", self.said())


class Allocations(ResumeTest):
    def granted(self, allocation, *launch_flags, env=None):
        """Gives each host's ranks, CPUs and GPUs, and the memory of the whole step."""
        notes = self.write("notes", b"")
        prolog = self.write(
            "prolog",
            f"""#!/bin/sh
            [ -z "$SW_LAUNCH" ] || echo $SLURM_PROCID $(hostname) $(nproc) "gpus=$CUDA_VISIBLE_DEVICES" \\
                $(scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID | grep -o 'mem=[0-9]*M') >>{notes}
            """.encode(),
        )
        prolog.chmod(0o755)
        launch = [COMMAND, "launch", "--max-restarts", 0, *launch_flags, "--", "topology", "--json"]
        job = call("salloc", *allocation.split(), *launch, env={"SLURM_TASK_PROLOG": prolog, **(env or {})})
        self.assertNotRegex(job.stderr, "srun: |warning")
        tasks = sorted(line.split() for line in notes.read_text().splitlines())
        ranks = sorted(parse_json(job.stdout)["ranks"], key=lambda rank: rank["rank"])
        self.assertEqual([rank["host"] for rank in ranks], [task[1] for task in tasks])
        (memory,) = {task[4] for task in tasks}
        return [(host, min(int(n_cpus), 2), gpus) for _, host, n_cpus, gpus, _ in tasks], memory

    def test_one_rank_gets_what_was_meant_for_several_tasks(self):
        got = self.granted(
            "-w host0,host1 --ntasks-per-node=2 --gpus-per-task=1 --mem-per-cpu=700", "--ranks", 2
        )
        self.assertEqual(got, ([("host0", 2, "gpus=0,1"), ("host1", 2, "gpus=0,1")], "mem=2800M"))

    def test_whole_nodes_with_uneven_ranks_in_any_order(self):
        got = self.granted("-w host0,host1 --exclusive --mem=0", "--hosts", "host1:3,host0:1")
        self.assertEqual(got, ([("host1", 2, "gpus=0,1")] * 3 + [("host0", 2, "gpus=0,1")], "mem=8000M"))

    def test_uneven_parts_of_nodes(self):
        got = self.granted("-w host0,host1 --nodes=2 --ntasks=3 --gpus=3", "--ranks", 2)
        self.assertEqual(got, ([("host0", 2, "gpus=0,1"), ("host1", 1, "gpus=0")], "mem=1500M"))

    def test_a_host_without_gpus_among_others(self):
        mixed = "-w host0,host5 --exclusive"
        job = call("salloc", *mixed.split(), COMMAND, "launch", "topology")
        self.assertIn("no GPUs, as the allocation has none on 1 of its hosts", job.stderr)
        self.assertEqual(self.granted(mixed, "--hosts", "host0:1")[0], [("host0", 2, "gpus=0,1")])

    def test_several_ranks_share_what_was_meant_for_one_task(self):
        for_srun = {"SRUN_CPUS_PER_TASK": "2", "SLURM_LABELIO": "1"}
        got = self.granted("-w host0 --ntasks=1 --cpus-per-task=2 --mem=900", "--ranks", 2, env=for_srun)
        self.assertEqual(got, ([("host0", 2, "gpus=")] * 2, "mem=900M"))

    def test_a_rank_that_starts_late_gets_no_message_before_it_is_ready(self):
        delayed = COMMAND.parent / "tests/command/delayed"
        job = call(
            "salloc", "-w", "host0,host1", delayed, "launch", "--max-restarts", 0, "topology", "--json"
        )
        self.assertEqual({rank["host"] for rank in parse_json(job.stdout)["ranks"]}, {"host0", "host1"})

    def test_the_site_may_name_another_kind_of_mpi(self):
        words = ["salloc", COMMAND, "launch", "topology"]
        job = call(*words, env={"SLURM_MPI_TYPE": "smoke"}, check=False)
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertIn("smoke", job.stderr)


class ManualsScript(ResumeTest):
    def test_a_cancelled_job_saves_and_is_not_queued_again(self):
        job = BatchJob(self, "job", ["host0", "host1"], env={"SHARDWEAVE_DELAY": "norm=0.7s"})
        job.wait_for(job.steps)
        call("scancel", job.id)
        job.assert_ends_saved("CANCELLED")
        self.assertNotRegex(job.said(), "restart|looking for")

    def test_it_is_signalled_requeues_itself_and_gives_the_unbroken_runs_bits(self):
        """Slurm looks at the time every 30 s. Meanwhile a second job reaches its limit without notice."""
        first_time_slow = self.write(
            "slow", b"[[ $SLURM_RESTART_COUNT ]] || export SHARDWEAVE_DELAY=norm=0.7s"
        )
        job = BatchJob(self, "job", ["host0", "host1"], steps=150, env={"BASH_ENV": first_time_slow})
        late = BatchJob(self, "late", ["host2"], env={"BASH_ENV": first_time_slow, "SBATCH_SIGNAL": "CONT"})
        job.wait_for(job.steps)
        late.wait_for(late.steps)
        call("scontrol", "update", f"JobId={job.id}", "TimeLimit=5")
        call("scontrol", "update", f"JobId={late.id}", "EndTime=now+1")

        job.wait_for(lambda: job.field("Restarts") == "1")
        call("scontrol", "update", f"JobId={job.id}", "TimeLimit=240")
        late.assert_ends_saved("TIMEOUT")

        # The planner chooses by what it measures, so the unbroken run is given this run's choices.
        chosen = dict(
            word.split("=", 1) for word in re.search("^settings: (.*)", job.said(), re.M)[1].split()
        )
        whole = BatchJob(self, "whole", ["host2", "host3"], steps=150, env=chosen)
        for each, n_restarts in ((whole, "0"), (job, "1")):
            each.wait_for(each.has_ended)
            self.assertEqual((each.field("JobState"), each.field("Restarts")), ("COMPLETED", n_restarts))
        self.assertRegex(
            job.said(), r"(?s)stopped on request and saved step (\d+) .*resuming after step \1\b"
        )
        self.assertEqual(len(job.steps()), 150)
        self.assertTrue(bits_of(job.out) == bits_of(whole.out))

    def test_scancel_can_send_the_notice(self):
        job = BatchJob(self, "job", ["host0", "host1"], env={"SHARDWEAVE_DELAY": "norm=20ms"})
        job.wait_for(job.steps)
        call("scancel", "--signal=USR1", job.id)
        job.wait_for(lambda: job.field("Restarts") == "1")
        self.assertIn("stopped on request and saved step", job.said())


class NodeFailures(ResumeTest):
    def test_the_job_goes_on_before_and_after_slurm_marks_a_node_down(self):
        """No case that follows uses these two nodes."""
        env = {**IMPATIENT, "SHARDWEAVE_DELAY": "norm=20ms"}
        job = BatchJob(self, "job", ["host0", "host3", "host4"], env=env)
        job.wait_for(job.steps)
        n_each = job.steps()[0]["ranks"] // 3
        lose("host3")
        job.wait_for_step_on(2 * n_each)
        lose("host4")
        for host in ("host3", "host4"):
            call("scontrol", "update", f"NodeName={host}", "State=down", "Reason=lost")
        job.wait_for_step_on(n_each)
        call("scancel", job.id)
        job.assert_ends_saved("CANCELLED")


class Crashes(LaunchTest):
    AROUND = ("salloc", "-w", "host0,host1")

    def test_a_crash_is_named_and_is_not_repeated(self):
        self.start_launch(
            "--ranks", 2, "train", *FLAGS, around=self.AROUND, env={"SHARDWEAVE_DELAY": "norm=60s"}
        )
        for n_starts in (1, 2):
            self.wait_for(lambda n=n_starts: self.said().count("\nsettings: ") == n)
            os.kill(self.rank(1), signal.SIGSEGV)
        said = self.assert_ends(1).stderr
        self.assertIn("rank 1 on host1 was ended by SIGSEGV again after step 0, so another restart", said)

    def test_the_other_ranks_are_killed_without_slurms_grace(self):
        """They would take its SIGTERM as a request to save, and keep the folder locked meanwhile."""
        words = ["--ranks", 2, "train", *FLAGS, *ENDLESS, *self.into("cut")]
        self.start_launch(*words, around=self.AROUND, env={"SHARDWEAVE_DELAY": "norm=50ms"})
        self.wait_for_steps_after("\nsettings: ")
        os.kill(self.rank(1), signal.SIGKILL)
        self.wait_for_steps_after("\nsettings: ", 2)
        (self.out / "STOP").touch()
        said = self.assert_ends(STOPPED).stderr
        self.assertIn("launch: rank 1 on host1 was ended by SIGKILL", said)
        self.assertNotIn("Terminating StepId", said)

    def test_a_task_that_fails_before_it_joins_is_not_waited_for(self):
        prolog = self.write(
            "prolog",
            b'#!/bin/sh\n[ -z "$SW_LAUNCH" ] || [ "$SLURM_PROCID" = 0 ] || echo export SW_LAUNCH=x\n',
        )
        prolog.chmod(0o755)
        words = ["--ranks", 2, "--max-restarts", 0, "topology"]
        self.start_launch(*words, around=self.AROUND, env={"SLURM_TASK_PROLOG": str(prolog)})
        self.assertIn("rank 1 on host1 has failed (Exited with exit code 2)", self.assert_ends(1).stderr)


class PlainSrun(ResumeTest):
    RUN = ("train", *FLAGS, "--steps", "4")

    def test_it_gives_one_ranks_answer(self):
        words = ["srun", MPI, "-w", "host0,host1", "--ntasks=3", COMMAND, *self.RUN, *self.into("out")]
        job = call(*words, env={"SLURM_PMIX_FENCE": "ring"})
        self.assertRegex(job.stderr, r"shares \d,\d,\d, 2 hosts")
        self.assert_same_steps(metrics_of(self.scratch / "out"), self.train(*self.RUN[1:]), loss=1e-4)

    def test_tasks_that_mpi_sees_alone_are_refused(self):
        job = call(
            "srun", "--mpi=none", "-w", "host0,host1", COMMAND, *self.RUN, *self.into("out"), check=False
        )
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertIn("srun started 2 tasks", job.stderr)
        self.assertIn(MPI, job.stderr)
        self.assertFalse((self.scratch / "out").exists())


if __name__ == "__main__":
    if os.environ.get("SLURM_CONF") != "/run/slurm/slurm.conf" or os.uname().nodename != "host0":
        os.execv(TESTS / "slurm", ["slurm", "6", sys.executable, "-B", *sys.argv])
    main()
