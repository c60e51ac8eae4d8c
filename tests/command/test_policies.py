"""Scheduling policies from outside: a user's library of them, and what StarPU shows of our tasks."""

import os
import re
import subprocess
from pathlib import Path

from support import TESTS, CommandTest, Reference, main, run

GPT2 = Reference("gpt2")
SHORT_RUN = (*GPT2.inputs, f"--batch 4 --seq-len {GPT2.seq_len} --precision fp32 --steps 2 --workers 2")
BUILD = Path(os.environ.get("SW_TEST_COMMAND", TESTS.parent / "build" / "shardweave")).parent
EXAMPLE = {"STARPU_SCHED_LIB": str(BUILD / "examples" / ".libs" / "own_policy.so"), "STARPU_SCHED": "newest"}


class Policies(CommandTest):
    def test_the_example_schedules_every_rank_and_keeps_the_bits(self):
        def train(env):
            job = self.succeed("train", *SHORT_RUN, "--out", self.scratch / str(len(env)), ranks=2, env=env)
            return job.stderr, (self.scratch / str(len(env)) / "model.safetensors").read_bytes()

        log, weights = train(EXAMPLE)
        counts = re.findall(r"the policy 'newest' scheduled (\d+) tasks", log)
        self.assertEqual([int(count) > 10 for count in counts], [True, True], log)
        self.assertNotIn("[starpu]", log)
        self.assertEqual(weights, train({})[1])

    def test_a_library_that_cannot_serve_is_refused(self):
        def library(name, source):
            path = self.scratch / f"{name}.so"
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True
            )
            return {"STARPU_SCHED_LIB": str(path)}

        old = "void starpu_get_version(int *a, int *b, int *c) { *a = *b = *c = 1; }"
        empty = "void *starpu_get_sched_lib_policy(void) { static void *none[64]; return none; }"
        mistakes = [
            ({"STARPU_SCHED_LIB": str(self.scratch / "missing.so")}, "missing.so' cannot be loaded"),
            ({"STARPU_SCHED_LIB": "own_policy.so"}, "put ./ before"),
            (library("bare", "int unit;"), "does not export the function starpu_get_sched_lib_policy()"),
            (library("old", old), "was built for StarPU 1.1"),
            (library("empty", empty), "has no init_sched function"),
            ({"STARPU_SCHED": "oldest"}, "STARPU_SCHED is 'oldest', but neither StarPU nor STARPU_SCHED_LIB"),
            ({"STARPU_SCHED_LIB": ""}, "STARPU_SCHED is 'newest', but takes"),
        ]
        for env, words in mistakes:
            job = run("train", *SHORT_RUN, env=EXAMPLE | env)
            self.assertEqual(job.returncode, 2, job.stderr)
            self.assertIn(words, job.stderr)

    def test_naming_a_built_in_policy_draws_no_warning_with_or_without_a_library(self):
        for env in ({"STARPU_SCHED": "shardweave"}, EXAMPLE | {"STARPU_SCHED": "lws"}):
            log = self.succeed("train", *SHORT_RUN, env=env).stderr
            self.assertNotRegex(log, r"\[starpu\]|not found|'newest'")

    def test_starpus_statistics_name_the_work(self):
        log = self.succeed("train", *SHORT_RUN, env={"STARPU_WORKER_STATS": "1"}).stderr
        counts = dict(re.findall(r"Statistics for codelet (\S+)\n.* / (\d+) ", log))
        self.assertLessEqual({"linear", "update"}, {name for name, n in counts.items() if int(n) > 0}, log)
        self.assertNotIn("compute", counts)


if __name__ == "__main__":
    main()
