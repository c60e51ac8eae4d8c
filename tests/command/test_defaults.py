"""The rates and the decay that `train` chooses, and the runs of release 0.1.0, which keep their own."""

import json
import math
import shutil
from pathlib import Path

from support import DATA, CommandTest, Reference, distance, main, parse_json, read_weights, run
from test_resume import ResumeTest, bits_of, listing, metrics_of

MODEL = Reference("gpt2-untied")
START = read_weights(MODEL.model)
SHORT = "--batch 5 --seq-len 37 --precision fp32 --dropout 0 --schedule constant"
OPTIMIZERS = "adadelta adafactor adagrad adam adamax adamw asgd muon nadam radam rmsprop rprop sgd"
TABLES_AND_HEAD = ("wte.weight", "wpe.weight", "lm_head.weight")
VECTORS = [name for name in START if "ln_" in name or name.endswith("bias")]


class DefaultsTest(CommandTest):
    def tune(self, *flags, steps=1, **options):
        """Returns the saved weights, and keeps the job and its metrics."""
        out = self.out = self.scratch / "out"
        shutil.rmtree(out, ignore_errors=True)
        places = ("--out", out, "--metrics", out / "metrics.jsonl")
        self.job = self.succeed("train", *MODEL.inputs, SHORT, "--steps", steps, *flags, *places, **options)
        self.steps = metrics_of(out)
        return read_weights(out)

    def assert_moved(self, weights, name, wanted):
        """Adam's first step moves a weight by the rate, whatever its gradient."""
        moved = max(abs(new - old) for new, old in zip(weights[name], START[name], strict=True))
        self.assert_close(moved, wanted, 0.02, name)


class Rates(DefaultsTest):
    def test_naming_adamw_changes_nothing(self):
        self.assertTrue(self.tune(steps=2) == self.tune("--optimizer AdamW:beta1=0.9,", steps=2))
        self.assert_moved(self.tune("--optimizer adamw:beta2=0.95"), "ln_f.bias", 5e-5)
        self.assertEqual(self.steps[0]["lr"], 5e-5)
        self.assertIn("adamw at a peak rate of 5e-05, the default for trained weights", self.job.stderr)

    def test_no_optimizer_moves_trained_weights_much_further_than_adamw(self):
        usual = distance(self.tune(steps=20), START, START)
        others = ("muon:adjust_lr_fn=match_rms_adamw", "rmsprop:momentum=0.9", "sgd:momentum=0.9")
        for optimizer in (*OPTIMIZERS.split(), *others):
            with self.subTest(optimizer):
                moved = distance(self.tune("--optimizer", optimizer, steps=20), START, START)
                self.assertTrue(0 < moved < 3 * usual, moved / usual)

    def test_a_given_rate_counts_and_the_flag_comes_first(self):
        for flags, wanted in (
            ("--optimizer adamw:lr=0.003", 0.003),
            ("--lr 0.002 --optimizer adam:lr=1", 0.002),
        ):
            self.assert_moved(self.tune(flags), "ln_f.bias", wanted)
            self.assertEqual(self.steps[0]["lr"], wanted)

    def test_random_weights_have_the_rates_of_torch(self):
        model = self.copy_model(MODEL.model, weights=False)
        for optimizer, wanted in (("adamw", 1e-3), ("nadam", 2e-3), ("adadelta", 1)):
            self.tune("--model", model, "--optimizer", optimizer)
            self.assertEqual(self.steps[0]["lr"], wanted)

    def test_adapters_have_a_higher_rate(self):
        for optimizer in ("", "--optimizer adamw:beta2=0.95"):
            self.tune("--lora-rank 2", optimizer)
            adapters = read_weights(self.out / "adapter")
            moved = max(abs(x) for name in adapters if "lora_B" in name for x in adapters[name])
            self.assert_close(moved, 2e-4, 0.02)
            self.assertIn("0.0002, the default for LoRA", self.job.stderr)

    def test_parameters_that_train_whole_beside_them_do_not(self):
        flags = "--lora-rank 2 --unfreeze lm_head.* --unfreeze *.ln_f.* --weight-decay 0"
        for rate, wanted in (("", 5e-5), ("--lr 0.003", 0.003)):
            weights = self.tune(flags, rate)
            for name in ("lm_head.weight", "ln_f.bias"):
                self.assert_moved(weights, name, wanted)

    def test_an_adapter_as_the_model_counts_as_trained(self):
        self.tune("--lora-rank 2")
        adapter = shutil.move(self.out / "adapter", self.scratch)
        for flags, wanted in (("", 5e-5), ("--lora-rank 2", 2e-4)):
            self.tune("--model", Path(adapter), flags)
            self.assertEqual(self.steps[0]["lr"], wanted)

    def test_a_warm_up_that_outlasts_the_run_is_named(self):
        self.tune("--warmup 3", steps=4)
        self.assertNotIn("--warmup", self.job.stderr)
        self.tune("--warmup 100", steps=4, ranks=2)
        self.assertEqual(self.job.stderr.count("--warmup is 100 steps and the run has only 4"), 1)

    def test_plan_has_the_same_optimizer(self):
        flags = ("plan --json --gflops 50 --model", MODEL.model, "--optimizer")
        sizes = [
            parse_json(self.succeed(*flags, name).stdout)["state_mib"] for name in ("sgd", "muon", "adamw")
        ]
        self.assertTrue(sizes[0] < sizes[1] < sizes[2], sizes)


class Decay(DefaultsTest):
    def test_norms_and_biases_are_spared_however_it_is_spelt(self):
        for name, spellings in {
            "sgd": ("--weight-decay 0.5", "--optimizer sgd:weight_decay=0.5"),
            "adamw": ("--weight-decay 0.01", "--optimizer adamw:weight_decay=0.01", ""),
            "muon": ("--weight-decay 0.1", ""),
        }.items():
            with self.subTest(name):
                flags = ("--lr 0.01 --optimizer", name)
                without = self.tune(*flags, "--weight-decay 0")
                first, *others = (self.tune(*flags, spelling) for spelling in spellings)
                self.assertTrue(all(other == first for other in others))
                self.assertEqual(sorted(key for key in START if first[key] == without[key]), sorted(VECTORS))


class Muon(DefaultsTest):
    FLAGS = "--lr 0.02 --weight-decay 0 --optimizer"

    def test_embeddings_and_the_head_go_to_adamw_at_its_own_rate(self):
        for optimizer, wanted in (("muon", 5e-5), ("muon:adamw_lr=3e-4", 3e-4)):
            weights = self.tune(self.FLAGS, optimizer, ranks=2)
            adamw = self.tune("--weight-decay 0 --lr", wanted, ranks=2)
            for name in (*TABLES_AND_HEAD, "ln_f.weight"):
                self.assertLess(
                    math.dist(weights[name], adamw[name]), 1e-3 * math.dist(START[name], adamw[name])
                )
            self.assertGreater(distance(weights, START, ["h.0.mlp.c_fc.weight"]), 0.02)

    def test_inspect_names_it(self):
        self.tune("--optimizer muon --save-every 1")
        self.assertRegex(self.succeed("inspect --checkpoint", self.out).stdout, r"optimizer +muon")

    def test_the_schedule_scales_that_rate_too(self):
        """The first step has a rate of 0, and the second a quarter of the peak on the same batch."""
        weights = self.tune(self.FLAGS, "muon --warmup 4 --batch 17", steps=2)
        for name in TABLES_AND_HEAD:
            self.assert_moved(weights, name, 5e-5 / 4)


class Released(ResumeTest):
    """What release 0.1.0 saved after three steps of six, and how it went on. These files never change."""

    FOLDER = DATA / "release-0.1.0"
    EXPECTED = json.loads((FOLDER / "expected.json").read_text())
    INPUTS = ("--model", FOLDER / "model", "--data", MODEL.tokens)

    def take(self, name):
        out = self.scratch / "cut"
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(self.FOLDER / name, out)
        return out, self.EXPECTED[name]

    def assert_ended_as_it_did(self, name, out):
        self.assert_same_steps(
            metrics_of(out), self.EXPECTED[name]["later_steps"], loss=1e-5, grad_norm=1e-4, lr=1e-12
        )
        got = read_weights(out / "adapter" if name == "lora" else out)
        wanted = read_weights(self.FOLDER / f"{name}.safetensors")
        start = read_weights(self.FOLDER / "model")
        for key in wanted:
            # The keys' bias has no gradient but rounding noise, which Adam amplifies.
            if "c_attn.bias" not in key:
                moved = math.dist(wanted[key], start.get(key, [0] * len(wanted[key])))
                self.assertLessEqual(math.dist(got[key], wanted[key]), 2e-3 * moved, key)

    def test_it_goes_on_with_its_own_settings(self):
        for name in ("default", "named", "muon", "lora"):
            for ranks, flags in ((1, self.EXPECTED[name]["flags"]), (2, "--steps 6 --precision fp32")):
                with self.subTest(name, flags=flags):
                    out, _ = self.take(name)
                    self.resume(*self.INPUTS, flags, ranks=ranks)
                    self.assert_ended_as_it_did(name, out)

    def test_so_do_the_checkpoints_that_it_saves_from_then_on(self):
        for name in ("named", "muon"):
            with self.subTest(name):
                out, expected = self.take(name)
                self.resume(*self.INPUTS, expected["flags"], "--save-every 1")
                wanted = bits_of(out)
                for step in (5, 6):
                    shutil.rmtree(out / f"checkpoints/step-{step}")
                (out / "FINISHED").unlink()
                self.assertIn("resuming after step 4", self.resume(*self.INPUTS).stderr)
                self.assertTrue(bits_of(out) == wanted)

    def test_text_that_now_gives_other_tokens_needs_consent(self):
        out, expected = self.take("text")
        model = self.copy_model(self.FOLDER / "text-model", weights=False)
        shutil.copy(DATA / "tokenizers/gpt2/tokenizer.json", model)
        data = ("--data", self.FOLDER / "records.jsonl", "--cache", self.scratch / "cache")
        flags = ("--model", model, *data, expected["flags"])
        before = listing(out / "checkpoints")
        job = run("train --resume", *flags, *self.into("cut"), ranks=2)
        self.assertEqual((job.returncode, listing(out / "checkpoints")), (1, before))
        self.assertRegex(job.stderr, "--accept-changes: the data has changed")
        job = self.resume(*flags, "--accept-changes --save-every 6", ranks=2)
        self.assertIn("going on with batch 4 of 6 in epoch 1", job.stderr)
        self.assertEqual(
            [step["lr"] for step in metrics_of(out)], [step["lr"] for step in expected["later_steps"]]
        )
        facts = parse_json(self.succeed("inspect --json --checkpoint", out).stdout)["facts"]
        self.assertEqual(facts["--seq-len"], "256")


if __name__ == "__main__":
    main()
