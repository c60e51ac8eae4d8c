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
from typing import Any

import torch
import transformers
from torch import distributed
from torch.distributed import fsdp

from presets import config_of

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
    add("--steps", type=int, default=4, help="steps to time, after the warm-up")
    add("--threads", type=int, default=1, help="on each rank")
    add("--compile", action="store_true", help="put the blocks and the loss through torch.compile")
    add("--no-reshard", action="store_true", help="keep gathered weights from forward to backward")
    add("--prefetch", action="store_true", help="gather the next block's weights early in forward")
    add("--reduce-bf16", action="store_true", help="with --precision bf16, reduce gradients in bf16 too")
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
    config = transformers.AutoConfig.for_model(**{**config_of(args.model), "use_cache": False})
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.float32, attn_implementation="sdpa"
    ).to(args.device)
    blocks = list(next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList)))
    if args.compile:
        for block in blocks:
            block.compile()
    if args.mode == "fsdp2":
        shard(model, blocks, args)
    return model


def next_token_loss(logits: Any, ids: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits.view(-1, logits.size(-1)).float(), ids[:, 1:].reshape(-1))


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


def time_steps(model: Any, args: argparse.Namespace) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    criterion = torch.compile(next_token_loss) if args.compile else next_token_loss
    autocast = args.precision == "bf16" and args.mode == "single"  # FSDP2 casts the weights itself
    batches = torch.randint(model.config.vocab_size, (WARM_UP_STEPS + args.steps, args.batch, args.seq + 1))
    ends = [mark(args.device)]
    for ids in batches.to(args.device):
        with torch.autocast(args.device, dtype=torch.bfloat16, enabled=autocast):
            loss = criterion(model(input_ids=ids[:, :-1]).logits, ids)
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

    step_s = statistics.median(time_steps(build_model(args), args))
    if rank == 0:
        tokens_per_s = n_ranks * args.batch * args.seq / step_s
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"step_s": step_s, "tokens_per_s": tokens_per_s, "peak_rss_mib": peak_mib}))
    if args.mode == "fsdp2":
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
