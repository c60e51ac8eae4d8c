"""The limit: the step's time if all of its FLOP ran at the rate of oneDNN's product on the model's blocks."""

from jobs import Case, Result, launch
from presets import config_of

SECONDS = 2


def block_shapes(model: str) -> list[tuple[int, int]]:
    """The inputs and outputs of each matrix in one block."""
    config = config_of(model)
    if config["model_type"] == "gpt2":
        width = config["n_embd"]
        inner = config.get("n_inner") or 4 * width
        return [(width, 3 * width), (width, width), (width, inner), (inner, width)]
    width, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head = config.get("head_dim") or width // heads
    keys = config.get("num_key_value_heads", heads) * head
    attention = [(width, heads * head), (width, keys), (width, keys), (heads * head, width)]
    return [*attention, (width, inner), (width, inner), (inner, width)]


def flop_a_token(model: str, seq_len: int) -> float:
    """Six for each weight in a product, the head's included, and the visible half of attention."""
    config, shapes = config_of(model), block_shapes(model)
    layers, width = config.get("n_layer") or config["num_hidden_layers"], shapes[0][0]
    block = sum(rows * cols for rows, cols in shapes) + width * seq_len
    return 6.0 * float(layers * block + width * config["vocab_size"])


def run_limit(case: Case) -> Result:
    """On as many cores as the case has, each with its share of the tokens."""
    cores = case.ranks * case.workers
    sizes = [size for shape in block_shapes(case.model) for size in shape]
    program = case.command.parent / "bench" / "limit"
    if not program.exists():
        raise SystemExit(f"{program} is missing; run make -C {case.command.parent} bench/limit")
    words = [program, case.precision, SECONDS, max(1, case.tokens // cores), *sizes]
    usage = launch(words, case.environment(), cores)
    flop_per_s = 1e9 * sum(map(float, usage.output.split()))
    return Result(case.tokens * flop_a_token(case.model, case.seq_len) / flop_per_s, 0, usage)
