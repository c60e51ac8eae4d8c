"""Model folders as they come, with adapters and all of their tokenizer's files, and as they are saved."""

import json
import shutil

from support import DATA, TESTS, CommandTest, Reference, main, read_tokens, read_weights, run

PEFT = json.loads((DATA / "adapters" / "expected.json").read_text())
LLAMA = Reference("llama3")
EXACT = "--seq-len 37 --precision fp32"
# Each step takes all of the data, so its loss is what eval gives before it.
STEPS = f"{EXACT} --batch 17 --optimizer sgd --lr 0.1 --schedule constant --dropout 0"


def read_json(path):
    return json.loads(path.read_text())


def saved_files(folder):
    """Those of the model, without what a run leaves beside them."""
    skipped = {"checkpoints", "FINISHED", "report.html"}
    names = {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
    return {name: (folder / name).read_bytes() for name in names if name.parts[0] not in skipped}


class Adapters(CommandTest):
    def loss(self, model, reference=LLAMA, **options):
        return self.evaluate("--model", model, "--data", reference.tokens, EXACT, **options)["loss"]

    def tune(self, model, out, *words, **options):
        return self.train("--model", model, "--data", LLAMA.tokens, STEPS, "--out", out, *words, **options)

    def refused(self, status, cause, *words):
        job = run(*words)
        self.assertEqual(job.returncode, status, job.stderr)
        self.assertIn(cause, job.stderr)

    def test_losses_are_those_of_peft(self):
        for name, case in PEFT.items():
            base = Reference(case["base"])
            adapter = self.copy_adapter(name, base.model)
            ranks = 3 if name in ("patterns", "tables") else 1
            self.assert_close(self.loss(adapter, base, ranks=ranks), case["loss"], 1e-5, name)

    def test_an_adapter_beside_weights_is_applied_once(self):
        folder = self.copy_adapter("patterns", "nowhere/at-all")
        shutil.copytree(LLAMA.model, folder, dirs_exist_ok=True)
        self.assert_close(self.loss(folder), PEFT["patterns"]["loss"], 1e-5)
        for name, flags in ("whole", ""), ("lora", "--lora-rank 2"):
            out = self.scratch / name
            steps = self.tune(folder, out, flags, "--steps 2 --lr 0")
            self.assert_close(steps[0]["loss"], PEFT["patterns"]["loss"], 1e-5, name)
            self.assert_close(self.loss(out), PEFT["patterns"]["loss"], 1e-5, name)
            self.assertEqual((out / "adapter").exists(), name == "lora")
        self.assert_close(self.loss(out / "adapter"), PEFT["patterns"]["loss"], 1e-5)

    def test_export_merges_an_adapter_and_generate_applies_it(self):
        adapter, out = self.copy_adapter("untied", LLAMA.model), self.scratch / "out"
        shutil.copy(TESTS.parent / "demo" / "tokenizer.json", adapter)
        self.succeed("export --model", adapter, "--out", out)
        self.assert_close(self.loss(out), PEFT["untied"]["loss"], 1e-5)
        self.assertIs(read_json(out / "config.json")["tie_word_embeddings"], False)
        base = self.copy_model(LLAMA.model)
        shutil.copy(adapter / "tokenizer.json", base)
        texts = [
            self.succeed("generate --prompt 123 --temperature 0 --max-tokens 20 --model", model).stdout
            for model in (adapter, out, base)
        ]
        self.assertEqual(texts[0], texts[1])
        self.assertNotEqual(texts[0], texts[2])
        self.refused(2, "needs --checkpoint", "export --model", base, "--out", self.scratch / "other")

    def test_lora_trains_the_adapter_further_on_the_same_base(self):
        adapter, out = self.copy_adapter("patterns", LLAMA.model), self.scratch / "out"
        flags = "--lora-rank 2 --unfreeze *embed* --save-every 2"
        longer = self.tune(adapter, self.scratch / "longer", flags, "--steps 4")
        self.assert_close(longer[0]["loss"], PEFT["patterns"]["loss"], 1e-5, "the first loss")
        self.tune(adapter, out, flags, "--steps 2", ranks=2)
        self.tune(adapter, out, "--save-every 2 --steps 3 --resume")
        for model in out, out / "adapter":
            self.assert_close(self.loss(model), longer[3]["loss"], 1e-5, model)
        config = read_json(out / "adapter" / "adapter_config.json")
        self.assertEqual((config["base_model_name_or_path"], config["r"]), (str(LLAMA.model), 2))
        before, after = read_weights(adapter), read_weights(out / "adapter")
        self.assertEqual([name for name in before if before[name] == after[name]], [])
        self.succeed("export --checkpoint", out, "--out", self.scratch / "exported")
        self.assertEqual(saved_files(self.scratch / "exported"), saved_files(out))

    def test_what_cannot_be_applied_is_refused_by_name(self):
        for changes, cause in [
            ({"use_dora": True}, "use_dora is true"),
            ({"peft_type": "IA3"}, 'peft_type is "IA3"'),
            ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
            ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
            ({"trainable_token_indices": [1]}, "trainable_token_indices"),
            ({"not_yet_invented": 1}, "not_yet_invented"),
            ({"rank_pattern": {"(": 1}}, "regular expression"),
            ({"r": 3}, "make it [3, 12]"),
            ({"modules_to_save": ["input_layernorm"]}, "lacks 'model.layers.0.input_layernorm.weight'"),
            ({"base_model_name_or_path": None}, "base_model_name_or_path is null"),
            ({"base_model_name_or_path": "./gone"}, "needs the base model './gone'"),
            ({"base_model_name_or_path": str(Reference("gpt2").model)}, "has no place"),
            ({"base_model_name_or_path": str(self.copy_model(LLAMA.model, weights=False))}, "has no weights"),
        ]:
            adapter = self.copy_adapter("patterns", LLAMA.model, **changes)
            self.refused(1, cause, "eval --model", adapter, "--data", LLAMA.tokens)

    def test_flags_that_do_not_fit_the_adapter_are_refused(self):
        for name, flags, cause in [
            ("patterns", "--lora-rank 4", "has the LoRA rank 2 and alpha 5"),
            ("patterns", "--lora-rank 2 --lora-alpha 2", "has the LoRA rank 2 and alpha 5"),
            ("patterns", "--lora-rank 2 --lora-targets q_proj", "other layers"),
            ("patterns", "--lora-rank 2 --unfreeze *q_proj*", "cannot be unfrozen"),
            ("tables", "--lora-rank 2", "on the embedding or the head"),
        ]:
            adapter = self.copy_adapter(name, LLAMA.model)
            self.refused(2, cause, "train --model", adapter, "--data", LLAMA.tokens, flags)

    def test_no_adapter_is_left_with_weights_that_are_not_its_own(self):
        out, adapter = self.scratch / "out", self.copy_adapter("patterns", LLAMA.model)
        self.tune(LLAMA.model, out, "--steps 1 --save-every 1")
        shutil.copytree(adapter, out / "adapter")
        shutil.copy(adapter / "adapter_config.json", out)
        self.refused(1, "holds an adapter", "train", *LLAMA.inputs, STEPS, "--resume --steps 2 --out", out)
        (out / "adapter_config.json").unlink()
        self.tune(LLAMA.model, out, "--steps 2 --resume")
        self.assertEqual(list((out / "adapter").iterdir()), [])


class Tokenizers(CommandTest):
    def test_a_tokenizer_saved_after_a_truncating_call_gives_all_of_the_ids(self):
        folder = shutil.copytree(DATA / "tokenizers" / "gpt2", self.scratch / "model")
        described = read_json(folder / "tokenizer.json")
        described["truncation"] = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst"}
        described["padding"] = {"strategy": {"Fixed": 999}, "pad_id": 600, "pad_token": "<|endoftext|>"}
        (folder / "tokenizer.json").write_text(json.dumps(described))
        case = read_json(folder / "expected.json")["cases"][6]
        text, out = self.write("text.txt", case["text"].encode()), self.scratch / "tokens.bin"
        self.succeed("tokenize --no-separator --model", folder, "--out", out, text)
        self.assertEqual(read_tokens(out), case["ids"])


if __name__ == "__main__":
    main()
