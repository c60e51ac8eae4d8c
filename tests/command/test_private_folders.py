"""Checkpoints and results on hosts that share no folder."""

import os
import re
import shutil
import signal
import time
import unittest

from support import COMMAND, finish, main, parse_json, read_weights, run, start, token_file
from test_hosts import on_hosts, setUpModule  # noqa: F401
from test_interruptions import STOPPED, InterruptionTest, is_alive
from test_resume import GPT2, bits_of, listing, metrics_of

SMALL = "--batch 3 --seq-len 8 --precision fp32 --schedule constant"


class PrivateFolders(InterruptionTest):
    """The jobs know their folder as `self.run_folder`, and host0's is `self.out`."""

    def setUp(self):
        super().setUp()
        self.private = self.scratch / "private"
        self.run_folder, self.out = self.private / "run", self.private / "host0/run"
        self.out.mkdir(parents=True)
        self.outputs = ("--out", self.run_folder, "--metrics", self.run_folder / "metrics.jsonl")

    def apart(self, *slots, **options):
        hosts = on_hosts(*slots, **options)
        hosts["around"][1:1] = ["--private", str(self.private)]
        return hosts

    def inputs(self, n_inner):
        model = self.copy_model(GPT2.model, weights=False, n_embd=128, n_head=4, n_inner=n_inner)
        return "--model", model, "--data", GPT2.tokens, SMALL

    def stop_early(self, *flags, **options):
        (self.out / "STOP").touch()
        job = run("train --resume", *flags, *self.outputs, **options)
        self.assertEqual(job.returncode, STOPPED, job.stderr)
        self.assertNotIn("warning", job.stderr)

    def test_a_stopped_run_keeps_its_bits_and_goes_on_with_other_ranks(self):
        flags = (*self.inputs(n_inner=6000), "--steps 4 --mesh shard")
        self.succeed("train", *flags, *self.into("whole"), **on_hosts(1, 1))
        self.stop_early(*flags, **self.apart(1, 1))
        (part,) = self.out.glob("checkpoints/*/part-00001.safetensors")
        self.assertGreater(part.stat().st_size, 16 << 20, "it has only one checksum")
        shutil.copytree(self.out, self.scratch / "stopped")
        self.succeed("train --resume", *flags, *self.outputs, **self.apart(1, 1))
        self.assertTrue(bits_of(self.out) == bits_of(self.scratch / "whole"))

        # Two ranks see the folder now, and four do not, which is more than are served at once.
        shutil.rmtree(self.out)
        shutil.copytree(self.scratch / "stopped", self.out)
        job = self.succeed("train --resume --save-every 4", *flags, *self.outputs, **self.apart(2, 2, 2))
        self.assertIn("resuming after step", job.stderr)
        got, wanted = bits_of(self.out)[0], bits_of(self.scratch / "whole")[0]
        for ours, theirs in zip(got, wanted, strict=True):
            self.assert_close(ours[1], theirs[1], 1e-4, "the loss")
        self.succeed("export --checkpoint", self.out, "--out", self.scratch / "exported")
        self.assertTrue(read_weights(self.scratch / "exported") == read_weights(self.out))
        for host in ("host1", "host2"):
            self.assertEqual(list((self.private / host).iterdir()), [])

    def test_a_later_checkpoint_on_another_host_is_not_passed_over(self):
        flags = ("train --resume", *GPT2.inputs, SMALL, "--save-every 2 --steps")
        self.succeed(*flags, 2, *self.outputs, **self.apart(1, 1))
        earlier = shutil.copytree(self.out, self.scratch / "earlier")
        self.succeed(*flags, 4, *self.outputs, **self.apart(1, 1))
        later = self.out.rename(self.private / "host1/run")
        before = listing(later)
        for rank_0_has_one in (False, True):
            if rank_0_has_one:
                shutil.copytree(earlier, self.out, dirs_exist_ok=True)
            job = run(*flags, 6, *self.outputs, **self.apart(1, 2))
            self.assertEqual(job.returncode, 1, job.stderr)
            self.assertRegex(job.stderr, f"on host1 has reached step 4, .* from step {2 * rank_0_has_one};")
            self.assertEqual(listing(later), before)
            self.assertEqual(len(list(self.out.glob("checkpoints/*"))), rank_0_has_one)
        later.rename(self.private / "host1/another")
        job = self.succeed(*flags, 6, *self.outputs, **self.apart(1, 2))
        self.assertIn("resuming after step 2", job.stderr)

    def test_a_finished_run_counts_without_its_checkpoints(self):
        flags = (*GPT2.inputs, SMALL, "--steps 6")
        self.stop_early(*flags, **self.apart(1, 1))
        other = shutil.copytree(self.out, self.private / "host1/run")
        self.succeed("train --resume", *flags, *self.outputs, **self.apart(1, 1))
        self.assertEqual(list(self.out.glob("checkpoints/*")), [])
        finished = bits_of(self.out)
        self.succeed("train --resume", *flags, *self.outputs, **self.apart(1, 1))
        self.assertTrue(bits_of(self.out) == finished)

        shutil.rmtree(other)
        self.out.rename(other)
        job = run("train --resume", *flags, *self.outputs, **self.apart(1, 1))
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertIn("on host1 has reached step 6", job.stderr)

    def test_adapters_are_inspected_and_exported_beside_a_stale_copy(self):
        flags = (*GPT2.inputs, SMALL, "--lora-rank 2 --save-every 2 --mesh shard --steps")
        self.succeed("train", *flags, 2, *self.outputs, **self.apart(1, 1))
        stale = shutil.copytree(self.out, self.private / "host1/run")
        (stale / "STOP").touch()
        (stale / "checkpoints/step-2/part-00001.safetensors").unlink()
        before = listing(stale)
        job = self.succeed("train --resume", *flags, 4, *self.outputs, **self.apart(1, 1))
        self.assertIn("resuming after step 2", job.stderr)

        checkpoint = ("--checkpoint", self.run_folder / "checkpoints/step-4")
        job = self.succeed("inspect --json", *checkpoint, **self.apart(1, 1))
        self.assertEqual(parse_json(job.stdout)["step"], 4)
        self.succeed("export", *checkpoint, "--out", self.private / "exported", **self.apart(1, 1))
        for name in ("model.safetensors", "adapter/adapter_model.safetensors"):
            self.assertEqual(
                (self.private / "host0/exported" / name).read_bytes(), (self.out / name).read_bytes()
            )
        self.assertEqual(listing(self.private / "host1"), before)

    @unittest.skipIf(b"__asan_init" in COMMAND.read_bytes(), "the sanitizer takes memory of its own")
    def test_a_part_is_copied_only_as_far_as_the_budget_allows(self):
        """A part has 49 MiB, and the steps and validations go on while its end is on the link."""
        flags = (*self.inputs(n_inner=16384), "--mesh tensor=2 --workers 1 --steps 5 --save-every 3")
        (self.scratch / "val.bin").write_bytes(token_file(range(30)))
        flags += ("--val-data", self.scratch / "val.bin", "--val-every 1", *self.outputs)
        refusal = run("train", *flags, env={"SHARDWEAVE_MEMORY": "60M"}, **self.apart(1, 1))
        budget_mib = int(re.search(r"set SHARDWEAVE_MEMORY=(\d+)M", refusal.stderr)[1]) + 32
        self.succeed("train", *flags, env={"SHARDWEAVE_MEMORY": f"{budget_mib}M"}, **self.apart(1, 1))
        peaks_mib = [step["peak_rss_mib"] for step in metrics_of(self.out)]
        self.assertGreater(peaks_mib[-1], peaks_mib[2] + 12, "too little was copied")
        self.assertLess(peaks_mib[-1], budget_mib)
        self.succeed("inspect --checkpoint", self.out / "checkpoints/step-3")

    def test_a_slow_link_is_progress_and_a_lost_sender_is_not(self):
        """Under tensor parallelism a step sends little, so the link is slow only for the saves."""
        flags = (*self.inputs(n_inner=2048), "--mesh tensor=2 --steps 100 --save-every 1", *self.outputs)
        hosts = self.apart(1, 1, rate="20mbit")
        hosts["wrapper"] += [
            "sh",
            "-c",
            'echo $$ >"$0/rank-$OMPI_COMM_WORLD_RANK"; exec "$@"',
            str(self.scratch),
        ]
        self.job = start("train", *flags, env={"SHARDWEAVE_TIMEOUT": "2"}, **hosts)
        self.addCleanup(self.job.terminate)

        def is_arriving(step):
            return any(self.out.glob(f"checkpoints/.step-{step}.*/.part-00001*"))

        self.wait_for(lambda: is_arriving(1))
        began = time.monotonic()
        self.wait_for(lambda: is_arriving(2))
        self.assertGreater(time.monotonic() - began, 2, "the save did not outlast the time-out")
        self.pids = [int((self.scratch / "rank-0").read_text())]
        sender = int((self.scratch / "rank-1").read_text())
        os.kill(sender, signal.SIGSTOP)
        try:
            self.assert_ranks_end(time.monotonic() + 15)
        finally:
            if is_alive(sender):
                os.kill(sender, signal.SIGKILL)
        self.assertIn("rank 1 on host1 has not answered", finish(self.job).stderr)
        self.assertEqual([path.name for path in self.out.glob("checkpoints/step-*")], ["step-1"])
        self.succeed("inspect --checkpoint", self.out / "checkpoints/step-1")


if __name__ == "__main__":
    main()
