"""Examples of uneven length lie end to end, and give what transformers gives on each one alone."""

import json
import math
import re
import shutil

from support import DATA, CommandTest, Reference, main, parse_json, read_weights, run

FOLDER = DATA / "packing"
EXAMPLES = FOLDER / "examples.jsonl"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
PLAIN_SGD = "--optimizer sgd --schedule constant --clip-norm 0 --dropout 0 --precision fp32 --no-shuffle"

# A micro-batch then has room for the longest example and no more, so steps take one, two or more of them.
TIGHT = {"SHARDWEAVE_MICRO_POSITIONS": "1"}
LEAN = {
    **TIGHT,
    "SHARDWEAVE_RESHARD": "always",
    "SHARDWEAVE_RECOMPUTE": "always",
    "SHARDWEAVE_COLLECTIVE": "1",
}

CASES = [
    *((model, 1, "--workers 1", {}) for model in EXPECTED["steps"]),
    *((model, 3, "", TIGHT) for model in EXPECTED["steps"]),
    ("gpt2", 3, "", {}),
    ("qwen3", 1, "--workers 2", {**TIGHT, "SHARDWEAVE_TILES": "3"}),
    ("llama3", 3, "--shares 1,0,4 --micro-batch 2", {}),
    ("mistral", 2, "--workers 2", LEAN),
    ("gpt2", 3, "--mesh tensor=3", TIGHT),
    ("qwen3", 2, "--mesh tensor=2", {"SHARDWEAVE_TILES": "2"}),
    ("llama3", 4, "--mesh shard=2,tensor=2", LEAN),
    ("llama2", 4, "--mesh replicate=2,shard=2", TIGHT),
]


def inputs_for(test, model, **changes):
    """A model of tests/data, with the examples and their tokenizer."""
    folder = test.copy_model(Reference(model).model, **changes)
    shutil.copy(FOLDER / "tokenizer.json", folder)
    return ("--model", folder, "--data", EXAMPLES)


def check_parity(test, model, flags, **job):
    words = (*inputs_for(test, model), PLAIN_SGD, "--batch", EXPECTED["batch"], flags)
    steps = test.train(*words, "--lr", EXPECTED["lr"], **job)
    test.assert_same_steps(steps, EXPECTED["steps"][model], loss=1e-4, grad_norm=1e-4, positions=0)

    # One step at a large rate leaves the gradient in the weights, well above their rounding.
    rate, out = 1024, test.scratch / f"out-{model}"
    test.train(*words, "--steps 1 --lr", rate, "--out", out, **job)
    before, after = read_weights(Reference(model).model), read_weights(out)
    for name, wanted in read_weights(FOLDER / f"{model}.safetensors").items():
        got = [(a - b) / rate for a, b in zip(before[name], after[name], strict=True)]
        test.assertLess(math.dist(got, wanted), 1e-4 * math.hypot(*wanted), name)


class Parity(CommandTest):
    pass


class Costs(CommandTest):
    def write_examples(self, lengths):
        lines = (json.dumps({"prompt": "a", "completion": "b" * (n - 1)}) + "\n" for n in lengths)
        return self.write(f"{len(lengths)}-{max(lengths)}.jsonl", "".join(lines).encode())

    def plan(self, lengths, *flags):
        model = inputs_for(self, "llama3", weights=False, max_position_embeddings=4096, hidden_size=256)[:2]
        job = self.succeed(
            "plan --json --gflops 50 --workers 1", *model, "--data", self.write_examples(lengths), *flags
        )
        return parse_json(job.stdout)

    def test_memory_follows_the_tokens_and_not_the_longest_example(self):
        uneven = self.plan([1024] + [32] * 31, "--batch 32")["work_mib"]
        self.assertLessEqual(uneven, 1.01 * self.plan([2016], "--batch 1")["work_mib"])

    def test_the_budget_holds_whatever_the_batch(self):
        model = inputs_for(self, "llama3", weights=False, max_position_embeddings=4096, hidden_size=1024)[:2]
        data = self.write_examples([900, 5, 5, 5, 5, 5, 5, 5] + [700] * 8)
        flags = (*model, "--data", data, "--no-shuffle --workers 1")
        refusal = run("train", *flags, env={"SHARDWEAVE_MEMORY": "30M"})
        self.assertIn("longest sample, which has 900 positions", refusal.stderr)
        budget_mib = int(re.search(r"SHARDWEAVE_MEMORY=(\d+)M", refusal.stderr)[1])
        steps = self.train(*flags, env={"SHARDWEAVE_MEMORY": f"{budget_mib}M"})
        self.assertEqual([step["positions"] for step in steps], [935, 5600])
        self.assertLessEqual(steps[-1]["peak_rss_mib"], budget_mib)

    def test_room_that_is_not_used_is_not_priced(self):
        model = inputs_for(
            self, "llama3", weights=False, max_position_embeddings=4096, vocab_size=50000, hidden_size=512
        )
        flags = (
            "plan --json --gflops 50 --workers 1 --batch 2",
            *model[:2],
            "--data",
            self.write_examples([260] * 2),
        )
        tight, roomy = (
            parse_json(self.succeed(*flags, "--val-data", self.write_examples([longest])).stdout)["step_s"]
            for longest in (520, 1024)
        )
        self.assert_close(roomy, tight, 0.05)

    def test_plan_counts_positions(self):
        plan = self.plan([100, 20, 3, 5], "--batch 2 --no-shuffle")
        self.assert_close(plan["tokens_per_s"] * plan["step_s"], 64, 1e-6)

    def test_the_rate_counts_positions(self):
        for step in self.train(*inputs_for(self, "llama3")):
            self.assertGreater(step["positions"], step["tokens"])
            self.assert_close(step["tokens_per_s"] * step["step_s"], step["positions"], 1e-6)

    def test_padding_is_no_position_of_a_stream(self):
        reference = Reference("gpt2")
        steps = self.train(*reference.inputs, "--seq-len 37 --batch 5")
        self.assertEqual(sum(step["positions"] for step in steps), reference.expected["eval"]["tokens"])


class Runs(CommandTest):
    def test_validation_may_have_the_longest_example(self):
        model = inputs_for(self, "llama3")[:2]
        short = self.write("short.jsonl", b'{"prompt": "ab", "completion": "c"}\n' * 3)
        steps = self.train(
            *model, "--data", short, "--val-data", EXAMPLES, "--lr 0 --precision fp32", ranks=2
        )
        alone = self.evaluate(*model, "--data", EXAMPLES, "--batch 1 --precision fp32")
        self.assert_close(steps[-1]["val_loss"], alone["loss"], 1e-6)

    def test_no_schedule_changes_a_bit(self):
        words = (*inputs_for(self, "gpt2"), "--batch 7 --lr 0.01 --workers 2")
        wanted = self.train(*words, ranks=2, env=TIGHT)
        got = self.train(*words, ranks=2, env={**LEAN, "SHARDWEAVE_DELAY": "random", "STARPU_SCHED": "lws"})
        self.assert_same_steps(got, wanted, loss=0, grad_norm=0)

    def test_a_resumed_run_has_the_same_bits(self):
        words = (*inputs_for(self, "gpt2"), "--batch 7 --lr 0.01 --schedule constant")
        wanted = self.train(*words, "--steps 6", ranks=2, env=TIGHT)
        self.train(*words, "--steps 3 --save-every 3 --out", self.scratch / "out", ranks=2, env=TIGHT)
        got = self.train(*words, "--steps 6 --resume --out", self.scratch / "out", ranks=2)
        self.assert_same_steps(got, wanted[3:], loss=0, grad_norm=0)


def add_test(model, ranks, flags, env):
    name = re.sub(r"\W+", "_", f"test {model} ranks {ranks} {flags} {' '.join(env)}".strip().lower())
    name = name.replace("shardweave_", "")
    setattr(Parity, name, lambda self: check_parity(self, model, flags, ranks=ranks, env=env))


for case in CASES:
    add_test(*case)

if __name__ == "__main__":
    main()
