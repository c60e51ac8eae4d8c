"""The models that the benchmarks know by name, as the contents of a config.json."""

import json
from pathlib import Path
from typing import Any


def gpt2(layers: int, width: int, heads: int, vocabulary: int) -> dict[str, Any]:
    return {
        "model_type": "gpt2",
        "n_layer": layers,
        "n_embd": width,
        "n_head": heads,
        "n_positions": 1024,
        "vocab_size": vocabulary,
        "bos_token_id": vocabulary - 1,
        "eos_token_id": vocabulary - 1,
        "activation_function": "gelu_pytorch_tanh",  # the same function as gelu_new, in one PyTorch kernel
        "attn_pdrop": 0.0,
        "embd_pdrop": 0.0,
        "resid_pdrop": 0.0,
    }


def llama3(
    layers: int, width: int, inner: int, heads: int, key_heads: int, vocabulary: int
) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "max_position_embeddings": 8192,
        "vocab_size": vocabulary,
        "bos_token_id": vocabulary - 2,
        "eos_token_id": vocabulary - 1,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000,
        "tie_word_embeddings": False,
    }


SMOLLM2 = {  # the 135M model
    "model_type": "llama",
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "vocab_size": 49152,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000,
    "tie_word_embeddings": True,
}

PRESETS = {
    "gpt2": gpt2(12, 768, 12, 50257),
    "gpt2-mini": gpt2(6, 384, 6, 8192),
    "gpt2-tiny": gpt2(2, 64, 4, 256),
    "gpt2-deep": gpt2(48, 64, 2, 256),
    "gpt2-65b": gpt2(80, 8192, 64, 50257),
    "llama-tiny": llama3(2, 64, 176, 4, 2, 256),
    "llama-mini": llama3(6, 384, 1024, 6, 6, 256),
    "llama3-1b": {**llama3(16, 2048, 8192, 32, 8, 128256), "tie_word_embeddings": True},
    "llama3-8b": llama3(32, 4096, 14336, 32, 8, 128256),
    "llama3-70b": llama3(80, 8192, 28672, 64, 8, 128256),
    "smollm2": SMOLLM2,
}


def config_of(model: str) -> dict[str, Any]:
    """Of a preset, or of a folder with a config.json."""
    if model in PRESETS:
        return PRESETS[model]
    file = Path(model, "config.json")
    if not file.is_file():
        raise SystemExit(
            f"the model '{model}' is neither a folder with a config.json nor {', '.join(PRESETS)}"
        )
    return dict(json.loads(file.read_text()))
