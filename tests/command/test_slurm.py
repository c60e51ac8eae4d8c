"""Jobs under a real Slurm. The whole file runs inside one cluster of tests/slurm."""

import os
import subprocess
import sys

from support import COMMAND, IS_MPICH, TESTS, main
from test_resume import GPT2, RUN, SGD, ResumeTest, metrics_of

N_NODES = 3
SHORT_RUN = (*GPT2.inputs, *RUN.split(), *SGD.split())
MPI = "--mpi=pmi2" if IS_MPICH else "--mpi=pmix"


def call(*words, **options):
    words = [str(word) for word in words]
    return subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, check=False, **options
    )


class PlainSrun(ResumeTest):
    def test_it_gives_one_ranks_answer(self):
        job = call("srun", MPI, "--nodes=2", "--ntasks=3", COMMAND, "train", *SHORT_RUN, *self.into("out"))
        self.assertEqual(job.returncode, 0, job.stderr)
        self.assertRegex(job.stderr, r"shares \d,\d,\d, 2 hosts")
        self.assert_same_steps(metrics_of(self.scratch / "out"), self.train(*SHORT_RUN), loss=1e-4)

    def test_tasks_that_mpi_sees_alone_are_refused(self):
        job = call("srun", "--mpi=none", "--nodes=2", COMMAND, "train", *SHORT_RUN, *self.into("out"))
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertIn("srun started 2 tasks", job.stderr)
        self.assertIn(MPI, job.stderr)
        self.assertFalse((self.scratch / "out").exists())


if __name__ == "__main__":
    if os.environ.get("SLURM_CONF") != "/run/slurm/slurm.conf" or os.uname().nodename != "host0":
        os.execv(TESTS / "slurm", ["slurm", str(N_NODES), sys.executable, "-B", *sys.argv])
    main()
