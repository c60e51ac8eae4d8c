"""Model folders as they come, with adapters and all of their tokenizer's files, and as they are saved."""

import json
import os
import shutil
from pathlib import Path

from support import DATA, TESTS, CommandTest, Reference, main, read_tokens, read_weights, run

PEFT = json.loads((DATA / "adapters" / "expected.json").read_text())
LLAMA = Reference("llama3")
BYTES = TESTS.parent / "demo" / "tokenizer.json"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
EXACT = "--seq-len 37 --precision fp32"
# Each step takes all of the data, so its loss is what eval gives before it.
STEPS = f"{EXACT} --batch 17 --optimizer sgd --lr 0.1 --schedule constant --dropout 0"


def conversation(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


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
        shutil.copy(BYTES, adapter)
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
        adapter, out = self.copy_adapter("patterns", os.path.relpath(LLAMA.model)), self.scratch / "out"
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

    def test_an_adapter_takes_the_tokenizer_of_its_base_unless_it_has_one(self):
        base = self.copy_model(Reference("gpt2").model)
        shutil.copy(BYTES, base)
        (base / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }};{% endfor %}")
        adapter = self.copy_adapter("biases", base)
        data = self.write("chats.jsonl", json.dumps(conversation("a", "b")).encode())

        def ids():
            job = self.succeed(
                "data --json --model", adapter, "--data", data, "--cache", self.scratch / "cache"
            )
            return bytes(json.loads(job.stdout)["ids"])

        self.assertEqual(ids(), b"a;b;")
        template = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
        (adapter / "tokenizer_config.json").write_text(
            json.dumps({"chat_template": template, "eos_token": "!"})
        )
        self.assertEqual(ids(), b"a!b!")


class Endings(CommandTest):
    """A base model, whose only end token is <|endoftext|>, learns conversations in ChatML."""

    def setUp(self):
        super().setUp()
        self.base = self.copy_model(
            LLAMA.model, weights=False, hidden_size=36, vocab_size=603, eos_token_id=600
        )
        shutil.copy(DATA / "tokenizers" / "smollm2" / "tokenizer.json", self.base)
        self.template, self.out = self.write("chatml.jinja", CHATML.encode()), self.scratch / "out"
        records = [conversation("one", "The loom"), conversation("two", "is idle")]
        self.data = self.write("chats.jsonl", "\n".join(map(json.dumps, records)).encode())

    def tune(self, *words, **options):
        flags = ("--cache", self.scratch / "cache", "--lr 0.02 --out", self.out)
        self.train("--model", self.base, "--data", self.data, *flags, *words, **options)
        return read_json(self.out / "generation_config.json")

    def generate(self, *words):
        return self.succeed("generate --temperature 0 --max-tokens 40 --model", self.out, *words).stdout

    def test_a_base_model_tuned_on_conversations_stops_by_itself(self):
        shutil.copy(self.template, self.base / "chat_template.jinja")
        generation = self.tune("--steps 80")
        self.assertEqual(generation, {"bos_token_id": 1, "eos_token_id": [600, 602], "pad_token_id": 0})
        self.assertEqual(self.generate("--chat --prompt one"), "The loom\n")
        prompt = "<|im_start|>user\ntwo<|im_end|>\n<|im_start|>assistant\n"
        self.assertEqual(self.generate("--prompt", Path(prompt)), f"{prompt}is idle\n")
        (self.out / "generation_config.json").unlink()
        self.assertIn("is idle<|im_end|>", self.generate("--prompt", Path(prompt)))

    def test_the_template_that_was_used_is_saved_and_exported(self):
        (self.base / "tokenizer_config.json").write_text('{"chat_template": "old", "model_max_length": 9}')
        (self.base / "generation_config.json").write_text('{"eos_token_id": [5, 600], "top_k": 3}')
        (self.base / "additional_chat_templates").mkdir()
        (self.base / "additional_chat_templates" / "tool_use.jinja").write_text("old")
        shutil.copytree(self.base / "additional_chat_templates", self.out / "additional_chat_templates")
        generation = self.tune(
            "--steps 1 --save-every 1 --lora-rank 2 --chat-template", self.template, ranks=2
        )
        self.assertEqual(generation, {"eos_token_id": [5, 600, 602], "top_k": 3})
        for folder in self.out, self.out / "adapter":
            self.assertEqual((folder / "chat_template.jinja").read_text(), CHATML)
            self.assertEqual(read_json(folder / "tokenizer_config.json"), {"model_max_length": 9})
            self.assertEqual(read_json(folder / "generation_config.json"), generation)
            self.assertFalse((folder / "additional_chat_templates" / "tool_use.jinja").exists())
        self.template.unlink()
        self.succeed("export --checkpoint", self.out, "--out", self.scratch / "exported")
        self.assertEqual(saved_files(self.scratch / "exported"), saved_files(self.out))

    def test_a_marker_of_several_tokens_is_a_stop_string(self):
        self.template.write_text(CHATML.replace("<|im_end|>", "[END]"))
        generation = self.tune("--steps 80 --chat-template", self.template)
        self.assertEqual((generation["eos_token_id"], generation["stop_strings"]), (600, ["[END]"]))
        self.assertEqual(self.generate("--chat --prompt two"), "is idle\n")

    def test_text_adds_the_end_token_of_the_tokenizer_but_no_marker(self):
        (self.base / "tokenizer_config.json").write_text('{"eos_token": "<|im_start|>"}')
        shutil.copy(self.template, self.base / "chat_template.jinja")
        self.data = self.write("texts.jsonl", b'{"text": "The loom is idle"}')
        self.assertEqual(self.tune("--steps 1")["eos_token_id"], [600, 601])


if __name__ == "__main__":
    main()
