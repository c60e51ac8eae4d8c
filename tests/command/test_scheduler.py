"""The scheduler from outside: its settings, its budget, and what it shows of itself."""

import itertools
import json
import re
import subprocess

from support import TESTS, CommandTest, Reference, main, parse_json, read_weights, run

GPT2 = Reference("gpt2")
SHORT_RUN = (*GPT2.inputs, f"--batch 5 --seq-len {GPT2.seq_len} --precision fp32 --lr 0.01 --steps 3")


def bits(steps):
    return [(step["loss"], step["grad_norm"]) for step in steps]


class Settings(CommandTest):
    def refused(self, job, status, *words):
        self.assertEqual(job.returncode, status, job.stderr)
        self.assertEqual(job.stderr.count("shardweave: "), 1, job.stderr)
        for word in words:
            self.assertIn(word, job.stderr)

    def train_pair(self, first, second):
        """Two ranks with environments of their own."""
        script = self.write(
            "rank.sh", b'v=$1; [ "$OMPI_COMM_WORLD_RANK" = 0 ] || v=$2; shift 2; exec env $v "$@"\n'
        )
        return run("train", *SHORT_RUN, ranks=2, wrapper=["sh", str(script), first, second])

    def test_mistakes_stop_the_run_with_the_nearest_spelling(self):
        mistakes = [
            ("SHARDWEAVE_PREFECH", "1", "SHARDWEAVE_PREFETCH"),
            ("SHARDWEAVE_RESHARD", "nevr", "'never'"),
            ("STARPU_SCHED", "eagre", "'eager'"),
        ]
        for name, value, nearest in mistakes:
            self.refused(run("train", *SHORT_RUN, ranks=2, env={name: value}), 2, nearest)
            self.refused(run("plan --model", GPT2.model, env={name: value}), 2, nearest)

    def test_settings_that_shape_collectives_must_agree(self):
        job = self.train_pair("SHARDWEAVE_RESHARD=always", "SHARDWEAVE_RESHARD=never")
        self.refused(job, 2, "SHARDWEAVE_RESHARD is 'never' on rank 1 but 'always' on rank 0")

    def test_a_rank_takes_rank_0s_values_and_keeps_its_own(self):
        first = "SHARDWEAVE_RESHARD=always SHARDWEAVE_COLLECTIVE=1K SHARDWEAVE_MEMORY=1G STARPU_SCHED=lws"
        job = self.train_pair(first, "SHARDWEAVE_COLLECTIVE=1024 SHARDWEAVE_MEMORY=2G STARPU_SCHED=prio")
        self.assertEqual(job.returncode, 0, job.stderr)

    def test_the_tightest_budget_of_any_rank_is_refused_by_name(self):
        job = self.train_pair("SHARDWEAVE_MEMORY=1G", "SHARDWEAVE_MEMORY=9M")
        self.refused(job, 1, "the budget is 9 MiB", "set SHARDWEAVE_MEMORY=")

    def test_starpus_own_variables_cannot_spoil_a_run(self):
        env = {"STARPU_DISABLE_KERNELS": "1", "STARPU_NCPU": "abc", "STARPU_MAIN_THREAD_BIND": "1"}
        env |= {"STARPU_RESERVE_NCPU": "2", "STARPU_PERF_MODEL_DIR": "/dev/null/models"}
        flags = (*SHORT_RUN, "--workers 2")
        self.assertEqual(bits(self.train(*flags, env=env)), bits(self.train(*flags)))

    def test_the_manual_lists_every_setting(self):
        manual = (TESTS.parent / "docs" / "scheduler.md").read_text()
        for name, setting in parse_json(self.succeed("env --json").stdout).items():
            default = f"`{setting['default']}`" if setting["default"] else ""
            self.assertIn(f"| `{name}` | {default}", manual)


class SameBits(CommandTest):
    def test_policies_and_delays_leave_losses_and_weights_alone(self):
        lean = {
            "SHARDWEAVE_RESHARD": "always",
            "SHARDWEAVE_RECOMPUTE": "always",
            "SHARDWEAVE_COLLECTIVE": "1",
        }
        schedules = [{}, {**lean, "SHARDWEAVE_DELAY": "random"}, {**lean, "STARPU_SCHED": "dmdas"}]
        results = []
        for number, env in enumerate(schedules):
            out = self.scratch / f"out-{number}"
            steps = self.train(*SHORT_RUN, "--micro-batch 1 --out", out, ranks=3, env=env)
            results.append((bits(steps), read_weights(out)))
        self.assertEqual(results[1:], [results[0]] * 2)


class Network(CommandTest):
    def test_a_slow_tcp_link_gives_the_bits_of_shared_memory(self):
        link = [str(TESTS.parent / "bench" / "limit-link"), "50mbit"]
        if subprocess.run([*link, "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("network namespaces cannot be made here")
        env = {"SHARDWEAVE_RESHARD": "always", "SHARDWEAVE_COLLECTIVE": "1"}
        slow = self.train(*SHORT_RUN, ranks=3, env=env, around=link)
        self.assertEqual(bits(slow), bits(self.train(*SHORT_RUN, ranks=3)))


class Budget(CommandTest):
    def tightest(self, *flags, env):
        refusal = run("train", *flags, ranks=2, env={**env, "SHARDWEAVE_MEMORY": "20M"})
        return int(re.search(r"SHARDWEAVE_MEMORY=(\d+)M", refusal.stderr)[1])

    def train_within(self, mib, *flags, env):
        """By the kernel's figure for each rank, from its start to its exit."""
        peaks = self.scratch / f"peaks-{mib}"
        measure = ["time", "--append", "--output", str(peaks), "--format", "%M"]
        job = self.succeed(
            "train", *flags, ranks=2, env={**env, "SHARDWEAVE_MEMORY": f"{mib}M"}, wrapper=measure
        )
        self.assertLess(max(map(int, peaks.read_text().split())) / 1024, mib)
        return job

    def test_the_budget_holds_from_the_tightest_up_and_the_choice_repeats_the_run(self):
        model = self.copy_model(
            GPT2.model, weights=False, n_layer=6, n_embd=256, n_head=4, n_inner=1024, n_positions=128
        )
        flags = (
            "--model",
            model,
            "--data",
            *[GPT2.tokens] * 8,
            "--batch 8 --seq-len 128 --precision fp32 --steps 2",
        )
        tightest = self.tightest(*flags, env={})
        choices = set()
        for mib in (tightest, tightest + 25, tightest + 150):
            out, metrics = self.scratch / f"out-{mib}", self.scratch / "budget.jsonl"
            job = self.train_within(mib, *flags, "--out", out, "--metrics", metrics, env={})

            choice = re.search(r"^settings: (.*)$", job.stderr, re.MULTILINE)[1]
            choices.add(choice)
            again = self.train(*flags, ranks=2, env=dict(word.split("=", 1) for word in choice.split()))
            self.assertEqual(bits(again), bits(map(parse_json, metrics.read_text().splitlines())))
        self.assertEqual(len(choices), 3)

    def test_many_micro_batches_a_trace_and_the_summary_fit_too(self):
        flags = (
            "--model",
            GPT2.model,
            "--data",
            *[GPT2.tokens] * 8,
            "--batch 400 --micro-batch 1 --seq-len 4 --steps 3",
        )
        env = {"SHARDWEAVE_TRACE": str(self.scratch / "trace.json"), "SHARDWEAVE_COLLECTIVE": "1"}
        env |= {"SHARDWEAVE_PREFETCH": "1000000", "SHARDWEAVE_RESHARD": "always"}
        mib = self.tightest(*flags, env=env)
        self.train_within(mib, *flags, env=env)


class Seeing(CommandTest):
    def test_the_trace_has_every_rank_and_slices_that_do_not_overlap(self):
        path = self.scratch / 'a "trace".json'
        env = {"SHARDWEAVE_TRACE": str(path), "SHARDWEAVE_COLLECTIVE": "1"}
        for steps, wanted in (("1", {1}), ("2-9", {2, 3})):
            self.train(*SHORT_RUN, "--workers 2", ranks=2, env={**env, "SHARDWEAVE_TRACE_STEPS": steps})
            events = json.loads(path.read_text())["traceEvents"]
            slices = sorted((e["pid"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
            for rank in (0, 1):
                own = [e for e in events if e["pid"] == rank and e["ph"] == "X"]
                self.assertEqual({e["args"]["step"] for e in own}, wanted)
                kinds = {"unshard", "forward", "backward", "reduce-scatter", "norm", "update"}
                self.assertEqual({e["cat"] for e in own}, kinds)
                self.assertTrue(any(e["ph"] == "C" and e["pid"] == rank for e in events))
            for a, b in itertools.pairwise(slices):
                self.assertTrue(a[:2] != b[:2] or a[2] + a[3] <= b[2], (a, b))

    def test_the_trace_has_every_micro_batch(self):
        path = self.scratch / "trace.json"
        records = b'{"prompt": "ab", "completion": "cde"}\n' * 6
        model = self.copy_model(GPT2.model, weights=False)
        tokenizer = {
            "model": {"type": "BPE", "vocab": dict(zip("abcde", range(5), strict=True)), "merges": []}
        }
        (model / "tokenizer.json").write_text(json.dumps(tokenizer))
        packed = (
            "--model",
            model,
            "--data",
            self.write("data.jsonl", records),
            "--cache",
            self.scratch / "cache",
        )

        def count_forward_tasks(inputs, batch):
            flags = f"--batch {batch} --micro-batch 1 --steps 2 --workers 1"
            self.train(*inputs, flags, env={"SHARDWEAVE_TRACE": str(path)})
            events = json.loads(path.read_text())["traceEvents"]
            return [sum(e.get("cat") == "forward" and e["args"]["step"] == s for e in events) for s in (1, 2)]

        for inputs in (packed, (*GPT2.inputs, "--seq-len 4")):
            one = count_forward_tasks(inputs, 1)
            self.assertGreater(min(one), 0)
            self.assertEqual(count_forward_tasks(inputs, 3), [3 * count for count in one])

    def test_the_summary_counts_the_messages_of_every_micro_batch(self):
        def count_messages(ranks, micro_batch):
            flags = f"--json --seq-len 4 --batch 6 --micro-batch {micro_batch} --steps 2"
            job = self.succeed("train", *GPT2.inputs, flags, ranks=ranks, env={"SHARDWEAVE_MESH": "shard"})
            messages = parse_json(job.stdout)["messages"]
            self.assertEqual(f"the busiest rank sent {messages:.0f} messages a step" in job.stderr, ranks > 1)
            return messages

        self.assertEqual(count_messages(1, 3), 0)
        self.assertGreater(count_messages(2, 1), count_messages(2, 3))

    def test_the_graph_has_the_tasks_that_plan_counts(self):
        path = self.scratch / "step.dot"
        self.train(
            *SHORT_RUN,
            "--workers 1",
            ranks=2,
            env={"SHARDWEAVE_GRAPH": str(path), "SHARDWEAVE_COLLECTIVE": "1"},
        )
        dot = path.read_text()
        plan = self.succeed(
            "plan --json --ranks 2 --workers 1 --gflops 50", *SHORT_RUN, env={"SHARDWEAVE_COLLECTIVE": "1"}
        )
        self.assertEqual(dot.count("shape=ellipse"), parse_json(plan.stdout)["collectives"])
        self.assertEqual(dot.count("shape="), parse_json(plan.stdout)["tasks"])
        edges = [(int(a), int(b)) for a, b in re.findall(r"t(\d+) -> t(\d+)", dot)]
        self.assertTrue(edges and all(a < b for a, b in edges))

    def test_files_that_cannot_be_written_stop_the_run_before_it_starts(self):
        for name in ("SHARDWEAVE_TRACE", "SHARDWEAVE_GRAPH"):
            job = run("train", *SHORT_RUN, ranks=2, env={name: str(self.scratch / "missing" / "file")})
            self.assertEqual(job.returncode, 1)
            self.assertIn(name, job.stderr)
            self.assertNotIn("step 1", job.stderr)

    def test_the_summary_sees_a_slow_link_and_names_the_remedy(self):
        env = {"SHARDWEAVE_DELAY": "unshard=20ms", "SHARDWEAVE_PREFETCH": "0", "SHARDWEAVE_RESHARD": "always"}
        job = self.succeed("train", *SHORT_RUN, ranks=2, env={**env, "SHARDWEAVE_COLLECTIVE": "1"})
        self.assertGreater(float(re.search(r"([\d.]+)%  exposed communication", job.stderr)[1]), 20)
        self.assertRegex(job.stderr, r"on the slowest rank, [01] on \S+:")
        self.assertIn("most worth changing: SHARDWEAVE_", job.stderr)

    def test_plan_needs_no_weights_and_follows_the_cluster(self):
        model = self.copy_model(GPT2.model, weights=False, n_layer=12, n_embd=768, n_head=12, n_inner=3072)

        def plan(*flags):
            env = {"SHARDWEAVE_RESHARD": "always", "SHARDWEAVE_MEMORY": "64G"}
            return parse_json(
                self.succeed("plan --json --workers 1 --batch 16 --model", model, *flags, env=env).stdout
            )

        four, sixteen = plan("--ranks 4 --gflops 100"), plan("--ranks 16 --gflops 100")
        self.assertLess(sixteen["peak_mib"], 0.6 * four["peak_mib"])
        self.assert_close(plan("--ranks 4 --gflops 50")["compute_s"], 2 * four["compute_s"], 0.02)
        slow = plan("--ranks 4 --gflops 100 --link 100mbit")
        self.assert_close(slow["step_s"], slow["sent_mib"] * 2**20 * 8 / 100e6, 0.02)
        self.assertEqual(run("plan --link fast --model", model).returncode, 2)


if __name__ == "__main__":
    main()
