"""The yardstick: a training step in PyTorch with FSDP2, as fast as we know how to make it on a CPU.

speed.py starts it, one process a rank, with tcmalloc and the variables that torchrun would set.
Rank 0 prints a line of JSON.
"""

import argparse
import itertools
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import distributed
from torch.distributed import fsdp

from presets import config_of

Batch = tuple[dict[str, Any], Any]  # the model's arguments, and the targets

WARM_UP_STEPS = 2  # the first allocates the optimizer's state, and the second grows the heap around it


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="gpt2", help="a preset, or a folder with a config.json")
    add("--mode", default="fsdp2", choices=["fsdp2", "single"], help="single: plain PyTorch in one process")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--precision", default="fp32", choices=["fp32", "bf16"])
    add("--batch", type=int, default=4, help="sequences on each rank")
    add("--seq", type=int, default=256, help="tokens in a sequence")
    add("--dropout", type=float, default=0, help="for GPT-2, at all of its three places")
    add("--steps", type=int, default=4, help="steps to time, after the warm-up")
    add("--threads", type=int, default=1, help="on each rank")
    add("--compile", action="store_true", help="put the blocks and the loss through torch.compile")
    add("--no-reshard", action="store_true", help="keep gathered weights from forward to backward")
    add("--prefetch", action="store_true", help="gather the next block's weights early in forward")
    add("--reduce-bf16", action="store_true", help="with --precision bf16, reduce gradients in bf16 too")
    add("--lora-rank", type=int, default=0, help="train PEFT's adapters on all linear layers of the blocks")
    add(
        "--examples",
        type=Path,
        help="a JSON list of batches, each a list of [positions, targets]; they are flattened",
    )
    return parser.parse_args()


def shard(model: Any, blocks: list[Any], args: argparse.Namespace) -> None:
    mesh = distributed.init_device_mesh(args.device, (distributed.get_world_size(),))
    policy = fsdp.MixedPrecisionPolicy()
    if args.precision == "bf16":
        reduce_dtype = torch.bfloat16 if args.reduce_bf16 else torch.float32
        policy = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=reduce_dtype)
    for block in blocks:
        fsdp.fully_shard(block, mesh=mesh, mp_policy=policy, reshard_after_forward=not args.no_reshard)
    fsdp.fully_shard(model, mesh=mesh, mp_policy=policy)
    if args.prefetch:
        for block, successor in itertools.pairwise(blocks):
            block.set_modules_to_forward_prefetch([successor])


def build_model(args: argparse.Namespace) -> Any:
    rates = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], args.dropout) if args.dropout else {}
    config = transformers.AutoConfig.for_model(**{**config_of(args.model), **rates, "use_cache": False})
    with torch.device(args.device):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation="sdpa"
        )
    blocks = list(next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList)))
    if args.lora_rank:
        import peft

        lora = peft.LoraConfig(r=args.lora_rank, lora_alpha=args.lora_rank, target_modules="all-linear")
        peft.inject_adapter_in_model(lora, model)
    if args.compile:
        for block in blocks:
            block.compile()
    if args.mode == "fsdp2":
        shard(model, blocks, args)
    return model


def full_batch(vocabulary: int, args: argparse.Namespace) -> Batch:
    ids = torch.randint(vocabulary, (args.batch, args.seq + 1), device=args.device)
    return {"input_ids": ids[:, :-1]}, ids[:, 1:].reshape(-1)


def flattened_batch(vocabulary: int, examples: list[list[int]], device: str) -> Batch:
    """One row without padding, as transformers' DataCollatorWithFlattening makes it."""
    positions = torch.cat([torch.arange(length) for length, _ in examples]).to(device)
    learnt = torch.cat([torch.arange(length) >= length - n_targets for length, n_targets in examples])
    ids = torch.randint(vocabulary, (len(positions) + 1,), device=device)
    targets = ids[1:].masked_fill(~learnt.to(device), -100)
    return {"input_ids": ids[None, :-1], "position_ids": positions[None]}, targets


def make_batches(vocabulary: int, args: argparse.Namespace, rank: int, n_ranks: int) -> list[Batch]:
    """Ranks take turns at a batch's examples, as with a DistributedSampler."""
    if not args.examples:
        return [full_batch(vocabulary, args) for _ in range(WARM_UP_STEPS + args.steps)]
    own = [batch[rank::n_ranks] for batch in json.loads(args.examples.read_text())]
    largest = max(own, key=lambda batch: sum(length for length, _ in batch))  # it grows the heap for all
    return [flattened_batch(vocabulary, batch, args.device) for batch in [largest] * WARM_UP_STEPS + own]


def next_token_loss(logits: Any, targets: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits.view(-1, logits.size(-1)).float(), targets)


def head_and_loss(head: Any, hidden: Any, targets: Any) -> Any:
    return next_token_loss(head(hidden), targets)


def loss_function(model: Any, args: argparse.Namespace) -> Callable[[dict[str, Any], Any], Any]:
    """On a GPU the head is compiled too, which lets the compiler pad an odd vocabulary for tensor cores."""
    compiles_head = args.compile and args.device == "cuda"
    if compiles_head and args.mode == "single":
        both = torch.compile(head_and_loss)
        return lambda inputs, targets: both(model.lm_head, model.base_model(**inputs)[0], targets)
    if compiles_head:  # FSDP2 gathers the head only in a call of the whole model
        model.lm_head.compile()
    criterion = torch.compile(next_token_loss) if args.compile else next_token_loss
    return lambda inputs, targets: criterion(model(**inputs).logits, targets)


def mark(device: str) -> Any:
    """Now or, on a GPU, when its queue gets here: waiting for that would keep the host from running ahead."""
    return (
        torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
        if device == "cuda"
        else time.perf_counter()
    )


def seconds_between(start: Any, end: Any) -> float:
    if isinstance(end, float):
        return float(end - start)
    end.synchronize()
    return float(start.elapsed_time(end) / 1000)


def time_steps(model: Any, batches: list[Batch], args: argparse.Namespace) -> list[float]:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4, fused=True)
    loss_of = loss_function(model, args)
    autocast = args.precision == "bf16" and args.mode == "single"  # FSDP2 casts the weights itself
    ends = [mark(args.device)]
    for inputs, targets in batches:
        with torch.autocast(args.device, dtype=torch.bfloat16, enabled=autocast):
            loss = loss_of(inputs, targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        ends.append(mark(args.device))
    return [seconds_between(start, end) for start, end in itertools.pairwise(ends[WARM_UP_STEPS:])]


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    rank, n_ranks = 0, 1
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    if args.mode == "fsdp2":
        distributed.init_process_group("nccl" if args.device == "cuda" else "gloo")
        rank, n_ranks = distributed.get_rank(), distributed.get_world_size()

    model = build_model(args)
    times_s = time_steps(model, make_batches(model.config.vocab_size, args, rank, n_ranks), args)
    step_s = statistics.mean(times_s) if args.examples else statistics.median(times_s)
    if rank == 0:
        tokens_per_s = n_ranks * args.batch * args.seq / step_s
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"step_s": step_s, "tokens_per_s": tokens_per_s, "peak_rss_mib": peak_mib}))
    if args.mode == "fsdp2":
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
