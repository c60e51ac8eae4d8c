"""Writes what torch.optim does to a small network, which tests/optimizers compares with.

    python tests/reference/make_optimizer_references.py

It needs PyTorch. In tests/data/optimizers:

    cases.json           each case's settings, with its loss and gradient norm at every step
    values.safetensors   the batches and first weights; as CASE/CONTENT the last weights, gradient and states,
                         of all the parameters that have them, end to end
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch.nn import functional

DATA = Path(__file__).resolve().parent.parent / "data" / "optimizers"
STEPS, BATCH, POSITIONS, WIDTH, VOCABULARY, CLASSES = 10, 5, 3, 4, 13, 9

# As in tests/optimizers/network.c
SHAPES: dict[str, tuple[int, ...]] = {
    "table": (VOCABULARY, WIDTH),
    "cube": (2, 3, 2),
    "gain": (WIDTH,),
    "shift": (WIDTH,),
    "up": (7, WIDTH),
    "up_bias": (7,),
    "down": (WIDTH, 7),
    "squeeze": (2, WIDTH),
    "widen": (WIDTH, 2),
    "scalar": (),
    "head": (CLASSES, WIDTH),
}
AROUND_ONE = ("gain", "scalar")
CLASS_OF = {name.lower(): value for name, value in vars(torch.optim).items() if isinstance(value, type)}
TUPLES = {
    "beta": "betas",
    "eta": "etas",
    "step_size": "step_sizes",
    "eps": "eps",
    "ns_coefficient": "ns_coefficients",
}


@dataclass(frozen=True)
class Case:
    optimizer: str
    vectors: str = ""  # another optimizer, for the parameters of fewer than two axes
    scheduled: bool = False  # at step k, from 0, every rate is its first times (k + 1) (STEPS - k) / 30
    clip_norm: float = 0.0
    clip_value: float = 0.0


NAMES = "sgd adam adamw adamax nadam radam adagrad adadelta rmsprop rprop asgd adafactor muon"
CASES = [
    *(Case(name) for name in NAMES.split()),
    Case("sgd:lr=0.1,momentum=0.9,dampening=0.2,weight_decay=0.05", clip_value=0.03),
    Case("sgd:lr=0.02,momentum=0.8,nesterov=true,maximize=true", scheduled=True),
    Case("adam:lr=0.02,beta1=0.7,beta2=0.6,eps=1e-3,weight_decay=0.1,amsgrad=true", clip_value=0.05),
    Case("adam:lr=0.02,weight_decay=0.3,decoupled_weight_decay=true,maximize=true", clip_norm=0.4),
    Case("adamw:lr=0.03,beta1=0.8,beta2=0.5,amsgrad=true", "adamw:lr=0.01,weight_decay=0", scheduled=True),
    Case("adamw:lr=0.03", clip_norm=0.6, clip_value=0.04),
    Case("adamax:lr=0.03,beta1=0.7,beta2=0.8,eps=1e-2,weight_decay=0.1,maximize=true", clip_value=0.05),
    Case("nadam:lr=0.02,beta1=0.8,beta2=0.9,eps=1e-3,weight_decay=0.1,momentum_decay=2", scheduled=True),
    Case("nadam:lr=0.02,weight_decay=0.3,decoupled_weight_decay=true,maximize=true", clip_norm=0.4),
    Case("radam:lr=0.1,beta1=0.8,beta2=0.9,eps=1e-3,weight_decay=0.1", scheduled=True),
    Case("radam:lr=0.1,weight_decay=0.3,decoupled_weight_decay=true,maximize=true"),
    Case("adagrad:lr=0.1,lr_decay=0.1,initial_accumulator_value=0.01,eps=1e-2,weight_decay=0.1"),
    Case("adadelta:lr=2,rho=0.7,eps=1e-4,weight_decay=0.1,maximize=true", scheduled=True),
    Case("rmsprop:alpha=0.8,eps=1e-3,momentum=0.7,centered=true,weight_decay=0.1"),
    Case("rmsprop:centered=true,lr=0.003", "rmsprop:momentum=0.5,maximize=true,lr=0.003", scheduled=True),
    Case("rprop:lr=0.03,eta1=0.3,eta2=1.5,step_size1=0.002,step_size2=0.02,maximize=true", scheduled=True),
    Case("asgd:lr=0.2,lambd=0.1,alpha=0.5,t0=3,weight_decay=0.05", scheduled=True),
    Case("adafactor:lr=0.4,beta2_decay=-0.5,eps1=1e-3,eps2=0.6,d=1.1,weight_decay=0.1", scheduled=True),
    Case("adafactor:lr=0.03,maximize=true", "nadam:lr=0.01", clip_norm=0.6, clip_value=0.04),
    Case("muon:lr=0.02,momentum=0.7,nesterov=false,adjust_lr_fn=match_rms_adamw", scheduled=True),
    Case(
        "muon:lr=0.02,ns_steps=2,ns_coefficient1=2,ns_coefficient2=-1.5,ns_coefficient3=0.5,eps=0.02,"
        "adjust_lr_fn=spectral_unclamped",
        "adafactor",
        clip_value=0.04,
    ),
    Case("muon:lr=0.02,adamw_lr=0.004", scheduled=True),
]


def parse(description: str) -> tuple[str, dict[str, Any]]:
    name, _, listed = description.partition(":")
    options: dict[str, Any] = {}
    for key, text in (pair.split("=") for pair in listed.split(",") if pair):
        value = text if key == "adjust_lr_fn" else json.loads(text)
        if key[-1].isdigit() and key[:-1] in TUPLES:
            options[TUPLES[key[:-1]]] = (*options.get(TUPLES[key[:-1]], ()), value)
        else:
            options[key] = value
    return name, options


def optimizer_for(case: Case, name: str, weight: Any) -> Any:
    kind, options = parse(case.vectors if case.vectors and weight.dim() < 2 else case.optimizer)
    adamw_lr = options.pop("adamw_lr", None)
    if kind == "muon" and (weight.dim() != 2 or name in ("table", "head")):
        muon = torch.optim.Muon([torch.zeros(1, 1)], **options).defaults
        usual_lr = muon["lr"] if muon["adjust_lr_fn"] == "match_rms_adamw" else min(muon["lr"], 1e-3)
        return torch.optim.AdamW([weight], lr=adamw_lr or usual_lr, weight_decay=muon["weight_decay"])
    return CLASS_OF[kind]([weight], **options)


def loss_of(w: dict[str, Any], given: dict[str, Any], step: int) -> Any:
    x = w["table"][given["ids"][step].long()] + given["offsets"][step] + w["cube"].view(POSITIONS, WIDTH)
    x = functional.layer_norm(x, (WIDTH,), w["gain"], w["shift"], 1e-2)
    x = x + functional.gelu(x @ w["up"].T + w["up_bias"]) @ w["down"].T
    x = x + functional.gelu(x @ w["squeeze"].T) @ w["widen"].T
    logits = (x * w["scalar"]) @ w["head"].T
    return functional.cross_entropy(logits.flatten(0, 1), given["targets"][step].long().flatten())


def end_to_end(tensors: list[Any]) -> Any:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def train(case: Case, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the case's entry in cases.json, and its contents."""
    parts = given["weight"].split([torch.Size(shape).numel() for shape in SHAPES.values()])
    weights = {
        name: part.view(SHAPES[name]).clone().requires_grad_()
        for name, part in zip(SHAPES, parts, strict=True)
    }
    optimizers = [optimizer_for(case, name, weight) for name, weight in weights.items()]
    losses, norms = [], []
    for step in range(STEPS):
        loss = loss_of(weights, given, step)
        loss.backward()
        contents = {"grad": end_to_end([weight.grad for weight in weights.values()])}
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(weights.values(), case.clip_norm or float("inf")).item())
        torch.nn.utils.clip_grad_value_(weights.values(), case.clip_value or float("inf"))
        for optimizer in optimizers:
            factor = (step + 1) * (STEPS - step) / 30 if case.scheduled else 1
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor
            optimizer.step()
            optimizer.zero_grad()
    # SGD and Muon do not count their steps.
    states = [{"step": torch.tensor(float(STEPS)), **next(iter(o.state.values()), {})} for o in optimizers]
    for name in sorted({name for state in states for name in state}):
        contents[name] = end_to_end([state[name] for state in states if name in state])
    contents["weight"] = end_to_end(list(weights.values()))
    return {**asdict(case), "losses": losses, "norms": norms, "contents": sorted(contents)}, contents


def main() -> None:
    torch.manual_seed(1)
    given = {
        "weight": end_to_end(
            [torch.randn(shape) * 0.5 + (name in AROUND_ONE) for name, shape in SHAPES.items()]
        ),
        "ids": torch.randint(VOCABULARY, (STEPS, BATCH, POSITIONS)).float(),
        "targets": torch.randint(CLASSES, (STEPS, BATCH, POSITIONS)).float(),
        "offsets": torch.randn(STEPS, BATCH, POSITIONS, WIDTH) * 0.5,
    }
    entries, values = [], dict(given)
    for index, case in enumerate(CASES):
        # Muon always iterates in bf16. The contents are those with that one type changed to fp32, which
        # allows a close comparison, and the weights that it really gives are kept beside them.
        with mock.patch.object(torch, "bfloat16", torch.float32):
            entry, contents = train(case, given)
        if case.optimizer.startswith("muon"):
            contents["rounded weight"] = train(case, given)[1]["weight"]
        entries.append(entry)
        values |= {f"{index}/{name}": tensor for name, tensor in contents.items()}
    DATA.mkdir(exist_ok=True)
    lines = ",\n".join(json.dumps(entry) for entry in entries)
    (DATA / "cases.json").write_text(f'{{"torch": "{torch.__version__}", "cases": [\n{lines}\n]}}\n')
    safetensors.torch.save_file(values, DATA / "values.safetensors")


if __name__ == "__main__":
    main()
