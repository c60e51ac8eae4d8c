"""Writes tests/data/packing: examples of very uneven length, and what transformers makes of each one alone.

    python tests/reference/make_packing_data.py

It needs PyTorch and transformers, and the models that make_data.py writes. The folder gets:

    tokenizer.json       one token for each character
    examples.jsonl       prompts and completions
    expected.json        for each model, the metrics of every step
    MODEL.safetensors    the gradient of the first step
"""

import json
import random
import string
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from reference import load

DATA = Path(__file__).resolve().parent.parent / "data"
FOLDER = DATA / "packing"
MODELS = ("gpt2", "llama2", "llama3", "mistral", "qwen2", "qwen3")
END = 0
LETTERS = string.ascii_letters + string.digits
IDS = {letter: number for number, letter in enumerate(LETTERS, 5)}  # the last is llama2's padding id
BATCH, LR = 7, 0.01

# The lengths of prompts and completions. The batches have one example that fills GPT-2's positions, several
# long ones, only short ones, and fewer examples than three ranks.
SIZES = [
    *[(3, 2), (30, 11), (1, 1), (2, 9), (6, 0), (1, 3), (12, 1)],
    *[(20, 17), (1, 38), (33, 2), (2, 2), (25, 6), (9, 19), (1, 0)],
    *[(1, 1), (2, 1), (1, 2), (3, 1), (1, 0), (2, 2), (1, 3)],
    *[(4, 22), (7, 3)],
]


def make_examples() -> list[dict[str, str]]:
    generator = random.Random(3)

    def text(length: int) -> str:
        return "".join(generator.choices(LETTERS[-9:] if generator.random() < 0.6 else LETTERS, k=length))

    return [{"prompt": text(prompt), "completion": text(completion)} for prompt, completion in SIZES]


def take_step(model: Any, examples: list[dict[str, str]]) -> dict[str, float]:
    """Leaves the gradient of the mean loss in the model."""
    model.zero_grad()
    total = torch.zeros((), dtype=torch.float64)
    n_targets = n_positions = 0
    for example in examples:
        ids = torch.tensor([*(IDS[letter] for letter in example["prompt"] + example["completion"]), END])
        first = len(example["prompt"])
        logits = model(ids[None, :-1]).logits[0]
        total = total + torch.nn.functional.cross_entropy(logits[first - 1 :], ids[first:], reduction="sum")
        n_targets += len(ids) - first
        n_positions += len(ids) - 1
    loss = total / n_targets
    loss.backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    return {"loss": loss.item(), "grad_norm": norm.item(), "tokens": n_targets, "positions": n_positions}


def train(name: str, examples: list[dict[str, str]]) -> list[dict[str, float]]:
    model = load(DATA / name / "model")
    optimizer = torch.optim.SGD(model.parameters(), lr=LR)
    steps = []
    for first in range(0, len(examples), BATCH):
        steps.append(take_step(model, examples[first : first + BATCH]))
        if first == 0:
            gradient = {key: parameter.grad for key, parameter in model.named_parameters()}
            safetensors.torch.save_file(gradient, FOLDER / f"{name}.safetensors")
        optimizer.step()
    return steps


def main() -> None:
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    examples = make_examples()
    vocabulary = {"<end>": END, **{f"<{number}>": number for number in range(1, 5)}, **IDS}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    expected = {"batch": BATCH, "lr": LR, "steps": {name: train(name, examples) for name in MODELS}}
    (FOLDER / "tokenizer.json").write_text(json.dumps(tokenizer) + "\n")
    (FOLDER / "examples.jsonl").write_text("".join(json.dumps(example) + "\n" for example in examples))
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
