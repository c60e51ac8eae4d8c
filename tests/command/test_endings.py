"""Runs that diverge, and what `--resume` makes of a run that has finished."""

import math
import shutil
import struct

from support import main, read_tokens, read_weights, run, token_file
from test_resume import GPT2, ResumeTest, bits_of, listing, metrics_of

SMALL = (*GPT2.inputs, "--batch 2 --seq-len 16 --precision fp32")
SGD = (*SMALL, "--optimizer sgd --schedule constant --lr 0.01")
RUIN = "--accept-changes --lr 1e30"


def checkpoints_of(out):
    return sorted(int(path.name.removeprefix("step-")) for path in out.glob("checkpoints/step-*"))


class EndingTest(ResumeTest):
    def setUp(self):
        super().setUp()
        self.out = self.scratch / "cut"

    def fail_with(self, words, *flags, **options):
        job = run("train", *flags, *self.into("cut"), **options)
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertIn(words, job.stderr)


class Divergence(EndingTest):
    def start_well(self, *flags, **options):
        """Four good steps of a run that has not finished."""
        self.resume(*SGD, "--steps 4 --save-every 2", *flags, **options)
        for name in ("FINISHED", "model.safetensors"):
            (self.out / name).unlink()

    def assert_recovers(self, **options):
        job = self.resume(*GPT2.inputs, "--accept-changes --lr 0.02 --steps 8", **options)
        self.assertIn("resuming after step 4", job.stderr)
        self.assertEqual([step.get("skipped") for step in metrics_of(self.out)], [None] * 8)
        self.assertTrue(all(math.isfinite(sum(values)) for values in read_weights(self.out).values()))

    def test_the_checkpoint_from_before_the_trouble_stays_and_is_resumed(self):
        for keep, ranks in ((3, 2), (1, 1)):
            with self.subTest(keep):
                shutil.rmtree(self.out, ignore_errors=True)
                self.start_well("--keep-checkpoints", keep, ranks=ranks)
                flags = ("--resume --steps 99 --save-every 1", *GPT2.inputs, RUIN)
                self.fail_with("a lower --lr goes on from step 4", *flags, ranks=ranks)
                self.assertEqual(checkpoints_of(self.out)[-1], 4)
                self.assert_recovers(ranks=ranks)

    def test_a_run_that_was_stopped_in_trouble_goes_back(self):
        self.start_well()
        stop_later = 'while kill -0 $$; do [ -d "$0/checkpoints/step-9" ] && exec touch "$0/STOP"; sleep 0.01'
        stop_later += '; done & exec "$@"'
        job = run(
            "train --resume --steps 99 --save-every 1",
            *GPT2.inputs,
            RUIN,
            *self.into("cut"),
            env={"SHARDWEAVE_DELAY": "norm=20ms"},
            wrapper=["sh", "-c", stop_later, str(self.out)],
        )
        self.assertEqual(job.returncode, 75, job.stderr)
        self.assert_recovers()

    def test_a_model_whose_loss_is_not_finite_is_not_saved(self):
        for steps in (1, 5):
            with self.subTest(steps):
                self.fail_with("the model's loss is not finite", *SGD, "--lr 1e30 --steps", steps)
                self.assertEqual({path.name for path in self.out.glob("[FMm]*")}, {"metrics.jsonl"})
        self.assertEqual(run("train", *SGD, "--lr 1e30 --steps 1", ranks=2).returncode, 1)
        self.resume(*GPT2.inputs, "--lr 0.01")
        self.assertTrue(bits_of(self.out) == bits_of(self.whole_run(*SGD, "--steps 5")))

    def spoilt_model(self):
        model = self.copy_model(GPT2.model)
        path = model / "model.safetensors"
        weights = read_weights(model)["ln_f.weight"]
        path.write_bytes(
            path.read_bytes().replace(weights.tobytes(), struct.pack("<f", math.nan) * len(weights))
        )
        return "--model", model, "--data", GPT2.tokens

    def test_a_run_of_skipped_steps_fails(self):
        model = self.spoilt_model()
        self.fail_with("nothing was learnt", *model, "--batch 2 --seq-len 16 --steps 3")
        self.assertFalse((self.out / "FINISHED").exists())

    def test_eval_fails_on_such_a_model(self):
        job = run("eval --json", *self.spoilt_model(), ranks=2)
        self.assertEqual((job.returncode, job.stdout), (1, ""))
        self.assertIn("is not finite", job.stderr)

    def test_a_validation_that_ends_far_worse_is_named(self):
        one_token, another = (self.write(f"{token}.bin", token_file([token] * 65)) for token in (1, 2))
        flags = (
            "--model",
            GPT2.model,
            "--data",
            one_token,
            "--seq-len 16 --lr 0.01 --steps 30 --val-every 1",
        )
        self.assertNotIn("warning", self.succeed("train", *flags, "--val-data", one_token).stderr)
        said = self.resume(*flags, "--val-data", another).stderr
        best = min(metrics_of(self.out), key=lambda step: step["val_loss"])
        self.assertIn(f"far worse than its {best['val_loss']:.4f} after step {best['step']}", said)

    def test_a_finite_loss_far_worse_than_guessing_fails_and_replaces_no_model(self):
        self.resume(*SGD, "--steps 4 --save-every 1")
        good = bits_of(self.out)[1]
        self.fail_with(
            "far worse than guessing", "--resume --steps 9 --accept-changes --lr 300", *GPT2.inputs
        )
        self.assertTrue(bits_of(self.out)[1] == good)
        self.assert_recovers()
        self.assertIn("worse than guessing", self.succeed("train", *SGD, "--steps 1 --lr 300").stderr)

    def test_a_checkpoint_of_the_very_step_that_went_wrong_is_set_aside(self):
        self.out.mkdir()
        (self.out / "STOP").touch()
        self.assertEqual(run("train", *SGD, "--steps 5 --warmup 1 --lr 1e30 --out", self.out).returncode, 75)
        advised = (*GPT2.inputs, "--accept-changes --lr 0.01")
        self.fail_with("a lower --lr starts again", "--resume", *advised)
        self.succeed("inspect --checkpoint", self.out / "checkpoints/step-2.diverged")
        self.resume(*advised)
        self.assertTrue(bits_of(self.out) == bits_of(self.whole_run(*SGD, "--steps 5 --warmup 1")))

    def test_setting_aside_spares_an_earlier_checkpoint_of_that_name(self):
        earlier = self.out / "checkpoints/step-2.diverged"
        earlier.mkdir(parents=True)
        (earlier / "manifest.json").write_text("earlier")
        (self.out / "STOP").touch()
        self.assertEqual(run("train", *SGD, "--steps 5 --warmup 1 --lr 1e30 --out", self.out).returncode, 75)
        self.fail_with("a lower --lr starts again", "--resume", *GPT2.inputs, "--accept-changes --lr 0.01")
        self.succeed("inspect --checkpoint", self.out / "checkpoints/step-2.diverged-2")
        self.assertEqual((earlier / "manifest.json").read_text(), "earlier")

    def test_a_trace_that_cannot_be_written_fails_even_a_short_run(self):
        self.fail_with("cannot write the trace", *SGD, "--steps 2", env={"SHARDWEAVE_TRACE": "/dev/full"})
        self.assertTrue((self.out / "FINISHED").exists())


class Finished(EndingTest):
    def test_an_old_checkpoint_is_not_taken_for_the_end(self):
        self.resume(*SGD, "--steps 7 --save-every 3")
        for step in (6, 7):
            shutil.rmtree(self.out / f"checkpoints/step-{step}")
        for mark in ((self.out / "FINISHED").read_text(), "7\n"):  # the second is as release 0.1.0 wrote it
            (self.out / "FINISHED").write_text(mark)
            before = listing(self.out)
            self.assertIn("stays as it is", self.resume(*GPT2.inputs, "--steps 7").stderr)
            self.fail_with("its newest checkpoint is of step 3", "--resume --steps 9", *GPT2.inputs)
            self.assertEqual(listing(self.out), before)
        said = self.resume(*GPT2.inputs, "--steps 9 --accept-changes").stderr
        self.assertIn("the run ended at step 7, and goes back to step 3", said)
        self.assertTrue(bits_of(self.out) == bits_of(self.whole_run(*SGD, "--steps 9")))

    def test_another_run_is_not_reported_as_done(self):
        flags = (*SMALL, "--steps 3 --optimizer sgd:momentum=0.9 --freeze *.wpe.* --freeze *.ln_f.*")
        other_data = self.write("other.bin", token_file(read_tokens(GPT2.tokens)[::-1]))
        other_model = self.copy_model(GPT2.model, layer_norm_epsilon=0.01)
        self.resume(*flags)
        before = listing(self.out)
        for same in (flags, GPT2.inputs, (*GPT2.inputs, "--optimizer sgd:momentum=9e-1 --lr 1e-3")):
            self.assertIn("stays as it is", self.resume(*same).stderr)
        changes = {
            "the data": ("--model", GPT2.model, "--data", other_data, "--accept-changes"),
            "the model's config.json": ("--model", other_model, "--data", GPT2.tokens),
            "the digest of the model's weights": (
                "--model",
                self.copy_model(self.out),
                "--data",
                GPT2.tokens,
            ),
            "--lr": (*GPT2.inputs, "--lr 0.5"),
            "--save-dtype": (*GPT2.inputs, "--save-dtype bf16"),
            "--seed": (*GPT2.inputs, "--seed 1"),
            "--freeze": (*GPT2.inputs, "--freeze *.wpe.*"),
            "the optimizer's name": (*GPT2.inputs, "--optimizer adamw"),
            "the optimizer's options": (*GPT2.inputs, "--weight-decay 0.1"),
        }
        for name, change in changes.items():
            with self.subTest(name):
                self.fail_with(f"They differ in this: {name}", "--resume", *change)
        self.assertEqual(listing(self.out), before)

    def test_a_longer_run_that_is_killed_goes_on_with_its_own_flags(self):
        self.resume(*SGD, "--steps 3 --save-every 99")
        shutil.copytree(self.out, self.scratch / "whole")
        longer = (*GPT2.inputs, "--steps 40 --accept-changes --lr 0.02")
        self.resume(*longer, name="whole")
        kill_later = 'while kill -0 $$; do grep -qs "^{.step.: 5," "$0" && kill -9 $$; sleep 0.01; done'
        wrapper = ["sh", "-c", kill_later + ' & exec "$@"', str(self.out / "metrics.jsonl")]
        job = run(
            "train --resume",
            *longer,
            *self.into("cut"),
            env={"SHARDWEAVE_DELAY": "norm=20ms"},
            wrapper=wrapper,
        )
        self.assertIn(job.returncode, (-9, 137), job.stderr)
        self.assertIn("resuming after step 3", self.resume(*GPT2.inputs).stderr)
        self.assertTrue(bits_of(self.out) == bits_of(self.scratch / "whole"))

    def test_changes_cannot_be_accepted_without_steps_to_make(self):
        self.resume(*SGD, "--steps 3 --save-every 3")
        self.fail_with("is not this one", "--resume --accept-changes --lr 0.5", *GPT2.inputs)

    def test_a_longer_run_does_not_multiply_the_rate_unasked(self):
        self.resume(*SMALL, "--steps 50 --save-every 50 --lr 1e-3")
        before, words = listing(self.out), "multiplies the rate by 25, from 2.00e-05 to 5.00e-04"
        self.fail_with(words, "--resume --steps 100", *GPT2.inputs)
        self.assertEqual(listing(self.out), before)
        self.assertIn(words, self.resume(*GPT2.inputs, "--steps 100 --accept-changes").stderr)
        self.assertEqual(metrics_of(self.out)[50]["lr"], 5e-4)
        self.assertNotIn("multiplies", self.resume(*GPT2.inputs, "--steps 101").stderr)
        self.assertIn("multiplies the rate by 2.91", self.resume(*GPT2.inputs, "--steps 104").stderr)


if __name__ == "__main__":
    main()
