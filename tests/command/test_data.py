"""Text as data: tokenize, and the cache."""

import array
import json
import shutil

from support import COMMAND, DATA, CommandTest, main, parse_json, read_tokens, run, token_file

TOKENIZER = DATA / "tokenizers" / "qwen"
SPECIAL = json.loads((TOKENIZER / "config.json").read_text())
END = SPECIAL["eos_token_id"]
CASES = json.loads((TOKENIZER / "expected.json").read_text())["cases"]
RECORDS = [{"text": case["text"]} for case in CASES]
STREAM = [token for case in CASES for token in [*case["ids"], END]]
TEXT, TEXT_IDS = CASES[-1]["text"], CASES[-1]["ids"]


def lines(records, end="\n", **options):
    return "".join(json.dumps(record, **options) + end for record in records)


class DataTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.model = self.copy_model(DATA / "gpt2" / "model", weights=False, vocab_size=700, **SPECIAL)
        for name in ["tokenizer.json", "chat_template.jinja"]:
            shutil.copy(TOKENIZER / name, self.model)
        (self.model / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
        self.out = self.scratch / "out.bin"
        self.cache = self.scratch / "cache"

    def tokenize(self, *words, **options):
        self.succeed("tokenize --model", self.model, "--out", self.out, *words, **options)
        return read_tokens(self.out)

    def refused(self, name, content, *causes):
        job = run("tokenize --model", self.model, "--out", self.out, self.write(name, content))
        self.assertEqual(job.returncode, 1, job.stderr)
        for cause in [name, *causes]:
            self.assertIn(cause, job.stderr.splitlines()[-1])
        self.assertEqual(list(self.scratch.glob("*out.bin*")), [])

    def inputs(self, *files):
        return ("--model", self.model, "--seq-len 16 --precision fp32 --cache", self.cache, "--data", *files)


class Tokenize(DataTest):
    def test_each_document_gets_the_end_token(self):
        files = [self.write("a.txt", TEXT.encode()), self.write("b.jsonl", lines(RECORDS).encode())]
        self.assertEqual(self.tokenize(*files), [END, *TEXT_IDS, END, *STREAM])
        self.assertEqual(self.tokenize("--no-separator", files[0], ranks=2), TEXT_IDS)

    def test_a_large_vocabulary_takes_wide_ids(self):
        vocab = {"a": 0, "b": 65536}
        (self.model / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocab, "merges": []}}))
        self.tokenize(self.write("a.txt", b"ab"))
        words = array.array("I", self.out.read_bytes()).tolist()
        self.assertEqual(words[:3] + words[256:], [20240801, 7, 4, END, 0, 65536, END])

    def test_a_streamed_file_has_the_ids_of_the_whole_text(self):
        text = TEXT * 200 + "a" * 600_000 + " " * 300_000 + TEXT * 100
        whole = self.tokenize(self.write("a.jsonl", lines([{"text": text}]).encode()))
        for encoding in ["utf-8", "utf-16"]:
            self.assertTrue(self.tokenize(self.write("a.txt", text.encode(encoding))) == whole, encoding)

    def test_out_never_replaces_text(self):
        first, second = self.write("a.txt", b"a"), self.write("b.txt", b"b")
        self.assertEqual(run("tokenize --model", self.model, "--out", first, second).returncode, 1)
        self.assertEqual(first.read_bytes(), b"a")

    def test_an_out_that_names_no_file_is_refused_before_the_work(self):
        job = run("tokenize --model", self.model, f"--out {self.scratch}/new/", self.write("a.txt", b"a"))
        self.assertIn("names no file", job.stderr)
        self.assertNotIn("tokenizing", job.stderr)


class Datasets(DataTest):
    def test_text_is_its_token_file_on_any_ranks(self):
        text, records = self.write("a.txt", TEXT.encode()), self.write("b.jsonl", lines(RECORDS).encode())
        middle = DATA / "gpt2" / "tokens.bin"
        tokens = [*self.tokenize(text), *read_tokens(middle), END, *STREAM]
        wanted = self.evaluate(*self.inputs(self.write("all.bin", token_file(tokens))))
        got = self.evaluate(*self.inputs(text, middle, records), ranks=3)
        self.assertEqual(got["tokens"], len(tokens) - 1)
        self.assert_close(got["loss"], wanted["loss"], 1e-6)

    def test_the_cache_follows_the_contents(self):
        def tokenizes(file):
            return "tokenizing" in self.succeed("eval", *self.inputs(file)).stderr

        self.assertTrue(tokenizes(self.write("a.txt", b"the loom")))
        self.assertFalse(tokenizes(self.write("b.txt", b"the loom")))
        (entry,) = self.cache.iterdir()
        entry.write_bytes(entry.read_bytes()[:-1])
        self.assertTrue(tokenizes(self.scratch / "b.txt"))
        self.assertTrue(tokenizes(self.write("b.txt", b"the room")))
        shutil.copy(DATA / "tokenizers" / "gpt2" / "tokenizer.json", self.model)
        self.assertTrue(tokenizes(self.scratch / "b.txt"))

    def test_ranks_with_caches_of_their_own_get_a_copy(self):
        flags = ["eval", "--model", self.model, "--data", self.write("a.txt", TEXT.encode()), "--cache"]
        other = [":", "-np 2", COMMAND, *flags, self.scratch / "other"]
        job = self.succeed(*flags, self.cache, *other, ranks=2)
        self.assertEqual(job.stderr.count("tokenizing"), 1)
        (first,), (second,) = self.cache.iterdir(), (self.scratch / "other").rglob("*.tokens")
        self.assertEqual(first.read_bytes(), second.read_bytes())

    def test_a_home_that_cannot_be_written_falls_back_to_temporary_files(self):
        flags = ["eval --model", self.model, "--data", self.write("a.txt", b"the loom")]
        self.succeed(*flags, env={"XDG_CACHE_HOME": str(self.scratch / "a.txt"), "TMPDIR": str(self.scratch)})
        self.assertEqual(len(list(self.scratch.glob("shardweave-*/*.tokens"))), 1)
        self.assertIn("--cache", run(*flags, "--cache", self.scratch / "a.txt").stderr)

    def test_examples_train_and_long_ones_are_counted(self):
        records = [{"prompt": "Z" * n, "completion": "QZ"} for n in [1, 15, 40]]
        flags = self.inputs(self.write("a.jsonl", lines(records).encode()))
        steps = self.train(*flags, "--batch 2 --no-shuffle --epochs 2", ranks=2)
        self.assertEqual([step["tokens"] for step in steps], [5, 5])
        job = self.succeed("eval --json", *flags, "--batch 1")
        self.assertIn("1 of 3 records in --data are too long", job.stderr)
        self.assertIn("1 of 3 records in --data are dropped", job.stderr)
        self.assertEqual(parse_json(job.stdout)["tokens"], 5)
        self.assertGreater(parse_json(job.stdout)["loss"], 0)


if __name__ == "__main__":
    main()
