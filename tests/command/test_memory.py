"""Large inputs stay within the memory budget, or are refused. bench/bounds.py has them at full size."""

import gzip
import json
import re
import shutil
import struct
import sys
import unittest

from support import COMMAND, DATA, CommandTest, Reference, main, read_tokens, run

GPT2 = Reference("gpt2")
DUCKDB = COMMAND.parent / "duckdb"
MB = 10**6
WORDS = "the loom is on, "
MEASURE = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("\\n", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)"""


@unittest.skipIf(b"__asan_init" in COMMAND.read_bytes(), "the sanitizer takes memory of its own")
class MemoryTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.use_model("qwen")

    def use_model(self, tokenizer, **config):
        self.model = self.copy_model(GPT2.model, weights=False, **{"vocab_size": 1024, **config})
        shutil.copy(DATA / "tokenizers" / tokenizer / "tokenizer.json", self.model)
        shutil.copy(DATA / "tokenizers" / "qwen" / "chat_template.jinja", self.model)
        (self.model / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')

    def within(self, mib, *words, status=0, cause="", peak_mib=None):
        env = {"SHARDWEAVE_MEMORY": f"{mib}M", "SHARDWEAVE_WORKERS": "1", "CONDA_PREFIX": str(DUCKDB)}
        wrapper = [sys.executable, "-S", "-c", MEASURE, "prlimit", f"--as={2 << 30}"]
        job = run(*words, "--model", self.model, env=env, wrapper=wrapper, limit_s=60)
        self.assertLessEqual(float(job.stdout.split()[-1]), peak_mib or mib, job.stderr)
        self.assertEqual(job.returncode, status, job.stderr)
        self.assertIn(cause, job.stderr)

    def data(self, name, content):
        file = self.write(name, content.encode() if isinstance(content, str) else content)
        return "--cache", self.scratch / "cache", "--data", file

    def refused(self, subcommand, name, content, mib=32):
        self.within(mib, subcommand, *self.data(name, content), status=1, cause="raise SHARDWEAVE_MEMORY")


class SmallMultiples(MemoryTest):
    def test_text_without_spaces(self):
        out = self.scratch / "out.bin"
        for tokenizer in ["qwen", "llama2"]:
            self.use_model(tokenizer)
            self.within(40, "tokenize --out", out, self.write("a.txt", b"theloomson" * (2 * MB // 10)))
            self.assertGreater(len(read_tokens(out)), MB // 2)

    def test_long_examples(self):
        """Each is read and tokenized, and then refused for what cutting it would lose."""
        self.use_model("llama2")
        text = WORDS * (MB // len(WORDS))
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": text}]
        for record in [{"prompt": "a", "completion": text}, {"messages": turns}]:
            self.within(48, "eval", *self.data("a.jsonl", json.dumps(record)), status=1, cause="over half")


class Refusals(MemoryTest):
    def test_long_texts(self):
        text = "t" * (12 * MB)
        self.refused("train --steps 1", "a.txt.gz", gzip.compress(text.encode(), 1))
        self.refused("eval", "a.jsonl", json.dumps({"text": text}))
        self.refused("data", "a.csv", f"text\n{text}\n")

    def test_many_values(self):
        values = "[" + "{}," * (MB // 3) + "0]"
        self.refused("data", "a.json", f'[{{"text": "a", "x": {values}}}]')
        self.refused("data", "a.csv", f'prompt,completion\n"{values}",b\n')
        call = {"function": {"name": "f", "arguments": f'{{"x": {values}}}'}}
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
        self.refused("data", "a.jsonl", json.dumps({"messages": turns}))

    def test_a_large_zstandard_window(self):
        spaces = ((1 << 17) << 3 | 2).to_bytes(3, "little") + b" "
        self.refused("data", "a.jsonl.zst", b"\x28\xb5\x2f\xfd\0\xa0" + spaces * 400 + b"\1\0\0")

    def test_a_template_that_makes_much_text(self):
        (self.model / "chat_template.jinja").write_text("{{ ('x' * 40000000) | length }}")
        self.refused("data", "a.jsonl", json.dumps({"messages": [{"role": "assistant", "content": "a"}]}))

    def test_a_models_files(self):
        values = ('{"x": [' + "[]," * (MB // 2) + "0]}").encode()
        files = {"config.json": values, "tokenizer.json": values}
        for name, content in {**files, "model.safetensors": struct.pack("<Q", len(values)) + values}.items():
            with self.subTest(name):
                self.use_model("qwen")
                (self.model / name).write_bytes(content)
                self.within(
                    32, "train", *self.data("a.txt", WORDS), status=1, cause=f"{name}': the JSON text"
                )

    @unittest.skipUnless(DUCKDB.exists(), "needs: deps/duckdb build/duckdb")
    def test_parquet_that_unfolds(self):
        for name in ["repeated.parquet", "long-list.parquet"]:
            with self.subTest(name):
                self.refused("data", name, (DATA / "parquet" / name).read_bytes(), mib=80)


class Resuming(MemoryTest):
    def test_a_run_that_just_fitted_resumes_within_its_budget(self):
        """The manifest of so many layers takes MiBs, both to write and to hold."""
        self.use_model("qwen", n_layer=170)
        flags = ("train --seq-len 8 --batch 1 --schedule constant --save-every 1 --resume --data",)
        flags += (GPT2.tokens, "--out", self.scratch / "out", "--steps")
        refusal = run(*flags, 2, "--workers 1 --model", self.model, env={"SHARDWEAVE_MEMORY": "50M"})
        least_mib = int(re.search(r"set SHARDWEAVE_MEMORY=(\d+)M", refusal.stderr)[1])
        for steps in (2, 3):
            self.within(least_mib, *flags, steps)


class AbsurdSizes(MemoryTest):
    def test_batches(self):
        for words in [
            ("plan --gflops 50 --batch",),
            ("train --data", GPT2.tokens, "--batch"),
            ("plan --micro-batch",),
        ]:
            self.within(32, *words, 10**9, status=2, cause="from 1 to 1048576")

    def test_planning_does_not_grow_with_the_number_of_micro_batches(self):
        self.within(20000, "plan --gflops 50 --batch 50000 --micro-batch 1", peak_mib=64)

    def test_trying_a_plan_keeps_to_the_budget(self):
        for mib, n_layers in [(40, 2048), (100, 1024), (64, 300)]:
            self.use_model("qwen", n_layer=n_layers)
            self.within(mib, "train --data", GPT2.tokens, status=1, cause="SHARDWEAVE_MEMORY")

    def test_an_answer_that_could_not_be_held(self):
        self.use_model("qwen", n_positions=10**5, n_layer=8)
        self.within(
            64, "generate --prompt a --max-tokens", 10**9, status=1, cause="--max-tokens) does not fit"
        )


if __name__ == "__main__":
    main()
