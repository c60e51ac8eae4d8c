"""The host memory and the collectives that `plan` foresees for a large model on GPUs. It needs no CUDA."""

import json
import re

from support import CommandTest, main, parse_json

LAYERS, RANKS, MIB = 32, 8, 1 << 20
LLAMA_8B = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}
BUDGET = {"SHARDWEAVE_DEVICE_MEMORY": "72G"}
ROUND = re.compile(r"  (\S+) of .*: collective (\d+), round (\d+)(.*)")
MESSAGE = re.compile(r" +(as a ring, )?(send to|receive from) rank \d+: (\d+) bytes")


class Llama8B(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("config.json", json.dumps(LLAMA_8B).encode())
        self.model = ("--model", self.scratch, "--batch 8 --seq-len 4096")
        self.job = (*self.model, f"--device cuda --ranks {RANKS} --gflops 400000")

    def plan(self, *words, **env):
        return parse_json(self.succeed("plan --json", *words, env={**BUDGET, **env}).stdout)

    def dump(self, name, devices):
        """Returns what a pass prints for rank 0 of a cluster that has a host with each of the devices."""
        hosts = [{"device": device, "gflops": 1000} for device in devices]
        cluster = self.write("cluster.json", json.dumps({"link": "100gbit", "hosts": hosts}).encode())
        env = {"SHARDWEAVE_MESH": "shard", "SHARDWEAVE_MEMORY": "1000G"}
        return self.succeed("plan --dump", name, "--cluster", cluster, *self.model, env=env).stdout

    def collectives(self, **env):
        """Returns each collective's kind, its bytes on each rank's link each way, and who carries them."""
        found = {}
        for rank in range(RANKS):
            text = self.succeed(
                f"plan --dump route --dump-rank {rank}", *self.job, env={**BUDGET, **env}
            ).stdout
            for line in text.splitlines():
                if match := ROUND.fullmatch(line):
                    self.assertEqual((match[3], match[4]), ("0", ""), "it takes several rounds")
                    links = [0] * (2 * RANKS)
                    current = found.setdefault(match[2], {"kind": match[1], "links": links, "by_nccl": set()})
                elif match := MESSAGE.match(line):
                    current["links"][2 * rank + (match[2] == "send to")] += int(match[3])
                    current["by_nccl"].add(bool(match[1]))
        return list(found.values())

    def test_the_host_does_not_mirror_the_device(self):
        over_nccl, staged = self.plan(*self.job), self.plan(*self.job, SHARDWEAVE_NCCL="0")
        self.assertGreater(over_nccl["device_mib"], 30 * 1024)
        self.assertLessEqual(over_nccl["peak_mib"], 512)
        self.assertLessEqual(staged["peak_mib"], 4 * 1024)
        self.assertGreater(
            staged["peak_mib"], over_nccl["peak_mib"] + 1024
        )  # the head's gradient passes through

    def test_a_rank_on_the_cpu_makes_the_others_stage_their_messages(self):
        self.assertFalse("staging area" in self.dump("allocate", ["cuda", "cuda"]))
        self.assertTrue("staging area" in self.dump("allocate", ["cuda", "cpu"]))

    def test_offloading_takes_little_more_than_the_state_that_it_moves(self):
        plan = self.plan(*self.job, SHARDWEAVE_OFFLOAD="always", SHARDWEAVE_RESHARD="never")
        state_mib = (4 * 4 + 2) * plan["parameters"] / RANKS / MIB  # AdamW in fp32, and the weights in bf16
        self.assertGreater(plan["peak_mib"], state_mib)
        self.assertLessEqual(plan["peak_mib"], state_mib + 2048)

    def test_a_step_has_few_collectives_and_sends_each_byte_once(self):
        plan = self.plan(*self.job, SHARDWEAVE_RESHARD="never")
        self.assertLessEqual(
            plan["collectives"], 5 * LAYERS + 10
        )  # a gather and four reduce-scatters a block
        balanced_mib = (
            2 * 2 * plan["parameters"] * (RANKS - 1) / RANKS / MIB
        )  # weights and gradients, in bf16
        self.assertLessEqual(plan["sent_mib"], 1.1 * balanced_mib)

    def test_each_large_collective_is_balanced_and_nccl_does_the_gathers(self):
        for env in ({"SHARDWEAVE_RESHARD": "always"}, {"SHARDWEAVE_NCCL": "0"}):
            with self.subTest(env):
                every = self.collectives(**env)
                large = [each for each in every if max(each["links"]) > MIB]
                self.assertGreaterEqual(len(large), 2 * LAYERS)
                self.assertLessEqual(len(every) - len(large), 4)
                for each in large:
                    self.assertGreater(min(each["links"]), 0)
                    self.assertLessEqual(max(each["links"]), 1.1 * sum(each["links"]) / (2 * RANKS), each)
                gathers = [each for each in large if each["kind"] == "unshard"]
                gathers = gathers[1:]  # The first brings the rows that the owners of the embedding look up.
                by_nccl = [each for each in large if each["by_nccl"] == {True}]
                self.assertEqual(by_nccl, [] if "SHARDWEAVE_NCCL" in env else gathers)

    def test_under_a_tight_budget_weights_are_gathered_again_before_anything_is_recomputed(self):
        settings = self.plan(*self.job, "--batch 16", SHARDWEAVE_DEVICE_MEMORY="40G")["settings"]
        self.assertIn("SHARDWEAVE_RECOMPUTE=never", settings)
        self.assertNotIn("SHARDWEAVE_RESHARD=never", settings)

    def test_one_rank_with_a_gpu_gives_all_ranks_its_grain(self):
        def count_buckets(devices):
            text = self.dump("place", devices)
            return max(map(int, re.findall(r"elements in (\d+) bucket", text)))

        self.assertGreater(count_buckets(["cpu", "cpu"]), 1)
        self.assertEqual(count_buckets(["cpu", "cuda"]), 1)


if __name__ == "__main__":
    main()
