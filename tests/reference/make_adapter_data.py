"""Writes tests/data/adapters: adapters that PEFT made for the small models, and its loss with each."""

import array
import json
import shutil
from pathlib import Path
from typing import Any

import peft
import torch

from reference import evaluate, load

DATA = Path(__file__).resolve().parent.parent / "data"
SEQ_LEN = 37

# llama3 and gpt2 tie the head to the embedding, and qwen2 does not.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "patterns": (
        "llama3",
        {
            "target_modules": r".*\.(q_proj|v_proj|down_proj)",
            "use_rslora": True,
            "rank_pattern": {"v_proj": 3, r"layers\.1\..*down_proj": 1},
            "alpha_pattern": {r"^model.layers.\d.self_attn.q_proj": 2.5, "proj": 100},
            "modules_to_save": ["norm", "post_attention_layernorm"],
        },
    ),
    "biases": ("gpt2", {"target_modules": ["c_fc"], "layers_to_transform": [1], "bias": "all"}),
    "untied": ("llama3", {"modules_to_save": ["embed_tokens", "lm_head"]}),
    "head": ("llama3", {"modules_to_save": ["lm_head"]}),
    "tied": ("llama3", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "tables": ("llama3", {"target_modules": ["embed_tokens", "lm_head", "o_proj"]}),
    "resized": ("qwen2", {"modules_to_save": ["embed_tokens", "lm_head"]}),
}


def tokens_of(base: str) -> list[int]:
    return array.array("H", (DATA / base / "tokens.bin").read_bytes()[1024:]).tolist()


def write_case(folder: Path, base: str, options: dict[str, Any]) -> dict[str, Any]:
    torch.manual_seed(1)
    model = load(DATA / base / "model")
    if folder.name == "resized":
        model.resize_token_embeddings(model.config.vocab_size + 3)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=5, **options)
    model = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    path = folder / "adapter_config.json"
    saved = {**json.loads(path.read_text()), "base_model_name_or_path": None}  # the tests fill it in
    path.write_text(json.dumps(saved) + "\n")
    return {"base": base, "loss": evaluate(model, tokens_of(base), SEQ_LEN)["loss"]}


def main() -> None:
    shutil.rmtree(DATA / "adapters", ignore_errors=True)
    expected = {name: write_case(DATA / "adapters" / name, *case) for name, case in CASES.items()}
    (DATA / "adapters" / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
