"""What `train` promises besides PyTorch's numbers: randomness, data order, metrics and its output folder."""

import json
import math
import statistics

from support import (
    CommandTest,
    Reference,
    distance,
    main,
    parse_json,
    read_safetensors,
    read_tokens,
    read_weights,
    run,
    token_file,
)

GPT2 = Reference("gpt2")
TOKENS = read_tokens(GPT2.tokens)
SHAPE = f"--batch 5 --seq-len {GPT2.seq_len} --precision fp32"
LEARN = f"{SHAPE} --optimizer sgd --lr 0.1 --schedule constant --warmup 0"
# The weights stay as they are, so a step's loss tells only of its batch and its dropout.
STAND_STILL = f"{SHAPE} --optimizer sgd --lr 0 --weight-decay 0"
ROUNDING = {"loss": 1e-5, "grad_norm": 1e-5}


def losses(steps):
    return [step["loss"] for step in steps]


class Dropout(CommandTest):
    def test_masks_do_not_depend_on_the_layout(self):
        flags = (*GPT2.inputs, LEARN, "--steps 6 --no-shuffle --dropout 0.25 --seed 7")
        alone = self.train(*flags)
        self.assert_same_steps(self.train(*flags, ranks=3), alone, **ROUNDING)
        uneven = self.train(*flags, "--shares 1,4 --micro-batch 3 --workers 2", ranks=2)
        self.assert_same_steps(uneven, alone, **ROUNDING)

    def test_masks_change_with_the_seed_and_the_step(self):
        one_batch = self.write("one.bin", token_file(TOKENS[: 5 * GPT2.seq_len + 1]))
        flags = ("--model", GPT2.model, "--data", one_batch, STAND_STILL, "--steps 2 --no-shuffle")
        off = losses(self.train(*flags, "--dropout 0"))
        self.assertEqual(off[0], off[1])
        on = [loss for seed in (1, 2) for loss in losses(self.train(*flags, "--dropout 0.25 --seed", seed))]
        self.assertEqual(len({off[0], *on}), 5)

    def test_the_config_gives_the_rates(self):
        flags = (*GPT2.inputs, LEARN, "--steps 2 --no-shuffle --seed 3")
        self.assertEqual(losses(self.train(*flags)), losses(self.train(*flags, "--dropout 0.1")))


class Order(CommandTest):
    def test_shuffling_does_not_depend_on_the_ranks(self):
        flags = (*GPT2.inputs, LEARN, "--epochs 2 --dropout 0 --seed 11")
        alone = self.train(*flags)
        for ranks in (2, 3, 4):
            self.assert_same_steps(self.train(*flags, ranks=ranks), alone, **ROUNDING)

    def test_each_epoch_takes_every_sequence_once_in_a_new_order(self):
        flags = (*GPT2.inputs, STAND_STILL, "--epochs 2 --dropout 0")
        steps = [step for seed in (1, 2) for step in self.train(*flags, "--seed", seed, ranks=2)]
        self.assertEqual(len(steps), 16)
        epochs = [steps[first : first + 4] for first in range(0, 16, 4)]
        for epoch in epochs:
            tokens = [step["tokens"] for step in epoch]
            self.assertEqual(sum(tokens), len(TOKENS) - 1)
            self.assert_close(statistics.fmean(losses(epoch), tokens), GPT2.expected["eval"]["loss"], 1e-5)
        self.assertEqual(len({tuple(losses(epoch)) for epoch in epochs}), 4)

    def test_files_of_either_width_join_in_the_order_given(self):
        cut = 2 * GPT2.seq_len + 5
        files = (
            self.write("b.bin", token_file(TOKENS[:cut])),
            self.write("a.bin", token_file(TOKENS[cut:], True)),
        )
        expected = GPT2.expected["runs"]["sgd"]
        steps = self.train(
            "--model", GPT2.model, "--data", *files, expected["flags"], "--precision fp32", ranks=2
        )
        self.assert_same_steps(steps, expected["steps"], loss=1e-4)


class RandomStart(CommandTest):
    def start(self, seed, ranks):
        """The weights that a config alone starts from."""
        out = self.scratch / f"out-{seed}-{ranks}"
        inputs = ("--model", self.copy_model(GPT2.model, weights=False), "--data", GPT2.tokens)
        job = self.succeed("train", *inputs, STAND_STILL, "--steps 1 --seed", seed, "--out", out, ranks=ranks)
        self.assertEqual((job.stdout + job.stderr).count("random weights"), 1)
        return read_weights(out)

    def test_weights_depend_on_the_seed_alone(self):
        alone = self.start(seed=5, ranks=1)
        self.assertEqual(distance(alone, self.start(seed=5, ranks=3), alone), 0)
        self.assertGreater(distance(alone, self.start(seed=6, ranks=1), alone), 1)

    def test_weights_are_drawn_as_in_transformers(self):
        for name, values in self.start(seed=5, ranks=2).items():
            if name.endswith("bias") or "ln_" in name:
                self.assertEqual(set(values), {0.0 if name.endswith("bias") else 1.0}, name)
            else:
                n_residuals = 4 if "c_proj" in name else 1
                self.assert_close(statistics.pstdev(values, 0), 0.02 / math.sqrt(n_residuals), 0.15, name)


class Output(CommandTest):
    def test_metrics(self):
        steps = self.train(*GPT2.inputs, LEARN, "--steps 5 --no-shuffle", ranks=2)
        self.assertEqual([step["step"] for step in steps], [1, 2, 3, 4, 5])
        for step in steps:
            self.assertFalse(step.get("skipped"))
            self.assertIsInstance(step["tokens"], int)
            self.assert_close(step["lr"], 0.1, 1e-6)
            self.assertTrue(0 <= step["wait_s"] <= step["step_s"], step)
            self.assert_close(step["tokens_per_s"], step["tokens"] / step["step_s"], 1e-3)
        peaks = [step["peak_rss_mib"] for step in steps]
        self.assertEqual(peaks, sorted(peaks))
        self.assertTrue(2 < peaks[0] < 2000, peaks)

    def test_a_step_that_is_not_finite_is_skipped(self):
        model = self.copy_model(GPT2.model)
        file = model / "model.safetensors"
        header, data = read_safetensors(file)
        content = bytearray(file.read_bytes())
        at = len(content) - len(data) + header["transformer.ln_f.weight"]["data_offsets"][0]
        content[at : at + 4] = b"\xff\xff\x7f\x7f"  # the largest float: logits overflow
        file.write_bytes(content)
        out = self.scratch / "out"
        out.mkdir()
        (out / "STOP").touch()  # such a run cannot finish, but it can be stopped after two steps
        flags = ("--steps 9 --out", out, "--metrics", self.scratch / "metrics")
        self.assertEqual(
            run("train --model", model, "--data", GPT2.tokens, SHAPE, *flags, ranks=2).returncode, 75
        )
        steps = map(parse_json, (self.scratch / "metrics").read_text().splitlines())
        self.succeed("export --checkpoint", out, "--out", self.scratch / "exported")
        self.assertEqual([(step["skipped"], step["grad_norm"]) for step in steps], [(True, None)] * 2)
        self.assertEqual(read_weights(self.scratch / "exported"), read_weights(model))

    def test_the_same_command_gives_the_same_bits(self):
        results = []
        for out in (self.scratch / "first", self.scratch / "second"):
            steps = self.train(*GPT2.inputs, SHAPE, "--steps 6 --lr 0.01 --workers 2 --out", out, ranks=3)
            results.append(([(step["loss"], step["grad_norm"]) for step in steps], read_weights(out)))
        self.assertTrue(results[0] == results[1])

    def test_the_folder_keeps_the_config_and_the_shapes(self):
        out = self.scratch / "a folder"
        self.train(*GPT2.inputs, LEARN, "--steps 1 --dropout 0 --out", out, ranks=3)

        def describe(folder):
            header, _ = read_safetensors(folder / "model.safetensors")
            shapes = {name.removeprefix("transformer."): entry["shape"] for name, entry in header.items()}
            config = json.loads((folder / "config.json").read_text())
            return shapes, {"torch_dtype": "float32", **config}  # the older name of "dtype" may be added

        self.assertEqual(describe(out), describe(GPT2.model))


if __name__ == "__main__":
    main()
