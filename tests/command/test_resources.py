"""What a job takes from its host besides tensors: temporary files and MPI's shared memory."""

import re
import subprocess

from support import CommandTest, Reference, main, parse_json, run

GPT2 = Reference("gpt2")
ONE_STEP = (*GPT2.inputs, "--seq-len 4 --steps 1")


class TemporaryFiles(CommandTest):
    def mounted(self, options):
        """Words that run a command with a file system of these options on the scratch folder."""
        script = f'mount -t tmpfs -o {options} small "$0" && exec "$@"'
        words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(self.scratch)]
        if subprocess.run([*words, "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("a small file system cannot be mounted here")
        return words

    def test_folders_that_are_full_or_read_only_stop_no_run(self):
        env = dict.fromkeys(("TMPDIR", "HOME", "STARPU_HOME", "XDG_CACHE_HOME"), str(self.scratch))
        for options in ("size=4k", "nr_inodes=3", "ro"):
            with self.subTest(options):
                self.succeed("train", *ONE_STEP, env=env, around=self.mounted(options))

    def test_neither_do_paths_that_are_missing_long_or_files(self):
        long = self.scratch / ("x" * 250) / ("y" * 250)
        long.mkdir(parents=True)
        for path in (self.scratch / "missing", long, self.write("file", b"")):
            with self.subTest(path.name):
                env = dict.fromkeys(("TMPDIR", "HOME", "STARPU_HOME"), str(path))
                self.succeed("train", *ONE_STEP, env=env)
        self.assertEqual([file.name for file in self.scratch.rglob("*") if file.is_file()], ["file"])


class SharedMemory(CommandTest):
    def test_the_budget_that_plan_asks_for_holds_on_many_ranks(self):
        ranks = 16
        model = self.copy_model(GPT2.model, weights=False, n_layer=4, n_embd=256, n_head=4, n_inner=1024)
        flags = ("--model", model, f"--batch {ranks} --seq-len 8 --precision fp32 --workers 1")
        plan = ("plan", *flags, f"--ranks {ranks} --gflops 10")
        refusal = run(*plan, env={"SHARDWEAVE_MEMORY": "20M"})
        mib = int(re.search(r"SHARDWEAVE_MEMORY=(\d+)M", refusal.stderr)[1])

        # Where the kernel does not copy between processes, as in many containers, all data passes through it.
        env = {"SHARDWEAVE_MEMORY": f"{mib}M", "OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
        peaks = self.scratch / "peaks"
        measure = ["time", "--append", "--output", str(peaks), "--format", "%M"]
        self.succeed("train", *flags, "--steps 3 --data", GPT2.tokens, ranks=ranks, env=env, wrapper=measure)
        peak_mib = max(map(int, peaks.read_text().split())) / 1024
        self.assertLess(peak_mib, parse_json(self.succeed(*plan, "--json", env=env).stdout)["peak_mib"])
        self.assertLess(peak_mib, mib)


if __name__ == "__main__":
    main()
