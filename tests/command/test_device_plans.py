"""What `plan` says that a step asks of a GPU. It needs neither a GPU nor a build with CUDA."""

import json

from support import CommandTest, main, parse_json

GPT2 = {"model_type": "gpt2"}  # The defaults are those of the 124M model, with dropout.
LLAMA_1B = {
    "model_type": "llama",
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
H100 = {"SHARDWEAVE_DEVICE_MEMORY": "71G"}


class OnCuda(CommandTest):
    def plan(self, config, flags, **env):
        self.write("config.json", json.dumps(config).encode())
        job = self.succeed("plan --json --device cuda --model", self.scratch, flags, env={**H100, **env})
        return parse_json(job.stdout)

    def check(self, plan, most_launches, most_gib):
        self.assertLessEqual(plan["launches"], most_launches)
        self.assertLessEqual(plan["moved_mib"], most_gib * 1024)
        self.assertGreater(plan["moved_mib"], most_gib * 1024 / 2)
        self.assertEqual((plan["host_tasks"], plan["attention"]), (0, "cudnn"))

    def test_gpt2(self):
        self.check(self.plan(GPT2, "--batch 16 --seq-len 1024 --dropout 0"), 700, 55)

    def test_gpt2_with_dropout_adds_its_masks(self):
        """Each pass of each layer writes the lower half of a bf16 mask for each head, and reads it."""
        masks_gib = 2 * 12 * 2 * (16 * 12 * 1024 * 1024) / 2**30
        plan = self.plan(GPT2, "--batch 16 --seq-len 1024")
        self.check(plan, 700, 55 + masks_gib)
        without = self.plan(GPT2, "--batch 16 --seq-len 1024 --dropout 0")
        self.assertGreater(plan["moved_mib"], without["moved_mib"] + masks_gib * 1024)

    def test_llama_1b(self):
        self.check(self.plan(LLAMA_1B, "--batch 8 --seq-len 2048"), 1500, 280)

    def test_no_family_leaves_work_to_the_host(self):
        for family in ("llama", "mistral", "qwen2", "qwen3"):
            for lora in ("", "--lora-rank 8"):
                with self.subTest(family, lora=lora):
                    config = {**LLAMA_1B, "model_type": family, "num_hidden_layers": 2, "pad_token_id": 5}
                    plan = self.plan(config, f"--batch 2 --seq-len 1000 {lora}")
                    self.assertEqual((plan["host_tasks"], plan["attention"]), (0, "cudnn"))

    def test_an_offloaded_update_and_our_own_attention_show(self):
        plan = self.plan(GPT2, "--batch 2 --seq-len 64 --precision fp32", SHARDWEAVE_OFFLOAD="always")
        self.assertGreater(plan["host_tasks"], 0)
        self.assertEqual(plan["attention"], "own")

    def test_micro_batches_repeat_the_launches_of_the_passes(self):
        one, four = (
            self.plan(GPT2, f"--batch {n} --micro-batch 1 --seq-len 256")["launches"] for n in (1, 4)
        )
        self.assertTrue(3 * one < four < 4 * one, (one, four))


if __name__ == "__main__":
    main()
