"""The forms that data files come in."""

import ctypes
import gzip
import json
import random

from support import DATA, CommandTest, main, read_tokens, run

TOKENIZER = DATA / "tokenizers" / "qwen"
CASES = json.loads((TOKENIZER / "expected.json").read_text())["cases"]
RECORDS = [{"text": case["text"]} for case in CASES]
TEXT, TEXT_IDS = CASES[-1]["text"], CASES[-1]["ids"]
WIDE_ENCODINGS = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
NUMBERS = {"id": 10**30, "huge": -(10**400), "scores": [float("nan"), float("inf"), -float("inf")]}
PARQUET = DATA / "parquet"


def zstd(content):
    library = ctypes.CDLL("libzstd.so.1")
    out = ctypes.create_string_buffer(2 * len(content) + 64)
    size = library.ZSTD_compress(out, ctypes.c_size_t(len(out)), content, ctypes.c_size_t(len(content)), 1)
    return out.raw[:size]


def lines(records, end="\n", **options):
    return "".join(json.dumps(record, **options) + end for record in records)


class FileTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.out = self.scratch / "out.bin"

    def tokenize(self, *words, **options):
        self.succeed("tokenize --model", TOKENIZER, "--out", self.out, *words, **options)
        return read_tokens(self.out)

    def assert_read_as(self, clean, *files, flags=""):
        wanted = self.tokenize(*[clean] * len(files))
        if self.tokenize(flags, *files) != wanted:
            wanted = self.tokenize(clean)
            self.fail([file.name for file in files if self.tokenize(flags, file) != wanted])

    def refused(self, name, content, *causes, flags="", **options):
        job = run("tokenize --model", TOKENIZER, "--out", self.out, flags, self.write(name, content), **options)
        self.assertEqual(job.returncode, 1, job.stderr)
        for cause in [name, *causes]:
            self.assertIn(cause, job.stderr.splitlines()[-1])
        self.assertEqual(list(self.scratch.glob("*out.bin*")), [])


class TextAndJson(FileTest):
    def test_a_compressed_file_of_many_runs_has_the_ids_of_its_text(self):
        text = bytes(random.Random(1).choices(b"abcdefghijklmnopqrstuvwxyz  ", k=2**20))
        members = gzip.compress(text[: 2**19], 1) + gzip.compress(text[2**19 :], 1)
        wanted = self.tokenize(self.write("a.txt", text))
        self.assertTrue(self.tokenize(self.write("a.gz", members)) == wanted)
        self.assertTrue(self.tokenize(self.write("a.zst", zstd(text[: 2**19]) + zstd(text[2**19 :]))) == wanted)

    def test_records_as_people_save_them(self):
        plain = lines(RECORDS, ensure_ascii=False)
        extra = [{**NUMBERS, "note": "}", **record, "more": [{"text": '\\"'}]} for record in RECORDS]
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
            "frames.jsonl.zst": zstd(plain.encode()[:99]) + zstd(plain.encode()[99:]),
            "skippable.JSONL.ZST": b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstd(plain.encode()),
            **{f"{code}.jsonl": f"\ufeff{plain}".encode(code) for code in WIDE_ENCODINGS},
        }
        files = [self.write(name, content) for name, content in forms.items()]
        self.assert_read_as(self.write("clean.jsonl", plain.encode()), *files)

    def test_text_as_people_save_it(self):
        self.assertIn("\r\n", TEXT)
        files = [self.write(f"{code}.TXT", f"\ufeff{TEXT}".encode(code)) for code in ["utf-8", *WIDE_ENCODINGS]]
        files.append(self.write("a.txt.gz", gzip.compress(TEXT.encode())))
        self.assertTrue(self.tokenize("--no-separator", *files) == TEXT_IDS * len(files))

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
        self.refused("cut.txt.zst", zstd(TEXT.encode())[:-20], "cut short")
        self.refused("joined.jsonl.zst", zstd(good) + good, "other data after it")
        self.refused("cut.parquet", (PARQUET / "many.parquet").read_bytes()[:-1], "cut short")
        self.refused("other.parquet", good, "not a Parquet file")
        self.refused("pointer.parquet", b"version https://git-lfs.example/spec/v1\n", "git lfs pull")
        self.refused("call.jsonl", lines([{"text": "a", "tools": [{"n": 2**64}]}]).encode(), "exactly")
        for code in WIDE_ENCODINGS:
            self.refused("unmarked.txt", "the loom".encode(code), "byte-order mark", "UTF-8")
        self.refused("pairs.jsonl", b'{"prompt": "a", "completion": "b"}', "line 1", "train or eval")

    def test_limits(self):
        self.refused("deep.jsonl", b'{"text": "a", "x": ' + b"[" * 100_000, "line 1", "limit of 128")
        self.refused("long.jsonl.gz", gzip.compress(b'\n{"text": "' + b"a" * 2**26, 1), "line 2", "64 MiB")
        self.refused("long.txt.gz", gzip.compress(b"a" * (2**26 + 2**19), 1), "line 1", "64 MiB")


if __name__ == "__main__":
    main()
