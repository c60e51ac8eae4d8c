"""Writes two files in tests/data/tokenizers.

folders.json has what AutoTokenizer makes of the small tokenizers when other files lie beside them, and
offsets.json the offsets that `tokenizers` gives, in bytes.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer

from make_tokenizer_data import DATA, write_json

TEXT = "a  12345 WE'VE cre\u0300me<s>b </s> c<tag> <new> <old>  <pad> <x>y<|im_end|>z<|endoftext|>"
OFFSETS_TEXT = " The <tag>s naïve  織機🧵 a🧵織🧵機 b <s>loom\u212b q\u0301 <|im_end|> 12\n  <mask>  é"
CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
SAVED_AFTER_A_CALL = {
    "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 99},
        "direction": "Left",
        "pad_to_multiple_of": None,
        "pad_id": 2,
        "pad_type_id": 0,
        "pad_token": "</s>",
    },
}


def added(content: str, **flags: bool) -> dict[str, Any]:
    return {"content": content, "normalized": False, "special": True, **flags}


LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
DECODER = {"0": added("<unk>"), "1": added("<s>"), "2": added("</s>", rstrip=True), "599": added("<new>")}

# A tokenizer, a model_type, and files. Those of tokenizer.json are changes to it.
FOLDERS: list[tuple[str, str, dict[str, Any]]] = [
    ("gpt2", "gpt2", {}),
    ("gpt2", "gpt2", {CONFIG: {"add_prefix_space": True, "add_bos_token": True, "bos_token": None}}),
    ("smollm2", "llama", {}),
    ("smollm2", "llama", {CONFIG: {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|im_end|>"}}),
    ("smollm2", "qwen2", {CONFIG: LLAMA}),
    ("qwen", "qwen3", {CONFIG: {"extra_special_tokens": {"image_token": "<new>"}, "boi_token": "<x>"}}),
    ("llama3", "llama", {CONFIG: {**LLAMA, "add_bos_token": False, "add_eos_token": True}}),
    ("llama2", "llama", {"tokenizer.json": SAVED_AFTER_A_CALL}),
    ("llama2", "llama", {CONFIG: LLAMA}),
    ("llama2", "llama", {CONFIG: {**LLAMA, "legacy": True, "pad_token": "<pad>"}}),
    ("llama2", "llama", {CONFIG: {**LLAMA, "add_prefix_space": False, "add_eos_token": True}}),
    ("llama2", "mistral", {CONFIG: {**LLAMA, "additional_special_tokens": ["<new>", "<x>"]}}),
    ("llama2", "llama", {CONFIG: {**LLAMA, "added_tokens_decoder": DECODER}, MAP: {"eos_token": "<old>"}}),
    ("llama2", "llama", {CONFIG: {"added_tokens_decoder": DECODER, "eos_token": "<new>"}}),
    (
        "mistral",
        "mistral",
        {
            CONFIG: {"eos_token": "</s>", "bos_token": {"__type": "AddedToken", **added("<s>")}},
            MAP: {
                "eos_token": "<old>",
                "pad_token": {"content": "<pad>", "lstrip": True},
                "additional_special_tokens": ["<x>"],
            },
            "added_tokens.json": {"<old>": 600, "<new>": 599},
        },
    ),
]


def describe(kind: str, model_type: str, files: dict[str, Any]) -> dict[str, Any]:
    files = {"config.json": {"model_type": model_type}, **files}
    whole = json.loads((DATA / kind / "tokenizer.json").read_text()) | files.get("tokenizer.json", {})
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files | {"tokenizer.json": whole}).items():
            write_json(Path(folder) / name, content)
        tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(TEXT)["input_ids"]
    return {
        "kind": kind,
        "files": files,
        "named": tokenizer.special_tokens_map,
        "end": -1 if tokenizer.eos_token_id is None else tokenizer.eos_token_id,
        "ids": ids,
        "decoded": tokenizer.decode(ids),
    }


def offsets(folder: Path) -> list[int]:
    """The beginning and the end of each token in turn."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = None  # it would trim spaces
    return [len(OFFSETS_TEXT[:at].encode()) for pair in tokenizer.encode(OFFSETS_TEXT).offsets for at in pair]


def main() -> None:
    write_json(DATA / "folders.json", {"text": TEXT, "folders": [describe(*folder) for folder in FOLDERS]})
    kinds = {folder.name: offsets(folder) for folder in sorted(DATA.iterdir()) if folder.is_dir()}
    write_json(DATA / "offsets.json", {"text": OFFSETS_TEXT, "offsets": kinds})


if __name__ == "__main__":
    main()
