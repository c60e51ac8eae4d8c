"""`--out` alone protects a run from signals, errors and a full disk.

SW_TEST_TRIALS sets the length of the property test. The cases that need a small disk mount one, in a mount
namespace of this program's own.
"""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from support import CommandTest, finish, main, parse_json, read_tokens, run, start, token_file
from test_resume import GPT2

STEPS, STOPPED = 200, 75
SLOW = {"SHARDWEAVE_DELAY": "norm=5ms"}
SIGN = 'echo $$ >"$0/rank-${OMPI_COMM_WORLD_RANK:-0}"; exec "$@"'
ANNOUNCEMENT = r"step (\d+) has a checkpoint; the next follows in (?:(\d+)m)?(\d+)s"


class Run:
    """A run with default flags, its own copy of the data, and as many jobs as it takes."""

    def __init__(self, test, name, ranks=1, disk_kib=None):
        self.test, self.ranks, self.folder = test, ranks, test.scratch / name
        self.disk, self.data, self.metrics = (self.folder / each for each in ("disk", "data.bin", "metrics"))
        self.out = self.disk / "out"
        self.disk.mkdir(parents=True)
        shutil.copyfile(GPT2.tokens, self.data)
        self.inputs = (
            "--model",
            GPT2.model,
            "--data",
            self.data,
            "--out",
            self.out,
            "--metrics",
            self.metrics,
        )
        if disk_kib:
            test.mount(self.disk, disk_kib)

    def begin(self, *flags, env=SLOW, wrapper=()):
        self.job = start(
            f"train --steps {STEPS} --batch 2 --seq-len 16",
            *self.inputs,
            *flags,
            ranks=self.ranks,
            env=env,
            wrapper=[*wrapper, "sh", "-c", SIGN, str(self.folder)],
        )
        self.test.addCleanup(self.job.terminate)
        self.said = ""
        return self

    def n_steps(self):
        return self.metrics.read_text().count("\n") if self.metrics.exists() else 0

    def reach(self, step):
        while self.n_steps() < step and self.job.poll() is None:
            time.sleep(0.005)
        return self

    def hear(self, words):
        while words not in self.said and (line := self.job.stderr.readline()):
            self.said += line
        return words in self.said

    def send(self, number, rank=0):
        with suppress(ProcessLookupError):
            os.kill(int((self.folder / f"rank-{rank}").read_text()), number)

    def end(self):
        self.said += self.job.stderr.read()
        return finish(self.job).returncode

    def spoil_data(self):
        self.data.write_bytes(token_file([token ^ 1 for token in read_tokens(GPT2.tokens)]))

    def fill_disk(self):
        with suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(65536))

    def make_room(self):
        (self.disk / "filler").unlink(missing_ok=True)

    def resume(self):
        """Gives only the paths, and returns the step that the job went on from."""
        self.make_room()
        shutil.copyfile(GPT2.tokens, self.data)
        said = self.test.succeed("train --resume", *self.inputs, ranks=self.ranks).stderr
        return (
            STEPS
            if "already made" in said
            else max(map(int, re.findall(r"after step (\d+),", said)), default=0)
        )

    def bits(self):
        steps = map(parse_json, self.metrics.read_text().splitlines())
        numbers = [(step["step"], step["loss"], step["grad_norm"], step["lr"]) for step in steps]
        return numbers, (self.out / "model.safetensors").read_bytes()


class AutosaveTest(CommandTest):
    def mount(self, folder, kib):
        command = ["mount", "-t", "tmpfs", "-o", f"size={kib}k", "small", folder]
        if "SW_TEST_OWN_MOUNTS" not in os.environ or subprocess.run(command, check=False).returncode != 0:
            self.skipTest("a small file system cannot be mounted here")
        self.addCleanup(subprocess.run, ["umount", "--lazy", folder], check=True)

    def unbroken(self, ranks=1):
        whole = Run(self, f"whole-{ranks}", ranks).begin(env={})
        self.assertEqual(whole.end(), 0, whole.said)
        return whole.bits()


class Interruptions(AutosaveTest):
    KINDS = ("kill", "hang-up", "full disk and kill", "changed data", "kill", "term", "full disk for a while")

    def interrupt(self, job, kind, dice):
        """Returns whether the job had the chance to save its last step."""
        if kind.startswith("full disk"):
            job.fill_disk()
            if job.hear("waiting up to") and kind.endswith("kill"):
                job.send(signal.SIGKILL, dice.randrange(job.ranks))
            else:
                job.make_room()
        elif kind == "changed data":
            job.spoil_data()
        else:
            number = {"kill": signal.SIGKILL, "hang-up": signal.SIGHUP, "term": signal.SIGTERM}[kind]
            job.send(number, dice.randrange(job.ranks))
        return not kind.endswith("kill")

    def trial(self, seed, wanted):
        dice, kind = random.Random(seed), self.KINDS[seed % len(self.KINDS)]
        job = Run(self, f"trial-{seed}", dice.choice((1, 2)), disk_kib=4096)
        job.begin().reach(dice.randrange(1, STEPS - 10))
        could_save = self.interrupt(job, kind, dice)
        status, n_made = job.end(), job.n_steps()
        what = f"seed {seed}, {kind} on {job.ranks}:\n{job.said}"
        statuses = {"hang-up": STOPPED, "term": STOPPED, "changed data": 1, "full disk for a while": 0}
        if n_made < STEPS and could_save:
            self.assertEqual(status, statuses[kind], what)

        quickest_s = min(parse_json(line)["step_s"] for line in job.metrics.read_text().splitlines())
        n_kept = job.resume()
        step, minutes, seconds = ([("0", "", "1"), *re.findall(ANNOUNCEMENT, job.said)])[-1]
        # The interval is printed in whole seconds, and the steps made during a save come on top of it.
        n_in_interval = (60 * int(minutes or 0) + int(seconds) + 0.5) / quickest_s + 20
        self.assertGreaterEqual(
            n_kept, n_made if could_save else max(int(step), n_made - n_in_interval), what
        )
        self.assertTrue(job.bits() == wanted[job.ranks], what)
        self.assertFalse(list(job.out.glob("checkpoints/*")) + list(job.out.glob(".*")), what)

    def test_resuming_gives_the_unbroken_runs_bits(self):
        self.mount(self.scratch, 1 << 20)
        wanted = {ranks: self.unbroken(ranks) for ranks in (1, 2)}
        seeds = range(int(os.environ.get("SW_TEST_TRIALS", len(self.KINDS))))
        with ThreadPoolExecutor(len(self.KINDS)) as pool:
            list(pool.map(lambda seed: self.trial(seed, wanted), seeds))


class Protection(AutosaveTest):
    def test_a_run_that_is_killed_before_any_checkpoint_keeps_its_flags(self):
        flags = "--steps 40 --optimizer sgd:momentum=0.5 --lr 0.1 --seed 3 --clip-norm 0.5 --lora-rank 2"
        whole, cut = Run(self, "whole").begin(flags, env={}), Run(self, "cut").begin(flags, "--no-autosave")
        cut.reach(1).send(signal.SIGKILL)
        self.assertEqual((whole.end(), cut.end() != 0, cut.resume()), (0, True, 0))
        self.assertTrue(cut.bits() == whole.bits())

    def test_a_hang_up_leaves_a_run_under_nohup_alone(self):
        job = Run(self, "run").begin("--steps 12", wrapper=["nohup"]).reach(1)
        job.send(signal.SIGHUP)
        self.assertEqual((job.end(), job.n_steps()), (0, 12), job.said)

    def test_a_failing_validation_loses_nothing(self):
        for every, words in ((30, "the model is saved all the same"), (25, "step 25 is saved")):
            with self.subTest(words):
                held_out = self.write("held-out.bin", GPT2.tokens.read_bytes())
                job = (
                    Run(self, f"every-{every}")
                    .begin("--steps 30 --val-every", every, "--val-data", held_out)
                    .reach(1)
                )
                held_out.write_bytes(b"")
                self.assertEqual((job.end(), job.n_steps()), (1, every), job.said)
                self.assertIn(words, job.said)
                self.assertEqual((job.out / "FINISHED").exists(), every == 30)
                job.resume()
                self.assertEqual(job.n_steps(), 30)

    def test_only_checkpoints_that_were_asked_for_outlast_the_run(self):
        for flags, left in (("", []), ("--keep-checkpoints 1", ["step-30"])):
            job = Run(self, f"run{len(left)}").begin("--steps 30", flags).reach(1)
            job.send(signal.SIGTERM)
            self.assertEqual(job.end(), STOPPED, job.said)
            self.assertGreater(job.resume(), 0)
            self.assertEqual([path.name for path in job.out.glob("checkpoints/*")], left)


class Room(AutosaveTest):
    """The model takes MODEL_KIB, and a checkpoint three times as much."""

    MODEL_KIB = (GPT2.model / "model.safetensors").stat().st_size // 1024

    def test_the_final_save_waits_for_room(self):
        job = Run(self, "run", ranks=2, disk_kib=2048)
        job.metrics = job.disk / "metrics"
        job.begin("--steps 40 --no-autosave --metrics", job.metrics).reach(1).fill_disk()
        self.assertTrue(job.hear("waiting up to 30m00s"), job.said)
        self.assertIn("No space left on device", job.said)
        job.make_room()
        self.assertEqual(job.end(), 0, job.said)
        self.assertTrue((job.out / "FINISHED").exists() and (job.out / "model.safetensors").exists())
        self.assertEqual([numbers[0] for numbers in job.bits()[0]], list(range(1, 41)))

    def test_the_wait_ends_at_the_time_out_and_leaves_the_checkpoints_whole(self):
        job = Run(self, "run", ranks=3, disk_kib=4096)
        job.begin("--save-every 2 --keep-checkpoints 99 --steps 18", env={**SLOW, "SHARDWEAVE_TIMEOUT": "2"})
        job.reach(5).fill_disk()
        self.assertEqual(job.end(), 1, job.said)
        self.assertRegex(job.said, r"shardweave: the checkpoint of step \d+ was not saved .*: No space left")
        whole = re.search(r"the earlier ones are whole, up to step (\d+)", job.said)[1]
        self.assertRegex(self.succeed("inspect --checkpoint", job.out).stdout, rf"step +{whole},")
        self.assertFalse(list(job.out.glob("**/*.tmp")))

    def test_training_goes_on_while_only_the_model_fits(self):
        job = Run(self, "run", disk_kib=2048).begin().reach(1)
        job.fill_disk()
        filler = job.disk / "filler"
        os.truncate(filler, filler.stat().st_size - (self.MODEL_KIB + 80) * 1024)
        self.assertEqual(job.end(), 0, job.said)
        self.assertIn("the model still fits", job.said)

    def test_all_ranks_wait_while_not_even_the_model_fits(self):
        job = Run(self, "run", ranks=2, disk_kib=2048).begin().reach(1)
        job.fill_disk()
        filler = job.disk / "filler"
        os.truncate(filler, filler.stat().st_size - self.MODEL_KIB // 2 * 1024)
        self.assertTrue(job.hear("waiting up to"), job.said)
        job.make_room()
        self.assertEqual(job.end(), 0, job.said)

    def test_all_that_will_be_kept_needs_room_at_the_start(self):
        job = Run(self, "run", disk_kib=self.MODEL_KIB * 6 + 64)
        for flags, remedy in (("", "--no-autosave"), ("--save-every 2", "--keep-checkpoints")):
            refused = run("train --steps 4", *job.inputs, flags)
            self.assertEqual((refused.returncode, job.n_steps()), (1, 0), refused.stderr)
            self.assertRegex(refused.stderr, rf"has [\d.]+ MiB of space, and this run needs .* {remedy}")
        for flags in ("--no-autosave", "--save-every 4"):
            shutil.rmtree(job.out)
            self.succeed("train --steps 4", *job.inputs, flags)


if __name__ == "__main__":
    if "SW_TEST_OWN_MOUNTS" not in os.environ and os.system("unshare --mount true 2>/dev/null") == 0:
        os.environ["SW_TEST_OWN_MOUNTS"] = "1"
        os.execvp("unshare", ["unshare", "--mount", sys.executable, "-B", *sys.argv])
    main()
