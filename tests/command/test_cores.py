"""What a job takes of the cores and the memory that it was granted, and how it was started."""

import os
import subprocess
import unittest
from pathlib import Path

from support import TESTS, CommandTest, Reference, main, parse_json, run

GPT2 = Reference("gpt2")
STEP = (*GPT2.inputs, "--batch 2 --seq-len 8 --steps 1")
FIRST_CPU = str(min(os.sched_getaffinity(0)))
NINE_CORES = {"HWLOC_COMPONENTS": "synthetic,stop", "HWLOC_SYNTHETIC": "core:9 pu:1"}
ONE_RANK = [str(TESTS / "launch"), "1"]


def setUpModule():
    job = run("topology --json")
    if job.returncode == 0 and parse_json(job.stdout)["ranks"][0]["cores"] < 2:
        raise unittest.SkipTest("this takes two cores")


class CoresTest(CommandTest):
    def ranks(self, **options):
        return parse_json(self.succeed("topology --json", **options).stdout)["ranks"]

    def notes(self, *words, **options):
        return [line for line in self.succeed(*words, **options).stderr.splitlines() if "unused" in line]


class Cgroups(CoresTest):
    def setUp(self):
        super().setUp()
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("mount namespaces cannot be made here")

    def limits(self, cores=None, high_mib=None):
        """Shows the job a root cgroup with these limits, in the files of both versions."""
        files = {}
        if cores:
            files["cpu.max"] = f"{round(cores * 100000)} 100000"
            files |= {"cpu/cpu.cfs_quota_us": round(cores * 100000), "cpu/cpu.cfs_period_us": 100000}
        if high_mib:
            files |= {"memory.high": high_mib << 20, "memory.max": "max"}
        (self.scratch / "cpu").mkdir(exist_ok=True)
        for name, value in files.items():
            self.write(name, f"{value}\n".encode())
        return [
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount --bind "$0" /sys/fs/cgroup && exec "$@"',
            self.scratch.as_posix(),
        ]

    def test_a_quota_limits_the_workers_and_leaves_them_all_cores_to_run_on(self):
        free = self.ranks()[0]
        limited = self.ranks(around=self.limits(cores=0.5))[0]
        self.assertEqual((limited["workers"], limited["cpus"]), (1, free["cpus"]))
        self.assertEqual(limited["quota_cores"], 0.5)
        self.assertIn("quota 0.5: 1 worker,", self.succeed("topology", around=self.limits(cores=0.5)).stdout)

    def test_ranks_divide_a_quota(self):
        wrapper = ["env", *(f"{name}={value}" for name, value in NINE_CORES.items())]
        ranks = self.ranks(ranks=2, wrapper=wrapper, around=self.limits(cores=2.5))
        self.assertEqual([rank["workers"] for rank in ranks], [2, 1])

    def test_cores_that_the_quota_has_no_time_for_are_not_missed(self):
        around = [*self.limits(cores=1), *ONE_RANK, "taskset", "-c", FIRST_CPU]
        self.assertEqual(self.notes("topology", around=around), [])

    def test_memory_high_limits_the_budget(self):
        if "0::" not in Path("/proc/self/cgroup").read_text():
            self.skipTest("there is no cgroup of version 2")
        self.assertAlmostEqual(self.ranks(around=self.limits(high_mib=1000))[0]["budget_mib"], 900, delta=1)

    def test_ranks_divide_a_memory_limit_only_if_they_share_it(self):
        if "0::" not in Path("/proc/self/cgroup").read_text():
            self.skipTest("there is no cgroup of version 2")
        shared = self.ranks(ranks=2, around=self.limits(high_mib=1000))
        self.assertLess(max(rank["budget_mib"] for rank in shared), 500)
        own_group = (
            'own=$(mktemp -d -p "$0") && cp "$0/memory.high" "$own" && mount --bind "$own" /sys/fs/cgroup'
        )
        wrapper = ["unshare", "--mount", "sh", "-c", f'{own_group} && exec "$@"', str(self.scratch)]
        for rank in self.ranks(ranks=2, wrapper=wrapper):
            self.assertAlmostEqual(rank["budget_mib"], 900, delta=1)


class UnusedCores(CoresTest):
    def test_a_binding_is_kept_and_named_once_even_behind_a_script(self):
        wrapper = ["taskset", "-c", FIRST_CPU, "sh", "-c", '"$0" "$@"; exit']
        notes = self.notes("train", *STEP, ranks=2, wrapper=wrapper)
        self.assertEqual(len(notes), 1, notes)
        self.assertRegex(notes[0], r"binding leaves \d+ cores? of .* --bind-to none")

    def test_the_binding_of_the_launcher_itself_is_the_grant(self):
        self.assertEqual(self.notes("topology", around=["taskset", "-c", FIRST_CPU, *ONE_RANK]), [])

    def test_a_step_that_has_fewer_cpus_than_its_job(self):
        step = {"SLURM_STEP_NUM_TASKS": "1", "SLURM_STEP_NUM_NODES": "1", "SLURM_JOB_NUM_NODES": "1"}
        for granted, n_notes in (1, 0), (os.cpu_count(), 1):
            env = {**step, "SLURM_CPUS_ON_NODE": "1", "SLURM_JOB_CPUS_PER_NODE": str(granted)}
            notes = self.notes("topology", env=env, wrapper=["taskset", "-c", FIRST_CPU])
            self.assertEqual(["--cpus-per-task" in note for note in notes], [True] * n_notes)

    def test_starpus_limit_on_workers_is_named(self):
        job = self.succeed("topology --json", env=NINE_CORES)
        workers = parse_json(job.stdout)["ranks"][0]["workers"]
        if workers == 9:
            self.assertNotIn("unused", job.stderr)
        else:
            wanted = f"at most {workers} workers.* leaves {9 - workers} core.* start {-(-9 // workers)} ranks"
            self.assertRegex(job.stderr, wanted)

    def test_openmps_binding_of_the_first_thread_costs_no_core(self):
        free, bound = self.ranks()[0], self.ranks(env={"OMP_PROC_BIND": "true"})[0]
        self.assertEqual((bound["workers"], bound["cpus"]), (free["workers"], free["cpus"]))


class ForeignLaunchers(CommandTest):
    """Their variables stand in for them."""

    def test_lone_processes_of_a_larger_job_are_refused(self):
        signs = {"PMI_SIZE": "4", "MV2_COMM_WORLD_SIZE": "2", "MPI_LOCALNRANKS": "2", "PMI_ID": "1"}
        for name, value in signs.items():
            with self.subTest(name):
                job = run("train", *STEP, "--out", self.scratch / name, env={name: value})
                self.assertEqual(job.returncode, 1, job.stderr)
                self.assertRegex(job.stderr, f"{name} is {value}.*another MPI.*'shardweave launch', or /")
                self.assertFalse((self.scratch / name).exists())

    def test_one_process_may_run(self):
        inside_slurm = {"MPI_LOCALRANKID": "0", "SLURM_STEP_NUM_TASKS": "2"}
        self.succeed("topology", env={"PMI_SIZE": "1", "MPI_LOCALNRANKS": "1", **inside_slurm})
        self.succeed("topology", env={"PMI_SIZE": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PTY_PORT": "1"})


if __name__ == "__main__":
    main()
