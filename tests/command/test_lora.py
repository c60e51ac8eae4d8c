"""LoRA trains the adapters alone, and saves them both merged and as PEFT does."""

import json
import math

from support import CommandTest, Reference, main, parse_json, read_safetensors, read_weights, run

RANK, SCALE = 3, 2.5
LORA = f"--lora-rank {RANK} --lora-alpha {RANK * SCALE}"
# Each step takes all of the data, so its loss is what eval gives before it.
RUN = "--seq-len 37 --batch 17 --optimizer sgd --schedule constant --clip-norm 0 --dropout 0 --precision fp32"
PREFIX = "base_model.model."


def rows_of(values, width):
    return [values[start : start + width] for start in range(0, len(values), width)]


def transpose(rows):
    return list(zip(*rows, strict=True))


def product(left, right):
    columns = transpose(right)
    return [[math.fsum(x * y for x, y in zip(row, col, strict=True)) for col in columns] for row in left]


class Adapter:
    """The adapter/ of an output folder. `layers` gives each layer's A [rank, in] and B [out, rank]."""

    def __init__(self, out):
        file = out / "adapter" / "adapter_model.safetensors"
        self.config = json.loads((out / "adapter" / "adapter_config.json").read_text())
        header, _ = read_safetensors(file)
        matrices = {
            name.removeprefix(PREFIX).removeprefix("transformer."): rows_of(values, header[name]["shape"][-1])
            for name, values in read_weights(file).items()
            if name.startswith(PREFIX)
        }
        names = [name.removesuffix(".lora_A.weight") for name in matrices if name.endswith(".lora_A.weight")]
        self.layers = {n: (matrices[f"{n}.lora_A.weight"], matrices[f"{n}.lora_B.weight"]) for n in names}
        self.n_tensors = len(header)

    def change(self, layer, before, after):
        """Of a layer's weight, as [out, in]."""
        a, b = self.layers[layer]
        name = f"{layer}.weight"
        flat = [y - x for x, y in zip(before[name], after[name], strict=True)]
        return transpose(rows_of(flat, len(b))) if self.config["fan_in_fan_out"] else rows_of(flat, len(a[0]))


class Lora(CommandTest):
    def tune(self, model, out, *words, **options):
        self.out = self.scratch / out
        return self.train(*Reference(model).inputs, RUN, "--out", self.out, *words, **options)

    def assert_scaled(self, got, factor, wanted, what):
        got, wanted = [x for row in got for x in row], [factor * x for row in wanted for x in row]
        self.assertLess(math.dist(got, wanted), 1e-3 * math.hypot(*wanted), what)

    def check_saved(self, model, n_layers, *flags):
        reference = Reference(model)
        longer = self.tune(model, "longer", LORA, "--lr 0.5 --steps 4", *flags)
        steps = self.tune(model, "out", LORA, "--lr 0.5 --steps 3", *flags, ranks=3)
        self.assert_same_steps(steps, longer[:3], loss=1e-5, grad_norm=1e-4)
        self.assert_close(steps[0]["loss"], reference.expected["eval"]["loss"], 1e-5, "the first loss")
        self.assertLess(longer[3]["loss"], 0.995 * steps[0]["loss"])
        merged = self.evaluate(
            "--model", self.out, "--data", reference.tokens, "--seq-len 37 --precision fp32"
        )
        self.assert_close(merged["loss"], longer[3]["loss"], 1e-5, "the merged model's loss")

        adapter, before, after = Adapter(self.out), read_weights(reference.model), read_weights(self.out)
        self.assertEqual((len(adapter.layers), adapter.n_tensors), (n_layers, 2 * n_layers))
        self.assertEqual((adapter.config["r"], adapter.config["lora_alpha"]), (RANK, RANK * SCALE))
        self.assertEqual(adapter.config["base_model_name_or_path"], str(reference.model))
        self.assertEqual(sorted(after), sorted(before))
        changed = [name for name in sorted(before) if before[name] != after[name]]
        self.assertEqual(changed, sorted(f"{layer}.weight" for layer in adapter.layers))
        for layer, (a, b) in adapter.layers.items():
            self.assert_scaled(adapter.change(layer, before, after), SCALE, product(b, a), layer)
        return adapter.config["target_modules"]

    def test_gpt2_has_adapters_on_all_linear_layers_by_default(self):
        self.assertEqual(self.check_saved("gpt2", 8), ["c_attn", "c_proj", "c_fc"])

    def test_targets_choose_layers_by_the_ends_of_their_names(self):
        targets = ["v_proj", "1.mlp.down_proj"]
        self.assertEqual(self.check_saved("qwen2", 3, "--lora-targets", ",".join(targets)), targets)

    def test_the_first_gradient_is_the_full_one_times_a(self):
        self.tune("llama3", "full", "--lr 1 --steps 1")
        before, after = read_weights(Reference("llama3").model), read_weights(self.out)
        self.tune("llama3", "out", LORA, "--lr 1 --steps 1")
        adapter = Adapter(self.out)
        self.assertEqual(len(adapter.layers), 14)
        for layer, (a, b) in adapter.layers.items():
            self.assert_scaled(b, SCALE, product(adapter.change(layer, before, after), transpose(a)), layer)
            self.assertTrue(0.7 < max(abs(x) for row in a for x in row) * math.sqrt(len(a[0])) <= 1, layer)

    def test_unfrozen_parameters_train_whole_and_are_saved_with_the_adapters(self):
        reference = Reference("gpt2")
        patterns = "lm_head*", "*ln_f.weight", "*0.mlp.c_fc.*", "*1.attn.c_attn.bias"
        flags = " ".join(f"--unfreeze {pattern}" for pattern in patterns)
        self.tune("gpt2", "out", LORA, flags, "--lr 0.5 --steps 2", ranks=2)
        adapter, before, after = Adapter(self.out), read_weights(reference.model), read_weights(self.out)
        self.assertNotIn("h.0.mlp.c_fc", adapter.layers)
        whole = {
            "wte.weight",
            "ln_f.weight",
            "h.0.mlp.c_fc.weight",
            "h.0.mlp.c_fc.bias",
            "h.1.attn.c_attn.bias",
        }
        changed = {name for name in before if before[name] != after[name]}
        self.assertEqual(changed, whole | {f"{layer}.weight" for layer in adapter.layers})
        modules = ["transformer.wte", "lm_head", "transformer.h.0.mlp.c_fc", "transformer.ln_f"]
        self.assertEqual(adapter.config["modules_to_save"], modules)
        self.assertEqual((adapter.config["ensure_weight_tying"], adapter.config["bias"]), (True, "lora_only"))
        stored = read_weights(self.out / "adapter")
        for name, parameter in {
            "lm_head.weight": "wte.weight",
            "transformer.ln_f.bias": "ln_f.bias",
            "transformer.h.1.attn.c_attn.base_layer.bias": "h.1.attn.c_attn.bias",
        }.items():
            self.assertEqual(stored[PREFIX + name], after[parameter], name)
        losses = [
            self.evaluate("--model", model, "--data", reference.tokens, "--precision fp32")["loss"]
            for model in (self.out, self.out / "adapter")
        ]
        self.assert_close(*losses, 1e-6, "the loss of the adapter on its base")

    def test_frozen_weights_have_no_gradients_and_no_optimizer_state(self):
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 40, "head_dim": 128}
        model = self.copy_model(Reference("llama3").model, weights=False, **sizes)
        weights_mib = 40 * 1024 * (3 * 4096 + 16 * 128) * 4 / 2**20
        flags = "--json --batch 1 --seq-len 8 --precision fp32 --gflops 50 --lora-rank 8"
        peak_mib = parse_json(self.succeed("plan --model", model, flags).stdout)["peak_mib"]
        self.assertTrue(
            weights_mib < peak_mib < 1.2 * weights_mib, f"{peak_mib} for {weights_mib} of weights"
        )

    def test_wrong_flags_are_refused(self):
        for flags, words in [
            (
                "--lora-rank 2 --lora-targets proj",
                "'proj' names no linear layer of a block; they are q_proj,",
            ),
            ("--lora-rank 2 --lora-targets q_proj,lm_head", "'lm_head' names no"),
            ("--lora-rank 2 --lora-targets q_proj,", "'' names no"),
            ("--lora-rank 2000000", "the LoRA rank is 2000000"),
            ("--lora-rank 2 --lora-alpha 0", "--lora-alpha is 0"),
            ("--lora-alpha 4", "--lora-alpha needs --lora-rank"),
            ("--lora-targets q_proj", "--lora-targets needs --lora-rank"),
            ("--lora-rank 2 --freeze *lora*", "nothing to train"),
            ("--unfreeze *norm*", "--unfreeze needs --lora-rank"),
            ("--lora-rank 2 --unfreeze norm", "'norm' matches no parameter"),
            ("--lora-rank 2 --unfreeze *", "none to adapt"),
        ]:
            job = run("train", *Reference("llama3").inputs, flags)
            self.assertEqual(job.returncode, 2, flags)
            self.assertIn(words, job.stderr)

    def test_a_bf16_folder_has_the_tokenizer_files_and_an_fp32_adapter(self):
        reference = Reference("llama3")
        model = self.copy_model(reference.model)
        (model / "additional_chat_templates").mkdir()
        names = ["tokenizer.model", "chat_template.jinja", "additional_chat_templates/tool_use.jinja"]
        for name in names:
            (model / name).write_text(name)
        out = self.scratch / "out"
        self.train(
            "--model", model, "--data", reference.tokens, LORA, "--steps 1 --save-dtype bf16 --out", out
        )
        self.assertEqual([(out / name).read_text() for name in names], names)
        header, _ = read_safetensors(out / "model.safetensors")
        self.assertEqual({entry["dtype"] for entry in header.values()}, {"BF16"})
        self.assertEqual(len(Adapter(out).layers), 14)

    def test_an_output_folder_that_holds_an_adapter_is_refused(self):
        self.tune("llama3", "out", LORA, "--steps 1")
        (self.out / "model.safetensors").unlink()
        job = run("train", *Reference("llama3").inputs, "--out", self.out)
        self.assertEqual(job.returncode, 1)
        self.assertIn("already holds 'adapter/adapter_model.safetensors'", job.stderr)


if __name__ == "__main__":
    main()
