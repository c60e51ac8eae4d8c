#!/usr/bin/env python3
"""Whether each input at its stated limit stays within the memory budget or is refused, and each beyond it is
refused within a second.

An input at its limit is given a tight budget and a roomy one. One beyond it gets the roomy one, so that the
limit is what refuses it. Every run also has a cap on its address space and its time. Times are CPU times,
and memory is the kernel's figure. The rows for Parquet need DuckDB's library in $CONDA_PREFIX/lib.
"""

import argparse
import ctypes
import gzip
import json
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jobs import BENCH, scratch_folder
from options import Help, positive
from turns import conclude, print_table

MIB = 1 << 20
TOKENIZERS = BENCH.parent / "tests" / "data" / "tokenizers"
DUCKDB = Path(os.environ.get("CONDA_PREFIX", "/usr/local")) / "lib" / "libduckdb.so"
CONFIG = {
    "model_type": "gpt2",
    "vocab_size": 1024,
    "n_positions": 64,
    "n_embd": 16,
    "n_head": 1,
    "n_layer": 1,
}
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</turn>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
CHAT = '{"messages":[{"role":"user","content":"%s"},{"role":"assistant","content":"b"}]}'
TURNS = '{"role":"user","content":"a"},{"role":"assistant","content":"b"},'
WORDS = "the loom is on, "

Words = Sequence[object]
Maker = Callable[
    [Path, int], Words
]  # builds an input of some size in a folder, and gives the command's words


@dataclass(frozen=True)
class Input:
    name: str
    size: int
    make: Maker
    is_limit: bool = True  # otherwise only the budget bounds it, and there is nothing beyond
    beyond: int = 0  # the least size that is beyond it, if that is not one more


@dataclass(frozen=True)
class Outcome:
    status: int
    peak_mib: float
    cpu_s: float
    message: str


# ---- Building inputs ----


def put(path: Path, content: str | bytes) -> Path:
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def filled(form: str, filler: str, size: int) -> str:
    """`form` with as much of the filler for its %s as makes it `size` long, and spaces for the rest."""
    room = size - len(form) + 2
    return form.replace("%s", (filler * (room // len(filler))).ljust(room))


def model(folder: Path, tokenizer: str = "qwen", /, **config: int) -> Words:
    shutil.copy(TOKENIZERS / tokenizer / "tokenizer.json", folder)
    put(folder / "tokenizer_config.json", '{"tokenizer_class": "PreTrainedTokenizerFast"}')
    put(folder / "config.json", json.dumps({**CONFIG, "eos_token_id": 0, **config}))
    put(folder / "chat_template.jinja", TEMPLATE)
    return ["--model", folder]


def tokens(folder: Path, count: int) -> Path:
    path = put(folder / "tokens.bin", struct.pack("<3I", 20240520, 1, count))
    os.truncate(path, 1024 + 2 * count)
    return path


def reading(subcommand: str, folder: Path, data: Path, tokenizer: str = "qwen") -> Words:
    if subcommand == "tokenize":
        return ["tokenize", *model(folder, tokenizer), "--out", folder / "out.bin", data]
    steps = ["--steps", 1] if subcommand == "train" else []
    return [subcommand, *model(folder, tokenizer), "--cache", folder, "--data", data, *steps]


def data_file(subcommand: str, name: str, form: str, filler: str, tokenizer: str = "qwen") -> Maker:
    def make(folder: Path, size: int) -> Words:
        content = filled(form, filler, size).encode()
        packed = gzip.compress(content, 1) if name.endswith(".gz") else content
        return reading(subcommand, folder, put(folder / name, packed), tokenizer)

    return make


def table_row(folder: Path, size: int) -> Words:
    return reading("data", folder, put(folder / "a.csv", "text\n" + filled("%s\n", "loom ", size)))


def table_cells(folder: Path, size: int) -> Words:
    return reading("data", folder, put(folder / "a.csv", "text,x\na,b" + "," * (size - 2) + "\n"))


def nested_record(folder: Path, size: int) -> Words:
    record = '{"text":"a b","x":' + "[" * (size - 1) + "]" * (size - 1) + "}"
    return reading("data", folder, put(folder / "a.jsonl", record))


def many_examples(folder: Path, size: int) -> Words:
    return reading("data", folder, put(folder / "a.csv", "prompt,completion\n" + "a,b\n" * size))


def zstd_window(folder: Path, size: int) -> Words:
    """A frame with a window of 2^size bytes, and 160 MiB of spaces after its one record."""
    record = b'{"text": "a b"}'
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([(size - 10) << 3]) + (len(record) << 3).to_bytes(3, "little")
    spaces = ((1 << 17) << 3 | 2).to_bytes(3, "little") + b" "
    return reading("data", folder, put(folder / "a.jsonl.zst", frame + record + spaces * 1280 + b"\1\0\0"))


def parquet(select: str) -> Maker:
    def make(folder: Path, size: int) -> Words:
        query = f"COPY (SELECT {select.format(size)}) TO '{folder}/a.parquet' (COMPRESSION zstd)"
        library, database, connection = ctypes.CDLL(str(DUCKDB)), ctypes.c_void_p(), ctypes.c_void_p()
        library.duckdb_open(None, ctypes.byref(database))
        library.duckdb_connect(database, ctypes.byref(connection))
        if library.duckdb_query(connection, query.encode(), None):
            raise SystemExit(f"DuckDB cannot run {query}")
        library.duckdb_disconnect(ctypes.byref(connection))
        library.duckdb_close(ctypes.byref(database))
        return reading("tokenize", folder, folder / "a.parquet")

    return make


def model_file(name: str, content: Callable[[str, int], str | bytes]) -> Maker:
    """Training on one conversation, with one of the model's files made from the one that it had."""

    def make(folder: Path, size: int) -> Words:
        words = reading("train", folder, put(folder / "a.jsonl", CHAT % "a"))
        put(folder / name, content((folder / name).read_text() if (folder / name).exists() else "", size))
        return words

    return make


def with_field(form: str, filler: str) -> Callable[[str, int], str]:
    return lambda old, size: filled(f'{{"x":{form},', filler, size - len(old.encode()) + 1) + old[1:]


def weights_header(form: str, filler: str) -> Callable[[str, int], bytes]:
    return lambda _, size: struct.pack("<Q", size) + filled(form, filler, size).encode()


def last_token_id(old: str, size: int) -> str:
    tokenizer = json.loads(old)
    tokenizer["model"]["vocab"]["a token"] = size
    return json.dumps(tokenizer)


def training(flag: str, n_tokens: int = 100, **config: int) -> Maker:
    def make(folder: Path, size: int) -> Words:
        data = tokens(folder, n_tokens)
        return ["train", *model(folder, **config), "--data", data, "--steps", 1, flag, size]

    return make


def sized_model(field: str) -> Maker:
    def make(folder: Path, size: int) -> Words:
        return ["train", *model(folder, "qwen", **{field: size}), "--data", tokens(folder, 100), "--steps", 1]

    return make


def planning(flag: str) -> Maker:
    return lambda folder, size: ["plan", *model(folder), "--gflops", 50, flag, size]


def token_count(folder: Path, size: int) -> Words:
    return reading("train", folder, tokens(folder, size))


def long_answer(folder: Path, size: int) -> Words:
    return ["generate", *model(folder, n_positions=1 << 28), "--prompt", "a", "--max-tokens", size]


RECORD = 64 * MIB
PAIR = '{"prompt":"a","completion":"%s"}'
GREEDY_TEMPLATE = "{%% set s = 'x' * %d %%}{{ (s ~ s ~ s) | length }}"
INPUTS = [
    Input("Text without a break", RECORD - 1, data_file("tokenize", "a.txt", "%s", "t"), beyond=RECORD + MIB),
    Input("10 MB of it", 10**7, data_file("train", "a.txt", "%s", "theloomson"), is_limit=False),
    Input("10 MB of it, Llama 2", 10**7, data_file("train", "a.txt", "%s", "theloomson", "llama2"), False),
    Input("A document", RECORD, data_file("tokenize", "a.jsonl", '{"text":"%s"}', WORDS)),
    Input("A document in gzip", RECORD, data_file("train", "a.json.gz", '{"text":"%s"}', "t")),
    Input("A completion", RECORD, data_file("eval", "a.jsonl", PAIR, WORDS)),
    Input("A completion, Llama 2", RECORD, data_file("data", "a.jsonl", PAIR, WORDS, "llama2")),
    Input("A message", RECORD, data_file("data", "a.jsonl", CHAT, WORDS)),
    Input("Many messages", RECORD, data_file("data", "a.jsonl", '{"messages":[%s{}]}', TURNS)),
    Input("Many values", RECORD, data_file("data", "a.jsonl", '{"text":"a","x":[%s0]}', "{},")),
    Input("Values in a string", RECORD, data_file("data", "a.jsonl", '{"messages":"[%s0]"}', "[],")),
    Input("Nesting in a record", 128, nested_record),
    Input("A table's row", RECORD, table_row),
    Input("Cells in a row", 16384, table_cells),
    Input("6 million examples", 6 * 10**6, many_examples, is_limit=False),
    Input("Zstandard window, log2", 31, zstd_window),
    Input("Tokens in a file", 2**31 - 1, token_count),
    Input("Parquet row", RECORD - 11, parquet("repeat('t', {}) AS text")),
    Input("Parquet dictionary", 10**5, parquet("repeat('t ', {}) AS text FROM range(2048)"), is_limit=False),
    Input("Parquet list", 2 * 10**7, parquet("'a' AS text, repeat([1], {}) AS x"), is_limit=False),
    Input("config.json, a string", RECORD, model_file("config.json", with_field('"%s"', "t"))),
    Input("tokenizer.json, values", RECORD, model_file("tokenizer.json", with_field("[%s0]", "[],"))),
    Input(
        "Nesting in a JSON file",
        2048,
        model_file("config.json", lambda old, n: '{"x":' + "[" * (n - 1) + "]" * (n - 1) + "," + old[1:]),
    ),
    Input("A token's id", 2**22 - 1, model_file("tokenizer.json", last_token_id)),
    Input("Weights' header", 10**8, model_file("model.safetensors", weights_header('{"x":[%s0]}', "0,"))),
    Input(
        "Chat template",
        256 * 1024,
        model_file(
            "chat_template.jinja", lambda old, n: filled("{{ [%s0] | length }}", "0,", n - len(old)) + old
        ),
    ),
    Input(
        "Its memory",
        16 * MIB,
        model_file("chat_template.jinja", lambda old, n: GREEDY_TEMPLATE % n + old),
        beyond=128 * MIB,
    ),
    Input("Layers", 2048, sized_model("n_layer")),
    Input("Vocabulary", 2**28, sized_model("vocab_size")),
    Input("Positions", 2**28, sized_model("n_positions")),
    Input("Width", 2**20, sized_model("n_inner")),
    Input("--batch", 2**20, training("--batch", n_tokens=2**27)),
    Input("--micro-batch", 2**20, training("--micro-batch")),
    Input("--seq-len", 2**20, training("--seq-len", n_positions=2**20)),
    Input("--lora-rank", 2**20, training("--lora-rank")),
    Input("--max-tokens", 10**9, long_answer, is_limit=False),
    Input("plan --batch", 2**20, planning("--batch")),
    Input("plan --steps", 2**31 - 1, planning("--steps")),
    Input("plan --ranks", 2**20, planning("--ranks")),
]


# ---- Running them ----


def run(args: argparse.Namespace, words: Words, budget_mib: int, folder: Path) -> Outcome:
    for entry in folder.glob("*.tokens"):
        entry.unlink()
    usage = folder / "usage"
    caps = ["prlimit", f"--as={args.cap_mib * MIB}", f"--cpu={args.cap_s}"]
    job = ["time", "--quiet", "--output", usage, "--format", "%M %U %S", *caps, args.command, *words]
    env = {**os.environ, "SHARDWEAVE_MEMORY": f"{budget_mib}M", "SHARDWEAVE_WORKERS": "1"}
    done = subprocess.run([str(word) for word in job], env=env, capture_output=True, text=True, check=False)
    peak_kib, user_s, system_s = map(float, usage.read_text().split())
    message = done.stderr.partition("shardweave: ")[2].strip().replace(f"{folder}/", "")
    return Outcome(done.returncode, peak_kib / 1024, user_s + system_s, message)


def judge(outcome: Outcome, budget_mib: int, is_beyond: bool) -> tuple[str, bool]:
    """A word for the outcome, and whether it is a right one."""
    is_refused = outcome.status in (1, 2) and outcome.message and "out of memory" not in outcome.message
    if outcome.status != 0 and not is_refused:
        return f"ended with {outcome.status}", False
    word = "done" if not is_refused else "refused: budget" if "budget" in outcome.message else "refused"
    is_right = not is_beyond or (outcome.status != 0 and outcome.cpu_s <= 1)
    return word, is_right and outcome.peak_mib <= budget_mib


def try_input(args: argparse.Namespace, each: Input) -> tuple[list[str], bool]:
    """The input's row of the table, and whether all of it is right."""
    cells, holds = [each.name, f"{each.size:,}"], True
    sizes = {each.size: args.budgets} | (
        {each.beyond or each.size + 1: args.budgets[1:]} if each.is_limit else {}
    )
    for size, budgets in sizes.items():
        with scratch_folder() as folder:
            words = each.make(folder, size)
            for budget_mib in budgets:
                outcome = run(args, words, budget_mib, folder)
                word, is_right = judge(outcome, budget_mib, size > each.size)
                cells.append(
                    f"{'' if is_right else 'MISS '}{word}, {outcome.peak_mib:.0f} MiB, {outcome.cpu_s:.1f} s"
                )
                holds &= is_right
                print(
                    f"{each.name}, {size:,}, {budget_mib} MiB: {cells[-1]}. {outcome.message}",
                    file=sys.stderr,
                )
    return cells + [""] * (not each.is_limit), holds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=Help, epilog="Debian packages: time."
    )
    add = parser.add_argument
    add("--command", type=Path, default=BENCH.parent / "build" / "shardweave", help="the program to measure")
    add(
        "--budgets",
        type=positive,
        nargs=2,
        default=[100, 1000],
        metavar="MIB",
        help="the tight and the roomy",
    )
    add("--cap-mib", type=positive, default=6000, help="of a run's address space")
    add("--cap-s", type=positive, default=300, help="of a run's CPU time")
    add("--only", nargs="+", default=[""], metavar="WORD", help="the inputs with one of these in their names")
    args = parser.parse_args()

    chosen = [each for each in INPUTS if any(word in each.name for word in args.only)]
    if not DUCKDB.exists():
        print(f"There is no {DUCKDB}, so Parquet is left out.", file=sys.stderr)
        chosen = [each for each in chosen if "Parquet" not in each.name]
    results = [try_input(args, each) for each in chosen]
    header = ["Input", "Size", *(f"Under {mib} MiB" for mib in args.budgets), "Beyond the limit"]
    print_table(header, [cells for cells, _ in results])
    missed = "".join(f"; not {cells[0]}" for cells, holds in results if not holds)
    conclude({f"all {len(results)} inputs keep their bounds{missed}": not missed})


if __name__ == "__main__":
    main()
