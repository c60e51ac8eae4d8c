"""All that an accelerator must do: OpenCL, or the one that SW_TEST_DEVICE names.

With SW_TEST_DEVICES=N, a job of N ranks is tried as well.
"""

import itertools
import json
import os
import re
import subprocess
import unittest

from devices import GPT2, SHORT_RUN, DeviceTest
from support import DATA, Reference, distance, main, parse_json, read_weights, run
from test_adaptive import PADDED, check_adapts
from test_hosts import HOSTS, on_hosts
from test_packing import LEAN, TIGHT, check_parity, inputs_for

DEVICE = os.environ.get("SW_TEST_DEVICE", "opencl")
DELAYS = [
    {"SHARDWEAVE_DELAY": "random"},
    {"SHARDWEAVE_DELAY": "unshard=1ms,update=1ms", "SHARDWEAVE_PREFETCH": "0", "STARPU_SCHED": "lws"},
    {"SHARDWEAVE_DELAY": "backward=1ms,reduce-scatter=1ms", "STARPU_SCHED": "dmdas"},
]


def setUpModule():
    probe = run("topology --device", DEVICE)
    if "no OpenCL driver here" in probe.stderr and "SW_TEST_DEVICE" not in os.environ:
        raise unittest.SkipTest(probe.stderr)


class OnDevice(DeviceTest):
    device = DEVICE


class Kernels(OnDevice):
    def test_products_and_attention(self):
        self.check_program("devices/kernels")

    def test_every_operation_matches_pytorch(self):
        self.check_program("ops/alone", "operations_")

    def test_every_optimizer_matches_pytorch(self):
        self.check_program("optimizers/alone", "pytorch")

    def test_own_operations_outputs_and_contents(self):
        self.check_program("api/alone")
        self.check_program("api/together.mpi", "own_operation", ranks=2)

    def check_like_cpu(self, model, flags, tolerance, **changes):
        """At sizes where rows are longer than a group, and tensors than a span of an update."""
        model = self.copy_model(model, weights=False, **changes)
        run = ("--model", model, "--data", GPT2.tokens, "--batch 2 --seq-len 64 --steps 3", flags)
        wanted = self.train(*run, devices=["cpu"])
        self.assert_same_steps(self.train(*run), wanted, loss=tolerance, grad_norm=10 * tolerance)

    def test_a_wider_gpt2_is_like_the_cpus(self):
        sizes = {
            "n_embd": 192,
            "n_head": 3,
            "n_inner": 523,
            "n_positions": 64,
            "n_layer": 1,
            "vocab_size": 1201,
        }
        self.check_like_cpu(GPT2.model, "--precision fp32 --optimizer adafactor --dropout 0.1", 1e-5, **sizes)
        self.check_like_cpu(GPT2.model, "--precision bf16 --optimizer adamw --dropout 0", 3e-3, **sizes)

    def test_a_wider_llama_is_like_the_cpus(self):
        sizes = {"hidden_size": 160, "head_dim": 32, "intermediate_size": 300, "vocab_size": 1201}
        model = Reference("llama2").model
        self.check_like_cpu(
            model, "--precision fp32 --optimizer muon", 1e-5, max_position_embeddings=64, **sizes
        )

    def test_a_padding_id_is_like_the_cpus(self):
        sizes = {"hidden_size": 64, "head_dim": 16, "vocab_size": 1201, "max_position_embeddings": 64}
        first_id = int.from_bytes(GPT2.tokens.read_bytes()[1024:1026], "little")
        for precision, tolerance in (("fp32", 1e-5), ("bf16", 3e-3)):
            flags = f"--precision {precision} --optimizer sgd --no-shuffle"
            self.check_like_cpu(Reference("llama2").model, flags, tolerance, pad_token_id=first_id, **sizes)

    def test_packed_examples_get_the_cpus_dropout(self):
        run = (
            *inputs_for(self, "gpt2"),
            "--batch 5 --steps 2 --dropout 0.2 --precision fp32 --optimizer sgd",
        )
        wanted = self.train(*run, devices=["cpu"])
        self.assert_same_steps(
            self.train(*run, env={"SHARDWEAVE_TILES": "2"}), wanted, loss=1e-5, grad_norm=1e-4
        )


class Bytes(OnDevice):
    def test_a_steady_step_on_one_rank(self):
        self.check_program("devices/steps")

    def test_a_steady_step_on_two(self):
        self.check_program("devices/steps", ranks=2)


class Fault(OnDevice):
    def test_it_ends_the_job_with_its_cause(self):
        self.check_program("devices/fault")


class Parity(OnDevice):
    def test_gpt2_on_one_rank(self):
        self.check_parity("gpt2", "adamw")

    def test_gpt2_on_two(self):
        self.check_parity("gpt2", "sgd", flags="--micro-batch 2 --shares 3,1", ranks=2)

    def test_gpt2_in_bf16(self):
        self.check_parity("gpt2", "sgd", "bf16", ranks=2)

    def test_llama_on_one_rank(self):
        self.check_parity("llama3", "sgd")

    def test_mistral_on_two(self):
        self.check_parity("mistral", "sgd", ranks=2)

    def test_qwen_with_replicas(self):
        self.check_parity("qwen3", "sgd", flags="--mesh replicate=2", ranks=2)

    def test_tensor_parallelism(self):
        self.check_parity("gpt2", "sgd", flags="--mesh tensor=3", devices=[DEVICE, "cpu", DEVICE])

    def test_packed_examples(self):
        check_parity(self, "gpt2", "", env={**TIGHT, "SHARDWEAVE_OFFLOAD": "always"})
        check_parity(self, "mistral", "", ranks=3, env={"SHARDWEAVE_TILES": "2"})
        check_parity(self, "qwen3", "--mesh tensor=2", devices=[DEVICE, "cpu"], env=LEAN)

    def test_adaptive_shares(self):
        check_adapts(self, PADDED)

    def test_beside_a_cpu_rank(self):
        self.check_parity("gpt2", "adamw", flags="--shares 1,1", devices=["cpu", DEVICE])

    def test_with_the_optimizer_offloaded(self):
        self.check_parity("gpt2", "adamw", ranks=2, env={"SHARDWEAVE_OFFLOAD": "always"})
        self.assertIn("optimizer offloaded", self.latest.stderr)

    @unittest.skipUnless("SW_TEST_DEVICES" in os.environ, "SW_TEST_DEVICES is not set")
    def test_on_all_devices(self):
        self.check_parity("gpt2", "adamw", ranks=int(os.environ["SW_TEST_DEVICES"]))

    def test_generation_is_the_cpus(self):
        model = self.copy_model(GPT2.model)
        (model / "tokenizer.json").write_bytes((DATA.parent.parent / "demo" / "tokenizer.json").read_bytes())
        flags = ("generate --model", model, "--prompt a --max-tokens 8 --temperature 0 --precision fp32")
        self.assertEqual(self.succeed(*flags).stdout, self.succeed(*flags, devices=["cpu"]).stdout)


class Delays(OnDevice):
    def test_on_one_rank(self):
        self.check_same_bits(DELAYS[:1])

    def test_on_two(self):
        self.check_same_bits(DELAYS, ranks=2)

    def test_beside_a_cpu_rank(self):
        self.check_same_bits(DELAYS[:2], devices=[DEVICE, "cpu"])

    def test_with_the_optimizer_offloaded(self):
        self.env = {**self.env, "SHARDWEAVE_OFFLOAD": "always"}
        self.check_same_bits(DELAYS[:2], ranks=2)

    def test_a_missing_dependency_is_caught(self):
        self.check_program("unit/together.mpi", "a_missing_dependency", ranks=2)


class TwoHosts(OnDevice):
    def setUp(self):
        super().setUp()
        probe = subprocess.run([HOSTS, "1", "none", "true"], capture_output=True, text=True, check=False)
        if probe.returncode != 0:
            self.skipTest(probe.stderr)
        self.mixed = {**on_hosts(1, 1), "devices": ["cpu", DEVICE]}

    def test_measured_shares_give_pytorchs_numbers(self):
        self.check_parity("gpt2", "adamw", flags="--shares auto", **self.mixed)
        self.assertRegex(self.latest.stderr, r"times the speed of the slowest")
        self.assertIn("2 hosts", self.latest.stderr)

    def test_delays(self):
        self.env = {**self.env, "SHARDWEAVE_MESH": "shard=2"}
        self.check_same_bits(DELAYS[:1], **self.mixed)


class Memory(OnDevice):
    def test_the_budget_is_kept_by_offloading_or_refused_with_a_remedy(self):
        model = self.copy_model(GPT2.model, weights=False, n_embd=192, n_head=3, n_inner=1024, n_layer=3)
        flags = ("--model", model, "--data", GPT2.tokens, "--batch 2 --seq-len 8 --steps 2 --precision fp32")

        def least_mib(offload):
            job = self.attempt(
                "train", *flags, env={"SHARDWEAVE_DEVICE_MEMORY": "1M", "SHARDWEAVE_OFFLOAD": offload}
            )
            self.refused(job, "on an accelerator")
            return int(re.search(r"SHARDWEAVE_DEVICE_MEMORY=(\d+)M", job.stderr)[1])

        kept, offloaded = least_mib("never"), least_mib("auto")
        self.assertGreaterEqual(kept - offloaded, 12)  # Adam's two states are 12.4 MiB
        wanted = self.train(
            *flags, "--out", self.scratch / "kept", env={"SHARDWEAVE_DEVICE_MEMORY": f"{kept}M"}
        )
        self.assertNotIn("offloaded", self.latest.stderr)
        tight = {"SHARDWEAVE_DEVICE_MEMORY": f"{offloaded}M"}
        self.assert_same_steps(self.train(*flags, env=tight), wanted, loss=1e-5, grad_norm=1e-4)
        self.assertIn("optimizer offloaded", self.latest.stderr)
        plan = parse_json(self.succeed("plan --json", *flags, env=tight).stdout)
        self.assertTrue(offloaded - 1 < plan["device_mib"] <= offloaded, plan)


class Checkpoints(OnDevice):
    def test_a_run_goes_on_from_the_cpu_and_back(self):
        flags = (*GPT2.inputs, "--batch 5 --seq-len 23 --precision fp32 --lr 0.01 --schedule constant --out")
        whole, parts = self.scratch / "whole", self.scratch / "parts"
        self.succeed("train", *flags, whole, "--steps 3", devices=["cpu"])
        for steps, devices in enumerate([["cpu"], [DEVICE, DEVICE], ["cpu"]], 1):
            self.succeed("train", *flags, parts, "--save-every 1 --resume --steps", steps, devices=devices)
        start, wanted = read_weights(GPT2.model), read_weights(whole)
        self.assertLess(distance(read_weights(parts), wanted, start), 2e-2 * distance(start, wanted, start))


class Trace(OnDevice):
    def test_the_accelerator_has_a_track_whose_tasks_do_not_overlap(self):
        path = self.scratch / "trace.json"
        self.succeed("train", *SHORT_RUN, env={"SHARDWEAVE_TRACE": str(path)})
        events = json.loads(path.read_text())["traceEvents"]
        track = next(e["tid"] for e in events if e["name"] == "thread_name" and DEVICE in e["args"]["name"])
        slices = sorted((e["ts"], e["dur"], e["cat"]) for e in events if e["ph"] == "X" and e["tid"] == track)
        self.assertLessEqual({"forward", "backward", "update"}, {kind for _, _, kind in slices})
        for (start, length, _), (following, _, _) in itertools.pairwise(slices):
            self.assertLessEqual(start + length, following)


if __name__ == "__main__":
    main()
