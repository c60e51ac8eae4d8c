"""Text as data: tokenize, the forms that files come in, and the cache."""

import array
import gzip
import json
import random
import shutil

from support import COMMAND, DATA, CommandTest, main, parse_json, read_tokens, run, token_file

TOKENIZER = DATA / "tokenizers" / "qwen"
SPECIAL = json.loads((TOKENIZER / "config.json").read_text())
SEPARATOR = SPECIAL["bos_token_id"]
CASES = json.loads((TOKENIZER / "expected.json").read_text())["cases"]
RECORDS = [{"text": case["text"]} for case in CASES]
STREAM = [token for case in CASES for token in [SEPARATOR, *case["ids"]]]
TEXT, TEXT_IDS = CASES[-1]["text"], CASES[-1]["ids"]


def lines(records, end="\n", **options):
    return "".join(json.dumps(record, **options) + end for record in records)


class DataTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.model = self.copy_model(DATA / "gpt2" / "model", weights=False, vocab_size=700, **SPECIAL)
        for name in ["tokenizer.json", "chat_template.jinja"]:
            shutil.copy(TOKENIZER / name, self.model)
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
    def test_each_document_gets_a_separator(self):
        files = [self.write("a.txt", TEXT.encode()), self.write("b.jsonl", lines(RECORDS).encode())]
        self.assertEqual(self.tokenize(*files), [SEPARATOR, *TEXT_IDS, *STREAM])
        self.assertEqual(self.tokenize("--no-separator", files[0], ranks=2), TEXT_IDS)

    def test_a_large_vocabulary_takes_wide_ids(self):
        vocab = {"a": 0, "b": 65536}
        (self.model / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocab, "merges": []}}))
        self.tokenize(self.write("a.txt", b"ab"))
        words = array.array("I", self.out.read_bytes()).tolist()
        self.assertEqual(words[:3] + words[256:], [20240801, 7, 3, SEPARATOR, 0, 65536])

    def test_a_streamed_file_has_the_ids_of_the_whole_text(self):
        text = TEXT * 200 + "a" * 600_000 + " " * 300_000 + TEXT * 100
        whole = self.tokenize(self.write("a.jsonl", lines([{"text": text}]).encode()))
        for encoding in ["utf-8", "utf-16"]:
            self.assertTrue(self.tokenize(self.write("a.txt", text.encode(encoding))) == whole, encoding)

    def test_a_gzip_file_of_many_runs_has_the_ids_of_its_text(self):
        text = bytes(random.Random(1).choices(b"abcdefghijklmnopqrstuvwxyz  ", k=2**20))
        members = gzip.compress(text[: 2**19], 1) + gzip.compress(text[2**19 :], 1)
        self.assertTrue(
            self.tokenize(self.write("a.gz", members)) == self.tokenize(self.write("a.txt", text))
        )

    def test_records_as_people_save_them(self):
        plain = lines(RECORDS, ensure_ascii=False)
        extra = [{"id": 10**30, "prompt": "}", **record, "more": [{"text": '\\"'}]} for record in RECORDS]
        forms = {
            "mark.jsonl": plain.encode("utf-8-sig"),
            "joined.jsonl": b"".join(lines([record]).encode("utf-8-sig") for record in RECORDS),
            "crlf.jsonl": lines(RECORDS, "\r\n").encode(),
            "blank.ndjson": ("\n" + lines(RECORDS, "\n \n")).encode(),
            "unended.jsonl": plain.encode()[:-1],
            "indented.jsonl": lines(RECORDS, indent=2).encode(),
            "extra.jsonl": lines(extra).encode(),
            "array.json": json.dumps(RECORDS, indent=1).encode("utf-16"),
            "lines.json": plain.encode(),
            "My Data.JSONL": plain.encode(),
            "two members.JSONL.GZ": gzip.compress(plain.encode()[:99]) + gzip.compress(plain.encode()[99:]),
            "padded.jsonl.gz": gzip.compress(plain.encode()) + bytes(512),
            **{
                f"{code}.jsonl": plain.encode(code) for code in ["utf-16", "utf-16-be", "utf-32", "utf-32-be"]
            },
        }
        files = [self.write(name, content) for name, content in forms.items()]
        self.assertTrue(self.tokenize(*files) == STREAM * len(files))

    def test_text_as_people_save_it(self):
        self.assertIn("\r\n", TEXT)
        codes = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
        files = [self.write(f"{code}.TXT", TEXT.encode(code)) for code in codes]
        files.append(self.write("a.txt.gz", gzip.compress(TEXT.encode())))
        self.assertTrue(self.tokenize(*files) == [SEPARATOR, *TEXT_IDS] * len(files))

    def test_faults_are_named_with_file_and_line(self):
        good = b'{"text": "a"}'
        self.refused("latin.txt", b"a\n" * 200_000 + b"caf\xe9 au lait\n", "line 200001", "UTF-8")
        self.refused("half.txt", b"a\n\xe7\xb9", "line 2", "UTF-8")
        self.refused("lone.txt", "a\n\ud800b c".encode("utf-16", "surrogatepass"), "line 2", "UTF-16")
        self.refused("open.jsonl", good + b'\n\n{"text": "a"\n' + good, "line 3", "cut short")
        self.refused("field.jsonl", good + b'\r\n{"body": "a"}', "line 2", '"text"', '"body"')
        self.refused("number.jsonl", b'{"text": 3}', "line 1", "string")
        self.refused("comment.jsonl", good + b"\n// more\n", "line 2", "comments")
        self.refused("inside.json", b'[{\n"text": "a" // more\n}]', "line 2", "comments")
        self.refused("comma.jsonl", b'{"text": "a",}', "line 1", "trailing comma")
        self.refused("comma.json", b"[\n" + good + b",\n]", "line 2", "trailing comma")
        self.refused("empty.jsonl", b"\n", "no record")
        self.refused("cut.json", b"[" + good, "cut short")
        self.refused("cut.txt.gz", gzip.compress(TEXT.encode())[:-20], "cut short")
        self.refused("joined.jsonl.gz", gzip.compress(good) + good, "other data after it")
        self.refused("data.parquet", b"PAR1\x15\x04", "Parquet")
        self.refused("pairs.jsonl", b'{"prompt": "a", "completion": "b"}', "line 1", "train or eval")

    def test_limits(self):
        self.refused("deep.jsonl", b'{"text": "a", "x": ' + b"[" * 100_000, "line 1", "limit of 128")
        self.refused("long.jsonl.gz", gzip.compress(b'\n{"text": "' + b"a" * 2**26, 1), "line 2", "64 MiB")
        self.refused("long.txt.gz", gzip.compress(b"a" * (2**26 + 2**19), 1), "line 1", "64 MiB")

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
        tokens = [*self.tokenize(text), *read_tokens(middle), *STREAM]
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
        (first,), (second,) = self.cache.iterdir(), (self.scratch / "other").iterdir()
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
        self.assertIn("1 of 2 records", job.stderr)
        self.assertEqual(parse_json(job.stdout)["tokens"], 5)
        self.assertGreater(parse_json(job.stdout)["loss"], 0)


if __name__ == "__main__":
    main()
