"""Fine-tunes a real model with the command and with PyTorch on the same batches, and draws both validation
curves. It needs PyTorch, transformers and matplotlib, and for its default text Debian's fortunes package.

    python bench/fine_tune.py --picture docs/fine-tuning-curves.svg
"""

import argparse
import array
import json
import os
import random
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from matplotlib import pyplot

ROOT = Path(__file__).resolve().parent.parent
FORTUNES = [Path("/usr/share/games/fortunes", name) for name in ("literature", "science", "wisdom")]
WEIGHT_DECAY, CLIP_NORM = 0.01, 1.0

Curve = dict[int, float]  # the validation loss after each of some steps; step 0 is the start


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--command", type=Path, default=ROOT / "build" / "shardweave")
    add("--model", default="distilbert/distilgpt2", help="a folder, or a name on the Hub")
    add("--text", type=Path, nargs="+", default=FORTUNES, help="documents, parted by lines of one %%")
    add("--ranks", type=int, default=2, help="ours; PyTorch runs as one process")
    add("--steps", type=int, default=200)
    add("--batch", type=int, default=2)
    add("--seq-len", type=int, default=32)
    add("--lr", type=float, default=5e-5)
    add("--warmup", type=int, default=20)
    add("--val-every", type=int, default=10)
    add("--val-sequences", type=int, default=16)
    add("--tolerance", type=float, default=1e-3, help="a larger difference in nats fails the run")
    add("--picture", type=Path, help="an .svg or .png file to draw")
    return parser.parse_args()


def make_tokens(args: argparse.Namespace) -> tuple[list[int], list[int]]:
    """For training and for validation, in whole sequences. They come from the two ends of shuffled text."""
    documents = [part for file in args.text for part in file.read_text().split("\n%\n") if part.strip()]
    random.Random(0).shuffle(documents)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    tokens = [token for ids in tokenizer(documents)["input_ids"] for token in (tokenizer.eos_token_id, *ids)]
    n_train, n_val = args.steps * args.batch * args.seq_len + 1, args.val_sequences * args.seq_len + 1
    if n_train + n_val > len(tokens):
        raise SystemExit(f"the text has {len(tokens)} tokens, and the run needs {n_train + n_val}")
    return tokens[:n_train], tokens[-n_val:]


def run_ours(args: argparse.Namespace, train: list[int], val: list[int]) -> Curve:
    def shardweave(*words: object) -> str:
        job = [ROOT / "tests" / "launch", args.ranks, args.command, *words, "--model", args.model]
        job += ["--batch", args.batch, "--seq-len", args.seq_len, "--precision", "fp32"]
        environment = {"SW_TEST_TIMEOUT": "3600", **os.environ}
        return subprocess.check_output([str(word) for word in job], env=environment, text=True)

    with tempfile.TemporaryDirectory(prefix="shardweave-tune-") as scratch:
        data, held_out, metrics = (Path(scratch, name) for name in ("train.bin", "val.bin", "metrics.jsonl"))
        for path, tokens in (data, train), (held_out, val):
            header = struct.pack("<3i", 20240801, 7, len(tokens)).ljust(1024, b"\0")
            path.write_bytes(header + array.array("I", tokens).tobytes())
        start = json.loads(shardweave("eval", "--data", held_out, "--json"))["loss"]
        recipe = (
            f"--steps {args.steps} --val-every {args.val_every} --no-shuffle --dropout 0 --schedule linear "
            f"--optimizer adamw:weight_decay={WEIGHT_DECAY} --lr {args.lr} --warmup {args.warmup} "
            f"--clip-norm {CLIP_NORM}"
        )
        shardweave("train", "--data", data, "--val-data", held_out, "--metrics", metrics, *recipe.split())
        steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    return {0: start} | {step["step"]: step["val_loss"] for step in steps if "val_loss" in step}


def run_pytorch(args: argparse.Namespace, train: list[int], val: list[int]) -> Curve:
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model.eval()  # no dropout
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2]},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=args.lr, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = transformers.get_scheduler("linear", optimizer, args.warmup, args.steps)

    def cut(tokens: list[int]) -> Any:
        return torch.tensor(tokens).unfold(0, args.seq_len + 1, args.seq_len)

    def loss_of(sequences: Any) -> Any:
        logits = model(sequences[:, :-1]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), sequences[:, 1:].flatten())

    def validate() -> float:
        with torch.no_grad():
            return float(loss_of(cut(val)))

    curve = {0: validate()}
    for step, batch in enumerate(cut(train).split(args.batch), 1):
        loss_of(batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % args.val_every == 0 or step == args.steps:
            curve[step] = validate()
    return curve


def draw(args: argparse.Namespace, ours: Curve, theirs: Curve, largest: float) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
    axes.plot(list(theirs), list(theirs.values()), color="#e8833a", label=f"PyTorch {torch.__version__}")
    label = f"Shardweave, {args.ranks} ranks"
    axes.plot(list(ours), list(ours.values()), "o", color="#2b6cb0", markersize=4, label=label)
    title = f"{args.model}: the largest difference is {largest:.1e}"
    axes.set(xlabel="step", ylabel="validation loss (nats a token)", title=title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(args.picture, metadata={"Date": None, "Creator": None})


def main() -> None:
    args = parse_arguments()
    transformers.logging.disable_progress_bar()
    train, val = make_tokens(args)
    ours, theirs = run_ours(args, train, val), run_pytorch(args, train, val)

    print("| Step | Shardweave | PyTorch | Difference |\n| --- | --- | --- | --- |")
    for step, loss in theirs.items():
        print(f"| {step} | {ours[step]:.6f} | {loss:.6f} | {ours[step] - loss:+.1e} |")
    largest = max(abs(ours[step] - loss) for step, loss in theirs.items())
    print(f"\nThe largest difference is {largest:.1e}.")
    if args.picture:
        draw(args, ours, theirs, largest)
    if not all(abs(ours[step] - loss) <= args.tolerance for step, loss in theirs.items()):
        raise SystemExit(f"the curves differ by more than {args.tolerance}")


if __name__ == "__main__":
    main()
