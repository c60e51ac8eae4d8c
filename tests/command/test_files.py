"""The forms that data files come in."""

import csv
import ctypes
import gzip
import io
import json
import random
import unittest

from support import COMMAND, DATA, CommandTest, main, parse_json, read_tokens, run

TOKENIZER = DATA / "tokenizers" / "qwen"
CASES = json.loads((TOKENIZER / "expected.json").read_text())["cases"]
RECORDS = [{"text": case["text"]} for case in CASES]
TEXT, TEXT_IDS = CASES[-1]["text"], CASES[-1]["ids"]
WIDE_ENCODINGS = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
NUMBERS = {"id": 10**30, "huge": -(10**400), "scores": [float("nan"), float("inf"), -float("inf")]}
PARQUET = DATA / "parquet"
DUCKDB = COMMAND.parent / "duckdb"

PAIRS = [
    ["Two colours, please:", " red; blue"],
    ['Say "café"\r\ntwice:', " café\tcafé "],
    ["What is text?", "text"],
]
HEADER = ["prompt", "completion"]


def table(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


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
        self.model = TOKENIZER
        self.out = self.scratch / "out.bin"

    def tokenize(self, *words, **options):
        self.succeed("tokenize --model", TOKENIZER, "--out", self.out, *words, **options)
        return read_tokens(self.out)

    def examples(self, *files, flags="", **options):
        flags = ("--cache", self.scratch / "cache", flags)
        job = self.succeed("data --json --model", self.model, *flags, "--data", *files, **options)
        self.assertTrue(job.stdout)
        return [parse_json(line) for line in job.stdout.splitlines()]

    def assert_read_as(self, records, *files, **options):
        clean = self.write("clean.jsonl", lines(records).encode())
        if self.examples(*files, **options) != self.examples(*[clean] * len(files)):
            wanted = self.examples(clean)
            self.fail([file.name for file in files if self.examples(file, **options) != wanted])

    def write_all(self, texts):
        for name in texts:
            (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
        return [self.write(name, text.encode()) for name, text in texts.items()]

    def refused(self, name, content, *causes, flags="", **options):
        job = run(
            "tokenize --model", TOKENIZER, "--out", self.out, flags, self.write(name, content), **options
        )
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
        self.assertTrue(
            self.tokenize(self.write("a.zst", zstd(text[: 2**19]) + zstd(text[2**19 :]))) == wanted
        )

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
        self.assert_read_as(RECORDS, *files)

    def test_text_as_people_save_it(self):
        self.assertIn("\r\n", TEXT)
        files = [
            self.write(f"{code}.TXT", f"\ufeff{TEXT}".encode(code)) for code in ["utf-8", *WIDE_ENCODINGS]
        ]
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


class Tables(FileTest):
    def test_tables_as_people_save_them(self):
        rows = [HEADER, *PAIRS]
        plain = table(rows)
        wide = [["id", *HEADER, "note"], *([n, *pair, "x"] for n, pair in enumerate(PAIRS))]
        files = self.write_all(
            {
                "plain.csv": plain,
                "Mark.CSV": "\ufeff" + plain,
                "unix.csv": table(rows, lineterminator="\n")[:-1],
                "mac.csv": table(rows, lineterminator="\r", quoting=csv.QUOTE_ALL),
                "semicolons.csv": table(rows, delimiter=";", quoting=csv.QUOTE_ALL),
                "tabs.csv": table(rows, delimiter="\t"),
                "tabs.tsv": table(rows, delimiter="\t"),
                "stated.csv": "sep=^\r\n" + table(rows, delimiter="^"),
                "titles.csv": "Prompt\nExported,2024\n,\n\n" + plain,
                "gaps.csv": table([HEADER, [], PAIRS[0], ["", ""], [" "], *PAIRS[1:], ["", ""]]),
                "header.csv": table([[" Prompt\u00a0", " COMPLETION "], *PAIRS]),
                "reversed.csv": table(row[::-1] for row in rows),
                "index.csv": table([["", *HEADER], *([n, *pair] for n, pair in enumerate(PAIRS))]),
                "trailing.csv": table([*row, "", ""] for row in rows),
                "ragged.csv": table([wide[0], wide[1][:-1], *wide[2:]]),
                "totals.csv": table([wide[0], ["#", "", "", "-"], *wide[1:], ["Total", "", "", 3]]),
                "labelled.csv": table([[*HEADER, "n"], *([*pair, 1] for pair in PAIRS), ["Total", "", 3]]),
                "joined.csv": table(rows[:2]) + "\ufeff" + table([HEADER, *PAIRS[1:]]),
            }
        )
        files.append(self.write("excel.tsv", table(rows, delimiter="\t").encode("utf-16")))
        files.append(self.write("packed.csv.zst", zstd(plain.encode())))
        self.assert_read_as([dict(zip(HEADER, pair, strict=True)) for pair in PAIRS], *files)

    def test_spaces_after_every_delimiter_are_padding(self):
        files = self.write_all(
            {
                "a.csv": 'prompt, completion\none," a, b"\ntwo,  c\n',
                "c.csv": 'prompt, completion\none, " a, b"\ntwo, " c"\n',
                "b.csv": 'prompt , completion\none , " a, b"\ntwo , " c" \n',
            }
        )
        self.assert_read_as(
            [{"prompt": "one", "completion": " a, b"}, {"prompt": "two", "completion": " c"}], *files
        )

    def test_quotes_that_do_not_enclose_a_cell_are_text(self):
        texts = ['a 5" nail', '"No," she said.', '"Yes"']
        files = self.write_all(
            {
                "a.tsv": "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts),
                "a.csv": f"text\n{texts[0]}\n" + table([text] for text in texts[1:]),
            }
        )
        self.assert_read_as([{"text": text} for text in texts], *files)

    def test_cells_may_span_the_runs_in_which_a_file_is_read(self):
        texts = [f'{n} "é",\r\n' * 20 for n in range(2000)]
        (file,) = self.write_all({"a.csv": table([["text"], *([text] for text in texts)])})
        clean = self.write("a.jsonl", lines({"text": text} for text in texts).encode())
        self.assertTrue(self.tokenize(file) == self.tokenize(clean))

    def test_the_users_names_find_the_header(self):
        files = self.write_all(
            {"a.csv": "Quiz;May\n" + table([["question ", "ANSWER"], *PAIRS], delimiter=";")}
        )
        records = [dict(zip(HEADER, pair, strict=True)) for pair in PAIRS]
        self.assert_read_as(records, *files, flags="--fields prompt=Question,completion=answer")

    def test_faults_are_named_with_file_and_line(self):
        start = b'id,text\r\n1,"a\r\nb"\r\n\r\n'
        self.refused("long.csv", start + b"2,a, b\r\n", "line 5", "3 cells", "double quotes")
        self.refused("short.csv", start + b"2,a\nb\n", "line 6", 'lacks "text"')
        self.refused("note.csv", b"text,id\na,1\nSource: us\n", "line 3", "notes")
        self.refused("open.csv", start + b'2,"a\n3,b\n', "line 5", "never closed")
        self.refused("stray.csv", start + b'2,"No," she said\n', "line 5", "closing quote")
        self.refused("twice.csv", b"text,Text\na,b\n", "line 1", "both named")
        self.refused("fence.csv", b"```csv\ntext\na\n```\n", "Markdown fence")
        self.refused("latin.csv", start + b"2,caf\xe9\r\n", "line 5", "UTF-8")
        self.refused("unknown.csv", b"body,kind\na,b\nc,text\nd,e\n", "line 2", '"body"')
        self.refused("excel.csv", b"PK\3\4", "Excel")

    def test_limits(self):
        self.refused("wide.csv", b"text\n" + b"," * 20_000, "line 2", "16384")
        self.refused("long.csv.zst", zstd(b'text\n"' + b"a" * 2**26), "line 2", "64 MiB")


class Names(FileTest):
    def test_records_under_another_name_are_not_prose(self):
        records = [{"text": "a"}, {"text": "b"}]
        forms = [
            ("jsonl", lines(records)),
            ("jsonl", lines([{"question": "a"}])),
            ("jsonl", "# Exported\n" + lines(records)),
            ("json", json.dumps(records, indent=1)),
            ("csv", "text\na\nb\n"),
            ("csv", "Title\n\n" + table([HEADER, *PAIRS], delimiter=";")),
            ("tsv", "id\tText\n1\ta\n"),
        ]
        for word, text in forms:
            self.refused("a.txt", text.encode(), f"--format {word} ", "--format text")
        self.refused("part-0.gz", gzip.compress(lines(records).encode("utf-16")), "--format jsonl")

    def test_prose_that_resembles_records_is_prose(self):
        texts = ['["Yes"] he wrote.\n', "{{Infobox}}\n", "Text, of course.\nAnd more.\n", "Input\n\nOutput\n"]
        texts.append('A record is\n{"text": "a"}\nand no more.\n')
        files = self.write_all({f"{n}.md": text for n, text in enumerate(texts)})
        clean = self.write("a.jsonl", lines({"text": text} for text in texts).encode())
        self.assertEqual(self.tokenize(*files), self.tokenize(clean))

    def test_format_speaks_for_names_that_do_not(self):
        text = "text\na\n"
        files = self.write_all({"a.dat": text, "b.jsonl": lines([{"text": "a"}])})
        self.assert_read_as([{"text": "a"}], *files, flags="--format csv")
        self.assert_read_as([{"text": text}], files[0], flags="--format text")
        job = run("tokenize --format xml --model", TOKENIZER, "--out", self.out, files[1])
        self.assertIn("text, jsonl, json, csv, tsv or parquet", job.stderr)


class Folders(FileTest):
    def refusal(self, folder, *names):
        self.write_all({f"{folder}/{name}": lines([{"text": "a"}]) for name in names})
        job = run("tokenize --model", TOKENIZER, "--out", self.out, self.scratch / folder)
        self.assertEqual(job.returncode, 1, job.stderr)
        return job.stderr

    def test_a_folder_is_its_data_files_in_order(self):
        others = ["README.md", "LICENSE", ".gitattributes", ".cache/a.txt", "dataset_infos.json", "a.txt~"]
        self.write_all({f"test/{name}": "no" for name in others})
        data = {
            "z.jsonl": lines([{"text": "z"}]),
            "B.txt": "b",
            "data/train-1.csv": "text\nd\n",
            "a.txt": "a",
        }
        files = self.write_all({f"test/{name}": text for name, text in data.items()})
        files.append(self.scratch / "test" / "link.txt")
        files[-1].symlink_to(self.write("blob", b"l"))
        self.assertEqual(self.tokenize(self.scratch / "test"), self.tokenize(*sorted(files)))

    def test_a_folder_that_is_not_all_for_learning_is_refused(self):
        self.assertIn("'data/test-0.jsonl'", self.refusal("a", "data/train-0.jsonl", "data/test-0.jsonl"))
        self.assertIn("several splits", self.refusal("b", "all.jsonl", "Validation/part.jsonl"))
        self.assertIn("load.py", self.refusal("c", "a.jsonl", "load.py"))
        self.assertIn("no data files", self.refusal("d", "README.md"))
        (self.scratch / "d" / "loop").symlink_to(".")
        self.assertIn("second time", self.refusal("d"))


class WithoutDuckDB(FileTest):
    def test_the_message_says_how_to_get_it(self):
        self.write("libduckdb.so", b"")
        env = {"CONDA_PREFIX": "", "LD_LIBRARY_PATH": str(self.scratch)}
        self.refused(
            "a.parquet", (PARQUET / "many.parquet").read_bytes(), "conda install", "libduckdb", env=env
        )


@unittest.skipUnless(DUCKDB.exists(), "needs: deps/duckdb build/duckdb")
class Parquet(FileTest):
    """tests/reference/make_parquet.py wrote the files."""

    def setUp(self):
        super().setUp()
        self.env = {"CONDA_PREFIX": str(DUCKDB)}

    def test_every_row_is_read_in_order_whatever_the_name(self):
        self.write("a.parquet", (PARQUET / "gap.parquet").read_bytes())  # a pattern would match this
        names = ["[a].parquet", "it's*?.parquet", "text=a.parquet", "part-0"]
        files = [self.write(name, (PARQUET / "many.parquet").read_bytes()) for name in names]
        clean = self.write("a.jsonl", lines({"text": f"café {n % 7}"} for n in range(5000)).encode())
        self.assertTrue(self.tokenize(*files, env=self.env) == self.tokenize(*[clean] * len(files)))

    def test_binary_text_is_read_and_other_columns_do_no_harm(self):
        self.assert_read_as([{"text": "café"}], PARQUET / "binary.parquet", env=self.env)

    def test_nested_columns_have_only_the_fields_that_each_row_has(self):
        def call(**arguments):
            function = {"name": "weigh", "arguments": arguments}
            return {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"type": "function", "function": function}],
            }

        template = (
            "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% if m.tool_calls is defined %}"
            "{% set f = m.tool_calls[0].function %}{{ f.name }} "
            "{% if f.arguments.grams is defined %}{{ f.arguments.grams }} g"
            "{% else %}a share{% endif %}{% endif %}<|im_end|>\n{% endfor %}"
            "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
        )
        self.model = self.copy_model(TOKENIZER, weights=False)
        (self.model / "tokenizer.json").write_bytes((TOKENIZER / "tokenizer.json").read_bytes())
        (self.model / "chat_template.jinja").write_text(template)
        # The file has the number 3. The string here makes sure that it is not written as 3.0.
        answers = [call(grams="3"), call(share=0.5), {"role": "assistant", "content": "Light."}]
        records = [{"messages": [{"role": "user", "content": "How heavy?"}, answer]} for answer in answers]
        self.assert_read_as(records, PARQUET / "chats.parquet", env=self.env)

    def test_faults_are_named(self):
        self.refused("gap.parquet", (PARQUET / "gap.parquet").read_bytes(), "row 2", "null", env=self.env)
        content = (PARQUET / "many.parquet").read_bytes()
        self.refused("damaged.parquet", content[:4] + bytes(100) + content[104:], "DuckDB says", env=self.env)


if __name__ == "__main__":
    main()
