"""--shares adaptive moves work off a slow rank, records that, and leaves the answer alone."""

import re

from support import CommandTest, Reference, main, parse_json, run
from test_packing import TIGHT, inputs_for

GPT2 = Reference("gpt2")
RUN = "--batch 8 --dropout 0.1 --precision fp32 --optimizer sgd --lr 0.05 --schedule constant --workers 1"
PADDED = (*GPT2.inputs, "--seq-len 16", RUN)
SAME = {"loss": 1e-4, "grad_norm": 1e-4}


def slow(rank):
    """That rank then takes over a tenth of a second for a step, and the others next to nothing."""
    own = "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"
    return ["sh", "-c", f'[ {own} != {rank} ] || export SHARDWEAVE_DELAY=backward=50ms; exec "$@"', "sh"]


def check_adapts(test, words, flags="", ranks=2, **job):
    """The last rank is slow."""
    words = (*words, "--steps 10")
    steps = test.train(*words, "--shares adaptive", flags, ranks=ranks, wrapper=slow(ranks - 1), **job)
    test.assertEqual(steps[0]["shares"], [4, 4])
    test.assertLess(min(step["shares"][1] for step in steps), 4)
    test.assert_same_steps(steps, test.train(*words), **SAME)


class Answer(CommandTest):
    def test_under_tensor_parallelism(self):
        check_adapts(self, PADDED, "--mesh shard=2,tensor=2", ranks=4)

    def test_packed_examples(self):
        check_adapts(self, (*inputs_for(self, "llama3"), RUN), env=TIGHT)


class Records(CommandTest):
    def test_the_log_the_metrics_and_the_report_outlast_a_resumption(self):
        out, metrics = self.scratch / "out", self.scratch / "adaptive.jsonl"
        words = (*PADDED, "--val-data", GPT2.tokens, "--val-every 9")
        records = ("--out", out, "--metrics", metrics, "--save-every 9")
        first = self.succeed(
            "train", *words, *records, "--steps 9 --shares adaptive", ranks=2, wrapper=slow(1)
        )
        second = self.succeed("train", *words, *records, "--steps 11 --resume", ranks=2)
        steps = [parse_json(line) for line in metrics.read_text().splitlines()]
        alone = self.train(*words, "--steps 11")
        self.assert_same_steps(steps, alone, **SAME)
        self.assert_close(steps[8]["val_loss"], alone[8]["val_loss"], 1e-4)
        self.assertNotIn("shares", alone[0])

        moved = next(step for step in steps if step["shares"] != [4, 4])
        shares = "{},{}".format(*moved["shares"])
        self.assertIn(f"step {moved['step']}  the shares are now {shares}, and were 4,4", first.stderr)
        self.assertIn("shares adaptive from 4,4", second.stderr)
        self.assertNotIn("the layout has changed", second.stderr)
        rows = re.findall(r"From step (\d+)<td>(\S+)", (out / "report.html").read_text())
        self.assertEqual([*rows[:2], rows[-1]], [("1", "4,4"), (str(moved["step"]), shares), ("10", "4,4")])


class Room(CommandTest):
    def plan(self, *flags, **job):
        model = self.copy_model(GPT2.model, weights=False, n_embd=256, n_head=4, n_positions=1024)
        words = ("plan --json --gflops 50 --workers 1 --ranks 2 --batch 16 --seq-len 1024 --model", model)
        plan = parse_json(self.succeed(*words, *flags, **job).stdout)
        return int(re.search(r"micro-batch (\d+)", plan["layout"])[1]), plan["peak_mib"]

    def test_a_micro_batch_takes_the_spare_room_that_the_budget_allows(self):
        roomy, roomy_mib = self.plan("--shares adaptive")
        self.assertEqual(roomy, 16)
        budget_mib = int(roomy_mib * 0.85)
        room, mib = self.plan("--shares adaptive", env={"SHARDWEAVE_MEMORY": f"{budget_mib}M"})
        self.assertTrue(8 < room < 16, room)
        self.assertLessEqual(mib, budget_mib)
        self.assertEqual(self.plan("--shares adaptive --micro-batch 3")[0], 3)

    def test_spare_room_leaves_the_usual_samples_as_many_tiles(self):
        def tiles(shares):
            words = (
                "plan --gflops 50 --workers 2 --ranks 2 --batch 8 --seq-len 16 --dump tile --model",
                GPT2.model,
            )
            dump = self.succeed(*words, "--shares", shares).stdout
            return set(re.findall(r"rows (\d+:\d+)", dump))

        self.assertLess({"0:32", "32:64"}, tiles("equal"))
        self.assertLess({"0:32", "32:64", "64:96", "96:128"}, tiles("adaptive"))

    def test_a_misspelling_is_refused(self):
        job = run("train", *PADDED, "--shares adaptiv")
        self.assertEqual(job.returncode, 2)
        self.assertIn("adaptive", job.stderr)


if __name__ == "__main__":
    main()
