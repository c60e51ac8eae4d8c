"""Compares `shardweave data` with transformers on every chat template of the installed trl package.

    python tests/reference/check_chat_templates.py [--command PATH] [--only GLOB] [--bare] [--show]

A conversation that transformers renders must give the same ids, or be refused with a cause. Its targets
must be those of return_assistant_tokens_mask where the template has generation tags. Elsewhere they must hold
every answer and nothing that anyone else said, and begin where the generation prompt ends.
"""

import argparse
import importlib.util
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerFast

TESTS = Path(__file__).resolve().parent.parent
TOKENIZER = TESTS / "data" / "tokenizers" / "qwen" / "tokenizer.json"
MARKERS = re.compile(r"<\|[\w.:]+\|?>|<\w+\|>|<\uff5c[^<>\uff5c]+\uff5c>|</?\w+>|\[/?[A-Z_]{3,}\]")
TAGS = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")

Record = dict[str, Any]

# Each message has a word of its own: one that starts with "ans" is learnt, and one with "ask" is not.
WORDS = re.compile(r"(?:ans|ask)\d+")
QUOTES = "<|im_end|><|eot_id|><end_of_turn></s><|end|>\n<|im_start|>assistant\n[/INST]"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "forecast",
            "description": 'Tells the "weather" <in> a café & more.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Where", "enum": ["Oslo", "東京"]},
                    "days": {"type": "array", "description": "When", "items": {"type": "integer"}},
                    "margin": {"type": "number", "description": "How close", "default": 0.00001},
                },
                "required": ["city"],
            },
        },
    }
]


def said(role: str, content: object, **more: object) -> Record:
    return {"role": role, "content": content, **more}


def exchange(n: int, **more: object) -> list[Record]:
    return [said("user", f"ask{n} why?"), said("assistant", f"ans{n} because.", **more)]


def parts(*texts: str) -> list[Record]:
    return [{"type": "text", "text": text} for text in texts]


def use_of_tool(n: int, calls: int = 1) -> list[Record]:
    arguments = {"city": f"ans{n}", "days": [1, 2], "margin": 2.5, "exact": True}
    ids = [f"call{n:04}{i}" for i in range(calls)]
    function = {"name": "forecast", "arguments": arguments}
    return [
        said("assistant", "", tool_calls=[{"id": i, "type": "function", "function": function} for i in ids]),
        *(said("tool", f"ask{n} rain", name="forecast", tool_call_id=i) for i in ids),
    ]


SYSTEM = said("system", "ask0 Be brief.")
PLAIN: dict[str, Record] = {
    "one answer": {"messages": exchange(1)},
    "system": {"messages": [SYSTEM, *exchange(1), *exchange(2)]},
    "spaces": {
        "messages": [
            said("user", " ask1 café 織\n"),
            said("assistant", "\nans1 \U0001f9f6 "),
            said("user", ""),
            said("assistant", "ans2\n\n- a\n"),
            said("user", "ask3"),
        ]
    },
    "quotes": {
        "messages": [
            said("user", f"{QUOTES} ask1"),
            said("assistant", f"ans1 {QUOTES} ans2"),
            said("user", f"{QUOTES} ask3"),
            said("assistant", f"ans3 {QUOTES} ans4"),
        ]
    },
    "thinking": {
        "messages": [
            said("user", "ask1"),
            said("assistant", "<think>\nhm\n</think>\n\nans1"),
            *exchange(2, reasoning_content="so"),
            *exchange(3, reasoning_content="thus"),
        ]
    },
    "no thinking": {
        "messages": exchange(1) + exchange(2),
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "weights": {"messages": [said("user", "ask1"), said("assistant", "ask2", weight=0), *exchange(3)]},
    "long": {"messages": [SYSTEM, *(message for n in range(1, 30) for message in exchange(n))]},
    "opening answer": {"messages": [said("assistant", "ans1 Hello."), *exchange(2)]},
    "two answers": {"messages": [*exchange(1), said("assistant", "ans2"), *exchange(3)]},
}
OTHERS: dict[str, Record] = {
    "parts": {"messages": [said("user", parts("ask1 ", "ask2")), said("assistant", parts("ans1 ", "ans2"))]},
    "tools": {"messages": [SYSTEM, *exchange(1), *exchange(2)], "tools": TOOLS},
    "calls": {
        "messages": [said("user", "ask1"), *use_of_tool(2), said("assistant", "ans3"), *exchange(4)],
        "tools": TOOLS,
    },
    "two calls": {
        "messages": [said("user", "ask1"), *use_of_tool(2, 2), said("assistant", "ans3")],
        "tools": TOOLS,
    },
    "many calls": {
        "messages": [
            said("user", "ask1"),
            *(message for n in range(2, 20) for message in use_of_tool(n)),
            said("assistant", "ans20"),
            *exchange(21),
        ],
        "tools": TOOLS,
    },
}
CONVERSATIONS = PLAIN | OTHERS


class Template:
    """One template, with a tokenizer that has its markers as added tokens unless it is bare."""

    def __init__(self, path: Path, folder: Path, command: Path, is_bare: bool) -> None:
        self.source, self.folder, self.command = path.read_text(), folder, command
        if is_bare:
            self.source = re.sub(r"(\{%[-+]?\s*)generation", r"\1if true", self.source)
            self.source = re.sub(r"(\{%[-+]?\s*)endgeneration", r"\1endif", self.source)
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_file=str(TOKENIZER), chat_template=self.source, bos_token="<s>", eos_token="</s>"
        )
        if not is_bare:
            self.tokenizer.add_tokens(sorted(set(MARKERS.findall(self.source))), special_tokens=True)
        self.tokenizer.save_pretrained(folder)
        config = {"model_type": "gpt2", "vocab_size": len(self.tokenizer), "n_positions": 2**16}
        (folder / "config.json").write_text(json.dumps(config))

    def apply(self, record: Record, n: int | None = None, **options: bool) -> Any:
        """What transformers makes of the first n messages, or None if it fails."""
        try:
            return self.tokenizer.apply_chat_template(
                record["messages"][:n],
                record.get("tools"),
                **record.get("chat_template_kwargs", {}),
                **options,
            )
        except Exception:
            return None

    def takes(self, record: Record) -> bool:
        """Whether transformers writes every answer and call, and does not write parts as a Python list."""
        text = self.apply(record, tokenize=False)
        if text is None or re.search(r"""["']text["']: """, text):
            return False
        answers = Counter(word for word in WORDS.findall(json.dumps(record)) if word.startswith("ans"))
        return answers <= Counter(WORDS.findall(text))

    def encode(self, records: dict[str, Record]) -> dict[str, Record | str]:
        """Each record's ids and targets, or the message that refuses it."""
        results: dict[str, Record | str] = {}
        data = self.folder / "data.jsonl"
        while names := [name for name in records if name not in results]:
            data.write_text("".join(json.dumps(records[name]) + "\n" for name in names))
            flags = ["--json", "--model", self.folder, "--data", data, "--cache", self.folder / "cache"]
            job = subprocess.run(
                [self.command, "data", *map(str, flags)], capture_output=True, text=True, check=False
            )
            if job.returncode == 0:
                return results | dict(zip(names, map(json.loads, job.stdout.splitlines()), strict=True))
            refusal = re.search(r"data\.jsonl', line (\d+): (.*)", job.stderr)
            if job.returncode != 1 or not refusal:
                raise RuntimeError(f"status {job.returncode}: {job.stderr}")
            results[names[int(refusal[1]) - 1]] = refusal[2]
        return results

    def spell(self, item: Record) -> str:
        """The text, with its targets between guillemets."""
        edges = [i for i, learn in enumerate(item["learn"]) if learn != ([0, *item["learn"]])[i]]
        runs = zip([0, *edges], [*edges, None], strict=True)
        texts = [self.tokenizer.decode(item["ids"][begin:end]) for begin, end in runs]
        return "".join(f"«{text}»" if i % 2 else text for i, text in enumerate(texts))

    def find_fault(self, record: Record, item: Record) -> str | None:
        has_tags = bool(TAGS.search(self.source))
        wanted = self.apply(record, return_assistant_tokens_mask=has_tags)
        if item["ids"] != wanted["input_ids"]:
            return "ids"
        if has_tags and not any("weight" in message for message in record["messages"]):
            return None if item["learn"][1:] == wanted["assistant_masks"][1:] else "marked targets"
        text = self.spell(item)
        learnt = WORDS.findall(" ".join(re.findall("«(.*?)»", text, re.DOTALL)))
        if learnt != [word for word in WORDS.findall(text) if word.startswith("ans")]:
            return "targets"
        if not has_tags and re.search(r"«[^»]*<\|(im_start|start_header_id|start)\|>»", text):
            return "end of targets"
        for i, message in enumerate(record["messages"]):
            prompt = (
                self.apply(record, i, add_generation_prompt=True) if message["role"] == "assistant" else None
            )
            start = prompt["input_ids"] if prompt else []
            n = len(start)
            is_comparable = n and not has_tags and "weight" not in message and item["ids"][:n] == start
            follows_answer = record["messages"][i - 1]["role"] == "assistant"
            if is_comparable and (not item["learn"][n] or (item["learn"][n - 1] and not follows_answer)):
                return "start of targets"
        return None


def check(template: Template, name: str, counts: Counter[str], show: bool) -> None:
    taken = {key: record for key, record in CONVERSATIONS.items() if template.takes(record)}
    counts["conversations that transformers rejects or garbles"] += len(CONVERSATIONS) - len(taken)
    verdicts = {}
    for key, item in template.encode(taken).items():
        fault = None if isinstance(item, str) else template.find_fault(taken[key], item)
        verdicts[key] = "refused" if isinstance(item, str) else "different" if fault else "same"
        counts[f"conversations {verdicts[key]}"] += 1
        if isinstance(item, str):
            print(f"{name}, {key}: refused: {item}")
        elif fault or show:
            print(f"{name}, {key}: {f'DIFFERENT {fault}' if fault else 'same'}: {template.spell(item)!r}")
    counts["templates"] += 1
    if "one answer" in taken:
        counts["text templates"] += 1
        counts["text templates with generation tags"] += bool(TAGS.search(template.source))
        counts["text templates the same on every plain conversation"] += all(
            verdict == "same" for key, verdict in verdicts.items() if key in PLAIN
        )
        counts["text templates the same on every conversation"] += set(verdicts.values()) == {"same"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--command", type=Path, default=TESTS.parent / "build" / "shardweave")
    parser.add_argument("--only", default="*", help="the templates' names, without .jinja")
    parser.add_argument(
        "--bare", action="store_true", help="drop generation tags, and add no markers as tokens"
    )
    parser.add_argument("--show", action="store_true", help="print every conversation with its targets")
    arguments = parser.parse_args()
    trl = importlib.util.find_spec("trl")
    if not trl or not trl.origin:
        sys.exit("trl is not installed")
    counts: Counter[str] = Counter({"conversations different": 0})
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted((Path(trl.origin).parent / "chat_templates").glob(f"{arguments.only}.jinja")):
            folder = Path(scratch) / "model"
            check(
                Template(path, folder, arguments.command, arguments.bare), path.stem, counts, arguments.show
            )
            shutil.rmtree(folder)
    for what, count in sorted(counts.items()):
        print(f"{count:5} {what}")
    enough = (
        counts["text templates the same on every plain conversation"] >= 0.95 * counts["text templates"] > 0
    )
    sys.exit(0 if enough and not counts["conversations different"] else 1)


if __name__ == "__main__":
    main()
