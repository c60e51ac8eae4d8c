"""Checks that PEFT loads the adapters that the command saves, and gets the loss of the merged model."""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import peft

from make_adapter_data import DATA, SEQ_LEN, tokens_of
from reference import evaluate, load

# A base model, an adapter of tests/data to train further if any, and flags.
RUNS = [
    ("gpt2", None, []),
    ("gpt2", None, ["--unfreeze", "*.bias"]),
    ("gpt2", None, ["--unfreeze", "*wte*", "--unfreeze", "*ln_f.weight", "--unfreeze", "*0.mlp.c_fc.*"]),
    ("llama3", None, ["--unfreeze", "lm_head*", "--unfreeze", "*norm*"]),
    ("qwen2", None, ["--unfreeze", "*embed*", "--unfreeze", "*q_proj.bias"]),
    ("qwen2", None, ["--unfreeze", "lm_head*", "--unfreeze", "*.1.mlp.*"]),
    ("llama3", "patterns", ["--unfreeze", "*embed*"]),
    ("gpt2", "biases", []),
    ("llama3", "untied", []),
    ("llama3", "head", []),
    ("llama3", "tied", []),
]


def check(command: str, scratch: Path, base: str, adapter: str | None, flags: list[str]) -> bool:
    model, out = DATA / base / "model", scratch / "out"
    if adapter:
        start = Path(shutil.copytree(DATA / "adapters" / adapter, scratch / "start"))
        config = json.loads((start / "adapter_config.json").read_text())
        config["base_model_name_or_path"] = str(model)
        (start / "adapter_config.json").write_text(json.dumps(config))
        model = start
    words = f"--seq-len {SEQ_LEN} --steps 5 --lr 0.02 --lora-rank 2 --precision fp32".split()
    words += ["--model", str(model), "--data", str(DATA / base / "tokens.bin"), "--out", str(out)]
    subprocess.run([command, "train", *words, *flags], check=True, capture_output=True)
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(out / "adapter").eval()
    theirs, ours = (evaluate(each, tokens_of(base), SEQ_LEN)["loss"] for each in (adapted, load(out)))
    print(f"{base} {adapter or ''} {' '.join(flags)}: {theirs:.7f} in PEFT, {ours:.7f} merged")
    return abs(theirs - ours) <= 1e-5 * ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", required=True)
    command = parser.parse_args().command
    results = []
    for run in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(check(command, Path(scratch), *run))
    raise SystemExit(0 if all(results) else "some losses differ")


if __name__ == "__main__":
    main()
