"""The host's side of CUDA, cuBLASLt, cuDNN and NCCL, against the stand-in in tests/devices/stand_in.

No GPU and none of NVIDIA's code runs here.
"""

import collections
import json
import os
import time
from collections.abc import Mapping

from devices import GPT2, LEAN, SHORT_RUN, DeviceTest, bits
from support import COMMAND, Reference, main, parse_json, read_weights
from test_packing import TIGHT, check_parity, inputs_for

LAG = {"STAND_IN_LAG": "1"}


class OnStandIn(DeviceTest):
    device = "cuda"

    def setUp(self):
        super().setUp()
        self.log = self.scratch / "log"
        self.env = {
            "LD_LIBRARY_PATH": str(COMMAND.parent / "tests/devices/stand_in"),
            "STAND_IN_LOG": str(self.log),
        }

    def calls(self):
        """Since it was last asked."""
        calls = collections.Counter(self.log.read_text().split() if self.log.exists() else [])
        self.log.unlink(missing_ok=True)
        return calls


class Kernels(OnStandIn):
    def test_products_and_attention(self):
        self.check_program("devices/kernels")
        self.assertGreater(self.calls()["cudnnBackendExecute"], 0)


class Attention(OnStandIn):
    PLAIN: Mapping[str, str] = {"SHARDWEAVE_ISA": "plain"}

    def flags(self):
        model = self.copy_model(GPT2.model, weights=False, n_embd=16, n_head=2, n_positions=64, n_layer=1)
        return ("--model", model, "--data", GPT2.tokens, "--batch 2 --seq-len 50 --steps 2 --dropout 0.3")

    def test_a_model_gives_cudnn_its_attention_unless_told_not_to(self):
        flags = self.flags()
        fused = self.train(*flags)
        self.assertIn(", cuDNN attention\n", self.latest.stderr)
        calls = self.calls()
        self.assertEqual(calls["cudnnBackendExecute"], 2 * 2 + 1)  # the final loss is a forward pass
        self.assertEqual(calls["cudnnPlan"], 3)
        plain = self.train(*flags, env=self.PLAIN)
        self.assertIn(", own attention (SHARDWEAVE_ISA=plain)\n", self.latest.stderr)
        self.assertEqual(self.calls()["cudnnBackendExecute"], 0)
        self.assert_same_steps(fused, plain, loss=1e-3, grad_norm=1e-2)

    def test_the_layout_says_why_cudnn_does_not_run(self):
        flags = self.flags()
        plain = self.train(*flags, env=self.PLAIN)
        for env, why in (
            ({"STAND_IN_FAULT": "cudnnCreate:1"}, "cuDNN does not start"),
            ({"STAND_IN_FAULT": "unknown graph:2"}, "cuDNN refuses the backward pass of 2 x 50 tokens"),
            (
                {"STAND_IN_FAULT": "greedy engine:1"},
                "cuDNN refuses the forward pass of 2 x 50 tokens: it needs",
            ),
            ({"STAND_IN_CUDNN": "91001"}, "cuDNN 9.10.1 has known faults"),
        ):
            with self.subTest(why):
                self.assertEqual(bits(self.train(*flags, env=env)), bits(plain))
                self.assertIn(f", own attention ({why}", self.latest.stderr)
                self.assertEqual(self.calls()["cudnnBackendExecute"], 0)
        self.train(*flags, "--precision fp32")
        self.assertIn(", own attention (fp32 operands)", self.latest.stderr)
        self.train(*flags, ranks=2, env={"STAND_IN_FAULT": "cudnnCreate:1"})
        self.assertIn(", cuDNN attention, own attention on rank 1 (cuDNN does not start", self.latest.stderr)

    def test_a_refusal_after_the_layout_does_not_end_the_job(self):
        """The third graph is the validation's, which is a forward pass without dropout."""
        flags = ("train --json", *self.flags(), "--val-data", GPT2.tokens)
        wanted = parse_json(self.succeed(*flags).stdout)["val_loss"]
        n_calls = self.calls()["cudnnBackendExecute"]
        job = self.succeed(*flags, env={"STAND_IN_FAULT": "unknown graph:3"})
        self.assert_close(parse_json(job.stdout)["val_loss"], wanted, 1e-3)
        self.assertEqual(self.calls()["cudnnBackendExecute"], n_calls - 1)

    def test_packed_examples_share_plans_and_launches(self):
        model = inputs_for(self, "gpt2", weights=False, n_embd=16, n_head=2, n_positions=256, n_layer=1)[:2]
        lengths = [*range(5, 35), 150, 200]
        lines = (json.dumps({"prompt": "a", "completion": "b" * n}) + "\n" for n in lengths)
        data = self.write("examples.jsonl", "".join(lines).encode())
        flags = (*model, "--data", data, "--batch 16 --steps 2 --dropout 0.3")
        fused = self.train(*flags)
        self.assertRegex(self.latest.stderr, "packed positions.*, cuDNN attention\n")
        calls = self.calls()
        self.assertLessEqual(
            calls["cudnnPlan"], 2 * 3
        )  # two buckets: both passes, and forward without dropout
        self.assertLess(calls["cudnnBackendExecute"], len(lengths))
        self.assert_same_steps(fused, self.train(*flags, env=self.PLAIN), loss=1e-3, grad_norm=1e-2)
        copied = self.train(*flags, env={"STAND_IN_FAULT": "unknown graph:2"})
        self.assertIn(", cuDNN attention on padded copies\n", self.latest.stderr)
        self.assertEqual(bits(copied), bits(fused))
        self.assertEqual(bits(self.train(*flags, env={"STAND_IN_CUDNN": "91700"})), bits(fused))
        on_host = self.train(*flags, "--precision fp32", devices=["cpu"])
        self.assert_same_steps(self.train(*flags, "--precision fp32"), on_host, loss=1e-5, grad_norm=1e-4)

    def test_a_plan_knows_the_kernel_beforehand(self):
        flags = ("plan --json --batch 2 --seq-len 50", *self.flags()[:2])
        self.assertRegex(parse_json(self.succeed(*flags).stdout)["layout"], ", cuDNN attention$")
        cut = parse_json(self.succeed(*flags, env={"SHARDWEAVE_TILES": "4"}).stdout)
        self.assertIn(", own attention (tiles that cut samples)", cut["layout"])
        self.assertEqual(self.calls()["cudnnPlan"], 0)


class Launches(OnStandIn):
    def test_a_product_whose_epilogue_is_refused_is_tried_again(self):
        self.env["STAND_IN_NO_EPILOGUES"] = "1"
        self.check_program("devices/kernels", "products")

    def check(self, model, flags, **sizes):
        model = self.copy_model(model, weights=False, vocab_size=1201, **sizes)
        flags = ("--model", model, "--data", GPT2.tokens, "--batch 3 --seq-len 64", flags)
        planned = parse_json(self.succeed("plan --json", *flags).stdout)["launches"]
        self.train(*flags, "--steps 1")
        first = self.calls()
        self.train(*flags, "--steps 2")
        step = self.calls() - first
        launches = step["cuLaunchKernel"] + step["cublasLtMatmul"] + step["cudnnBackendExecute"]
        self.assertTrue(0.95 * planned <= launches <= planned, (launches, planned))
        self.assertEqual(step["cublasLtMatmulAlgoGetHeuristic"], 0)

    def test_plan_counts_those_of_gpt2(self):
        self.check(GPT2.model, "--dropout 0.1", n_embd=16, n_head=2, n_positions=64, n_layer=2)

    def test_plan_counts_those_of_llama(self):
        self.check(Reference("llama2").model, "", hidden_size=32, head_dim=8, max_position_embeddings=64)

    def test_lora_stays_on_cudnn_and_gets_the_cpus_result(self):
        for reference, sizes in (
            (GPT2.model, {"n_embd": 16, "n_head": 2}),
            (Reference("llama2").model, {"head_dim": 8}),
        ):
            model = self.copy_model(reference, weights=False, vocab_size=1201, **sizes)
            self.succeed(
                "train --model",
                model,
                "--data",
                GPT2.tokens,
                "--steps 1 --seq-len 8 --out",
                model / "base",
                devices=["cpu"],
            )
            flags = (
                "--model",
                model / "base",
                "--data",
                GPT2.tokens,
                "--batch 2 --seq-len 24 --steps 3 --lora-rank 4 --precision bf16",
            )
            wanted = self.train(*flags, devices=["cpu"])
            self.assert_same_steps(self.train(*flags), wanted, loss=3e-3, grad_norm=3e-2)
            self.assertIn(", cuDNN attention", self.latest.stderr)


class Jobs(OnStandIn):
    def test_parity_with_uneven_shards_over_nccl(self):
        self.check_parity("gpt2", "adamw", ranks=3, env={"SHARDWEAVE_SHARDS": "5,0,2"})
        calls = self.calls()
        self.assertGreater(calls["ncclSend"], 0)
        self.assertEqual((calls["ncclCommDestroy"], calls["ncclCommAbort"]), (3, 0))

    def test_packed_examples_over_nccl(self):
        check_parity(self, "llama3", "", ranks=2, env=TIGHT)
        self.assertGreater(self.calls()["ncclSend"], 0)

    def test_parity_in_bf16_with_nccl_between_two_ranks_and_mpi_to_a_third(self):
        self.check_parity("gpt2", "sgd", "bf16", "--shares 1,1,1", devices=["cpu", "cuda", "cuda"])
        self.assertIn("beside accelerators", self.latest.stderr)
        calls = self.calls()
        self.assertEqual(calls["ncclCommDestroy"], 2)
        self.assertEqual(calls["cudaHostRegister"], 2 * 3)  # the slots, and the batches of two steps

    def test_ranks_that_share_a_gpu_use_mpi_and_get_the_same_bits(self):
        over_nccl = bits(self.train(*SHORT_RUN, ranks=2))
        self.assertGreater(self.calls()["ncclSend"], 0)
        self.assertEqual(bits(self.train(*SHORT_RUN, ranks=2, env={"STAND_IN_GPUS": "1"})), over_nccl)
        self.assertEqual(self.calls()["ncclSend"], 0)

    def test_messages_count_the_same_over_nccl_and_mpi(self):
        counts = [
            parse_json(self.succeed("train --json", *SHORT_RUN, ranks=2, env={"STAND_IN_GPUS": gpus}).stdout)[
                "messages"
            ]
            for gpus in ("2", "1")
        ]
        self.assertGreater(counts[0], 0)
        self.assertEqual(counts[0], counts[1])

    def test_each_rank_takes_a_gpu_of_its_own(self):
        ranks = parse_json(self.succeed("topology --json", ranks=2).stdout)["ranks"]
        self.assertEqual(
            [(rank["accelerator_index"], rank["fabric"]) for rank in ranks], [(0, "NCCL"), (1, "NCCL")]
        )

    def test_delays(self):
        self.check_same_bits([{"SHARDWEAVE_DELAY": "random"}, LAG, {**LAG, "SHARDWEAVE_NCCL": "0"}], ranks=2)

    def test_lagging_streams_with_the_optimizer_offloaded(self):
        self.env["SHARDWEAVE_OFFLOAD"] = "always"
        self.check_same_bits([LAG, {**LAG, "STARPU_SCHED": "dmdas"}])
        self.check_same_bits([{**LAG, "SHARDWEAVE_NCCL": "0"}], ranks=2)

    def test_the_queue_does_not_drain(self):
        self.check_program("devices/steps", "is_enqueued")

    def test_launches_do_not_set_the_device(self):
        self.check_program("devices/steps", "launches_do_not")

    def test_over_nccl_nothing_but_the_batch_and_the_report_crosses(self):
        self.check_program("devices/steps", "only_the_batch", ranks=2)

    def test_own_kernels_get_the_stream(self):
        self.check_program("devices/steps", "an_operation")

    def test_a_job_on_the_cpu_leaves_the_driver_alone(self):
        self.succeed("train", *SHORT_RUN, devices=["cpu"])
        self.assertEqual(self.calls(), {})


class AllGather(OnStandIn):
    """The model is wide enough for equal shards, and its table is padded to get them."""

    def setUp(self):
        super().setUp()
        model = self.copy_model(GPT2.model, weights=False, n_embd=64, n_head=2, n_layer=1, vocab_size=379)
        self.flags = ("--model", model, "--data", GPT2.tokens, "--batch 3 --seq-len 8 --steps 3 --lr 0.01")

    def check(self, flags, in_place, env, **job):
        over_nccl = bits(self.train(*self.flags, flags, env=env, **job))
        calls = self.calls()
        self.assertGreater(calls["ncclAllGather"], 0)
        self.assertEqual(calls["ncclAllGather-in-place"], calls["ncclAllGather"] if in_place else 0)
        over_mpi = bits(self.train(*self.flags, flags, env={**env, "SHARDWEAVE_NCCL": "0"}, **job))
        self.assertEqual(self.calls()["ncclAllGather"], 0)
        self.assertEqual(over_nccl, over_mpi)

    def test_weights_that_stay_are_gathered_in_place(self):
        self.check("--precision bf16", True, {"SHARDWEAVE_RESHARD": "never"}, ranks=3)

    def test_resharded_weights_are_gathered_from_their_shards(self):
        self.check("--precision fp32 --micro-batch 1", False, LEAN, ranks=2)

    def test_replicas_gather_their_sums(self):
        self.check("--mesh replicate=2", True, {}, ranks=2)

    def test_members_follow_the_rank_order_and_not_the_launchers(self):
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            self.skipTest("there is one core")
        reverse = f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {cores[0]} : {cores[-1]})) "$@"'
        self.check("", True, {"SHARDWEAVE_RESHARD": "never"}, ranks=2, wrapper=["sh", "-c", reverse, "sh"])

    def test_a_failure_ends_the_job(self):
        job = self.attempt("train", *self.flags, ranks=2, env={"STAND_IN_FAULT": "ncclAllGather:2"})
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertIn("ncclAllGather failed", job.stderr)


class Faults(OnStandIn):
    """On the last of two ranks. Each ends the job with its cause, and none hangs it."""

    def check(self, fault, *words, ranks=2, flags=(), **env):
        start = time.monotonic()
        job = self.attempt("train", *SHORT_RUN, *flags, ranks=ranks, env={"STAND_IN_FAULT": fault, **env})
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertLess(time.monotonic() - start, 120)
        self.assertNotIn("broke the rule", job.stderr)
        for word in words:
            self.assertIn(word, job.stderr)
        return job

    def check_sticky(self, fault, **options):
        """The time-out is the default, which is longer than check() allows."""
        job = self.check(fault, "the cuda device failed", "an illegal memory access", **options)
        self.assertEqual(job.stderr.count("shardweave: "), 1, job.stderr)
        self.assertNotIn("starpu", job.stderr.lower())

    def test_a_kernel_follows_a_bad_address(self):
        self.env["STAND_IN_FAULT"] = "expected:1"
        self.check_program("devices/fault")

    def test_a_fault_at_any_point(self):
        offloaded = {"SHARDWEAVE_OFFLOAD": "always"}
        for ranks, env in [(1, {}), (1, offloaded), (2, {}), (2, {"SHARDWEAVE_NCCL": "0", **offloaded})]:
            for point in (150, 260):
                with self.subTest(ranks=ranks, env=env, point=point):
                    self.check_sticky(f"illegal address:{point}", ranks=ranks, **env)

    def test_nothing_is_saved_from_what_a_fault_has_spoilt(self):
        for ranks in (1, 2):
            whole = self.scratch / f"whole{ranks}"
            self.succeed("train", *SHORT_RUN, "--out", whole, ranks=ranks)
            for fault in ("foreach_update:1", "foreach_update:5", "pageable download:3"):
                with self.subTest(ranks=ranks, fault=fault):
                    out = self.scratch / f"{ranks}{fault[0]}{fault[-1]}"
                    flags = ("--save-every 1 --resume --out", out)
                    self.check_sticky(fault, ranks=ranks, flags=flags)
                    self.assertFalse((out / "model.safetensors").exists())
                    self.succeed("train", *SHORT_RUN, *flags, ranks=ranks)
                    self.assertEqual(read_weights(out), read_weights(whole))

    def test_no_code_for_this_gpu(self):
        self.check("cuModuleLoadData:1", "rank 1", "'stand-in' cannot be used", "cuModuleLoadData failed")

    def test_no_memory(self):
        self.check("cudaMalloc:2", "rank 1", "out of memory", "lower SHARDWEAVE_DEVICE_MEMORY")

    def test_a_launch_fails(self):
        self.check("cuLaunchKernel:30", "rank 1", "the kernel ", "cuLaunchKernel failed")

    def test_a_product_fails(self):
        self.check("cublasLtMatmul:40", "rank 1", "a product of ", "cublasLtMatmul failed")

    def test_an_algorithm_that_is_marked_unfit_is_not_run(self):
        """The fifth product is the head's, and the first that has no epilogue to do without."""
        self.check("unfit algorithm:5", "rank 1", "a product of ", "cuBLASLt has no algorithm")

    def test_a_send_fails(self):
        self.check("ncclSend:5", "ncclSend failed", "SHARDWEAVE_NCCL=0")

    def test_an_asynchronous_error_aborts_the_communicator(self):
        self.check("remote error:4", "NCCL failed: remote process exited")
        self.assertGreater(self.calls()["ncclCommAbort"], 0)

    def test_a_transfer_that_never_ends_times_out(self):
        self.check("lost group:4", "waits for rank", SHARDWEAVE_TIMEOUT="3")
        self.assertGreater(self.calls()["ncclCommAbort"], 0)

    def test_a_rank_that_never_joins_times_out(self):
        self.check("never joins:1", "waits for NCCL to connect", SHARDWEAVE_TIMEOUT="3")


class BesideOpenCL(OnStandIn):
    """This build has StarPU 1.4, which the other tests of OpenCL may not."""

    def test_all_three_kinds_in_one_job(self):
        self.env["ASAN_OPTIONS"] = "detect_leaks=0"  # PoCL keeps LLVM
        if "no OpenCL" in self.attempt("topology", devices=["opencl"]).stderr:
            self.skipTest("there is no OpenCL")
        self.check_parity("gpt2", "sgd", flags="--shares 1,1,1", devices=["opencl", "cuda", "cpu"])


if __name__ == "__main__":
    main()
