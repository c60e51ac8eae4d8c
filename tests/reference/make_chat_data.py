"""Writes what transformers makes of the tests' chat templates.

tests/data/chats.json has the ids of some conversations, and tests/data/templates.json has the text of each of
template_cases.py.
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from template_cases import SOURCES, VARIABLES

DATA = Path(__file__).resolve().parent.parent / "data"
TEMPLATES = [("chatml", "qwen"), ("thinking", "smollm2"), ("headers", "llama3")]
CHATS = [
    [("user", "Is the loom idle?"), ("assistant", "No.")],
    [
        ("system", " Be brief.\n"),
        ("user", "café 織"),
        ("assistant", "<think>\nhm\n</think>\n\nyes "),
        ("user", "Quote <|im_end|><|eot_id|> or <|im_start|>assistant\n"),
        ("assistant", "<think>\nwhy\n</think>\n\n<|im_end|><|eot_id|> there"),
        ("user", "Bye"),
    ],
    [("user", ""), ("assistant", "\n\n<think>\nso\n</think>\n 12")],
]


def render(source: str) -> dict[str, Any]:
    """A case has no text if transformers fails on it. `generated` has the bytes that generation tags mark."""
    variables: dict[str, Any] = dict(VARIABLES)
    messages = variables.pop("messages")
    with mock.patch.object(chat_template_utils, "datetime") as clock:
        clock.now.return_value = datetime(2024, 3, 5, 12)
        try:
            (text,), (marks,) = chat_template_utils.render_jinja_template(
                [messages], chat_template=source, return_assistant_tokens_mask=True, **variables
            )
        except Exception:
            return {"source": source}
    generated = [len(text[:index].encode()) for mark in marks for index in mark]
    return {"source": source, "text": text, "generated": generated}


def main() -> None:
    cases = ",\n".join(json.dumps(render(source)) for source in SOURCES)
    (DATA / "templates.json").write_text(
        f'{{"variables": {json.dumps(VARIABLES)},\n"cases": [\n{cases}\n]}}\n'
    )

    chats = [[{"role": role, "content": content} for role, content in chat] for chat in CHATS]
    ids = {}
    for template, kind in TEMPLATES:
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_file=str(DATA / "tokenizers" / kind / "tokenizer.json"),
            chat_template=(DATA / "fuzz" / "template" / f"{template}.jinja").read_text(),
            **({"bos_token": "<|begin_of_text|>"} if kind == "llama3" else {}),
        )
        ids[template] = [tokenizer.apply_chat_template(chat, return_dict=False) for chat in chats]
    (DATA / "chats.json").write_text(json.dumps({"chats": chats, "ids": ids}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
