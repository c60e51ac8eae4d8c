"""The mesh does not change the answer: replicas, shards and tensor parallelism, on one host."""

import itertools
import math
import re

from support import CommandTest, Reference, distance, main, read_weights, run

GPT2, LLAMA, QWEN = Reference("gpt2"), Reference("llama3"), Reference("qwen3")

# Five heads, or groups of heads, so that no tensor dimension divides them evenly.
MODELS = {
    "gpt2": (GPT2, {"n_head": 5, "n_embd": 20}),
    "llama": (LLAMA, {"num_attention_heads": 10, "num_key_value_heads": 5}),
}
MESHES = [
    *(sizes for sizes in itertools.product((1, 2, 3, 4), repeat=3) if 1 < math.prod(sizes) <= 4),
    (2, 2, 2),
]
RUN = "--steps 4 --batch 7 --seq-len 23 --dropout 0.1 --precision fp32 --clip-norm 0.5 --weight-decay 0.1"
SGD = "--optimizer sgd:momentum=0.9 --lr 0.2"
SAME = {"loss": 1e-4, "grad_norm": 1e-4}


def spelt(sizes):
    return "replicate={},shard={},tensor={}".format(*sizes)


def uneven_shares(n):
    return "--shares " + ",".join(map(str, (4, 1, 2, 3)[:n]))


class MeshTest(CommandTest):
    def result(self, *words, **options):
        out = self.scratch / f"out-{len(list(self.scratch.iterdir()))}"
        return self.train(*words, "--out", out, **options), read_weights(out)

    def assert_same_result(self, got, wanted, start):
        """Each tensor ends within 1e-3, and all within 1e-4, of the distance that training moved them."""
        self.assert_same_steps(got[0], wanted[0], **SAME)
        self.assertEqual(sorted(got[1]), sorted(wanted[1]))
        for names, error in [(list(start), 1e-4), *(([name], 1e-3) for name in start)]:
            moved = distance(start, wanted[1], names)
            self.assertLessEqual(distance(got[1], wanted[1], names), error * moved, names)


class EveryMesh(MeshTest):
    def check(self, family):
        reference, changes = MODELS[family]
        config = self.copy_model(reference.model, weights=False, **changes)
        model = self.scratch / "start"
        self.succeed("train --model", config, "--data", reference.tokens, RUN, "--lr 0.03 --out", model)
        flags = ("--model", model, "--data", reference.tokens, RUN, SGD)
        alone = self.result(*flags)
        for sizes in MESHES:
            with self.subTest(spelt(sizes)):
                layout = ("--mesh", spelt(sizes), uneven_shares(sizes[0] * sizes[1]))
                got = self.result(*flags, *layout, ranks=math.prod(sizes))
                self.assert_same_result(got, alone, read_weights(model))

    def test_gpt2(self):
        self.check("gpt2")

    def test_llama(self):
        self.check("llama")


class TensorParallelism(MeshTest):
    def check(self, reference, *flags):
        flags = (*reference.inputs, RUN, *flags)
        got = self.result(*flags, "--mesh shard=2,tensor=2 --micro-batch 3", ranks=4)
        self.assert_same_result(got, self.result(*flags), read_weights(reference.model))

    def test_norms_of_heads_and_an_untied_head(self):
        self.check(QWEN, SGD)
        self.check(Reference("llama2"), SGD)

    def test_an_optimizer_that_needs_whole_matrices(self):
        self.check(LLAMA, "--optimizer adafactor --lr 0.05")

    def test_lora(self):
        self.check(LLAMA, SGD, "--lora-rank 3")

    def test_random_weights_are_those_of_one_rank(self):
        flags = ("--model", self.copy_model(GPT2.model, weights=False), "--data", GPT2.tokens, RUN, "--lr 0")
        self.assertEqual(self.result(*flags, "--mesh tensor=3", ranks=3)[1], self.result(*flags)[1])

    def test_bf16(self):
        """From fresh weights: the stored Llama is so sharp that rounding moves its gradient norm by 5%."""
        for family, (reference, changes) in MODELS.items():
            with self.subTest(family):
                config = self.copy_model(reference.model, weights=False, **changes)
                flags = ("--model", config, "--data", reference.tokens, RUN)
                _, start = self.result(*flags, "--lr 0")
                wanted = self.result(*flags, SGD)
                got = self.result(*flags, SGD, "--precision bf16 --mesh shard=2,tensor=2", ranks=4)
                self.assert_same_steps(got[0], wanted[0], loss=1e-3, grad_norm=1e-2)
                errors = [distance(got[1], wanted[1], [n]) / distance(start, wanted[1], [n]) for n in start]
                self.assertLess(max(errors), 5e-2)
                self.assertGreater(max(errors), 1e-3, "as exact as fp32: bf16 was not used")

    def test_eval(self):
        got = self.evaluate(*GPT2.inputs, "--seq-len 37 --precision fp32 --mesh tensor=2", ranks=4)
        self.assert_close(got["loss"], GPT2.expected["eval"]["loss"], 1e-5)

    def test_delays_on_each_kind_of_task_leave_the_bits(self):
        def bits(env):
            steps, weights = self.result(*GPT2.inputs, RUN, "--mesh shard=2,tensor=2", ranks=4, env=env)
            return [(step["loss"], step["grad_norm"]) for step in steps], weights

        wanted = bits({})
        kinds = ("unshard", "forward", "backward", "reduce", "norm", "update")
        for delay in [*(f"{kind}=2ms" for kind in kinds), "random"]:
            with self.subTest(delay):
                self.assertEqual(bits({"SHARDWEAVE_DELAY": delay, "SHARDWEAVE_RESHARD": "always"}), wanted)


class UnequalRanks(MeshTest):
    def per_rank(self, *assignments):
        """A wrapper that gives rank i the i-th assignment."""
        cases = "".join(f"{rank}) export {text};; " for rank, text in enumerate(assignments))
        return ["sh", "-c", f'case $OMPI_COMM_WORLD_RANK$PMI_RANK in {cases}esac; exec "$0" "$@"']

    def test_what_auto_chose_can_be_repeated_bit_for_bit(self):
        first, second = self.scratch / "first", self.scratch / "second"
        unequal = self.per_rank("SHARDWEAVE_MEMORY=400M", "SHARDWEAVE_MEMORY=900M")
        job = self.succeed("train", *GPT2.inputs, RUN, "--shares auto --out", first, ranks=2, wrapper=unequal)
        self.assertIn("shards by the ranks' budgets", job.stderr)
        settings = dict(re.findall(r"(SHARDWEAVE_\w+)=(\S+)", re.search("settings:.*", job.stderr)[0]))
        small, large = map(float, settings["SHARDWEAVE_SHARDS"].split(","))
        self.assertGreater(large, 2 * small)
        self.succeed("train", *GPT2.inputs, RUN, "--out", second, ranks=2, env=settings)
        self.assertEqual(read_weights(second), read_weights(first))

    def test_by_default_a_rank_with_more_cores_gets_more_of_the_batch(self):
        four_cores = {"HWLOC_COMPONENTS": "synthetic,stop", "HWLOC_SYNTHETIC": "pack:1 core:4 pu:1"}
        job = self.succeed("train", *GPT2.inputs, RUN, "--batch 8", ranks=3, env=four_cores)
        self.assertRegex(job.stderr, "layout: .* shares 4,2,2")

    def test_a_rank_may_hold_no_shard(self):
        flags = (*GPT2.inputs, RUN, SGD)
        got = self.result(*flags, ranks=3, env={"SHARDWEAVE_SHARDS": "5,0,1"})
        self.assert_same_result(got, self.result(*flags), read_weights(GPT2.model))

    def test_meshes_that_differ_between_ranks_are_refused(self):
        differing = self.per_rank("SHARDWEAVE_MESH=shard=2", "SHARDWEAVE_MESH=replicate=2")
        job = run("train", *GPT2.inputs, RUN, ranks=2, wrapper=differing)
        self.assertEqual(job.returncode, 2)
        self.assertRegex(job.stderr, "'replicate=2' on rank 1 but 'shard=2' on rank 0")

        by_flag = ["sh", "-c", 'exec "$0" "$@" --mesh replicate=$((OMPI_COMM_WORLD_RANK + 1))']
        job = run("train", *GPT2.inputs, RUN, ranks=2, wrapper=by_flag)
        self.assertEqual(job.returncode, 2)
        self.assertRegex(job.stderr, "'replicate=2' on rank 1 but 'replicate=1' on rank 0")


class Refusals(CommandTest):
    def refusal(self, *flags, ranks, env=None):
        job = run("train", *LLAMA.inputs, RUN, *flags, ranks=ranks, env=env)
        self.assertEqual(job.returncode, 2, job.stderr)
        self.assertEqual(job.stderr.count("shardweave:"), 1, job.stderr)
        return job.stderr

    def test_a_mesh_that_does_not_multiply_to_the_ranks(self):
        self.assertRegex(self.refusal("--mesh replicate=2,shard=2", ranks=3), "replicate=2,shard=2.* 4.* 3")
        self.assertRegex(self.refusal("--mesh tensor=2", ranks=3), "tensor=2.* 3")

    def test_a_dimension_without_a_meaning(self):
        self.assertRegex(self.refusal("--mesh pipeline=2", ranks=2), "pipeline.*replicate.*shard.*tensor")

    def test_more_parts_than_heads_names_the_sizes_that_work(self):
        self.assertRegex(self.refusal("--mesh tensor=4", ranks=4), "tensor can be 1 or 2")

    def test_tasks_of_slurm_that_mpi_sees_alone(self):
        job = run("topology", env={"SLURM_STEP_NUM_TASKS": "4", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"})
        self.assertNotEqual(job.returncode, 0)
        self.assertRegex(job.stderr, "srun started 4 tasks")


if __name__ == "__main__":
    main()
