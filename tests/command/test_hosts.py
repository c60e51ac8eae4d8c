"""Real jobs on several hosts, which are network namespaces."""

import math
import re
import subprocess
import unittest

from support import COMMAND, IS_MPICH, TESTS, CommandTest, Reference, distance, main, parse_json, read_weights

GPT2 = Reference("gpt2")
HOSTS = str(TESTS / "hosts")
RUN = "--batch 7 --seq-len 23 --dropout 0.1 --precision fp32 --optimizer sgd:momentum=0.9 --lr 0.1"


def on_hosts(*slots, rate="none", count="/dev/null"):
    """What to pass to `run`, for ranks that are numbered from host to host in turn."""
    hosts = ",".join(f"host{i}:{n}" for i, n in enumerate(slots))
    in_turn = ",".join(f"host{i}" for turn in range(max(slots)) for i, n in enumerate(slots) if turn < n)
    return {
        "ranks": sum(slots),
        "around": [HOSTS, "--count", str(count), str(len(slots)), rate],
        "wrapper": ["-hosts", in_turn] if IS_MPICH else ["--host", hosts, "--map-by", "node"],
    }


def setUpModule():
    probe = subprocess.run([HOSTS, "1", "none", "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        raise unittest.SkipTest(probe.stderr)


class Hosts(CommandTest):
    def test_two_levels_give_one_ranks_answer(self):
        flags = (*GPT2.inputs, RUN, "--steps 3 --out")
        alone = self.train(*flags, self.scratch / "alone")
        start, wanted = read_weights(GPT2.model), read_weights(self.scratch / "alone")
        layouts = [((2, 2), "shard=4"), ((2, 2), "replicate=4"), ((3, 1, 2), "shard=6"), ((1, 2), "tensor=3")]
        for slots, mesh in layouts:
            with self.subTest(mesh):
                out = self.scratch / mesh
                steps = self.train(*flags, out, "--mesh", mesh, **on_hosts(*slots))
                self.assert_same_steps(steps, alone, loss=1e-4, grad_norm=1e-4)
                self.assertLess(
                    distance(read_weights(out), wanted, start), 1e-4 * distance(start, wanted, start)
                )

    def test_each_byte_crosses_the_link_once(self):
        """With two hosts, every weight must cross once a step, and its gradient once the other way."""
        model = self.copy_model(GPT2.model, weights=False, n_embd=128, n_head=4, n_inner=512)
        flags = ("--model", model, "--data", GPT2.tokens, RUN)
        self.succeed("train", *flags, "--steps 1 --out", self.scratch / "out")
        least = 2 * 4 * sum(map(len, read_weights(self.scratch / "out").values()))
        count, n_steps = self.scratch / "count", 12
        for mesh in ("shard=4", "replicate=2,shard=2", "shard=2,tensor=2", "replicate=2,tensor=2"):
            with self.subTest(mesh):
                hosts = on_hosts(2, 2, rate="500mbit", count=count)
                self.train(*flags, "--steps", n_steps, "--mesh", mesh, **hosts)
                crossed = sum(map(int, count.read_text().split())) / n_steps
                self.assertTrue(0.95 * least < crossed < 1.15 * least, crossed / least)

    def test_a_link_that_is_full_is_not_taken_for_a_silent_rank(self):
        """A matrix takes longer to cross than the time-out, and the watchdog's beats wait behind it."""
        model = self.copy_model(GPT2.model, weights=False, n_layer=1, n_embd=128, n_head=4, n_inner=16384)
        flags = (
            "--model",
            model,
            "--data",
            GPT2.tokens,
            "--seq-len 23 --precision fp32 --mesh shard=2 --json",
        )
        impatient = {"SHARDWEAVE_PEER_TIMEOUT": "1.5"}
        self.succeed("eval", *flags, "--batch 32", env=impatient, **on_hosts(1, 1, rate="25mbit"))

    def test_the_planner_says_which_mesh_it_picked(self):
        job = self.succeed("train", *GPT2.inputs, RUN, "--steps 1", **on_hosts(2, 2, rate="200mbit"))
        found = re.search(r"the mesh (\S+), for ([\d.]+) Gbit/s between hosts", job.stderr)
        self.assertTrue(found, job.stderr)
        self.assertEqual(math.prod(map(int, re.findall(r"\d+", found[1]))), 4)
        self.assertLess(float(found[2]), 0.4)

    def test_topology_keeps_the_tensor_dimension_within_a_host(self):
        drawing = self.succeed("topology --mesh shard=2,tensor=2", **on_hosts(2, 2)).stdout
        self.assertRegex(drawing, r"host0.*\n.*rank 0 .*\n.*rank 2 .*\nhost1.*\n.*rank 1 .*\n.*rank 3 ")
        self.assertRegex(drawing, r"between hosts: [\d.]+ Gbit/s")
        self.assertRegex(drawing, r"\[0 2\]\s+\[1 3\]")

    def test_topology_describes_the_hosts_in_the_launchers_order(self):
        text = self.succeed("topology --json --workers 1", **on_hosts(1, 2, 1)).stdout
        self.assertEqual([host["ranks"] for host in parse_json(text)["hosts"]], [1, 2, 1])

    def test_a_program_of_the_public_header_on_unequal_ranks(self):
        def losses(*words):
            job = subprocess.run(words, capture_output=True, text=True, check=True)
            return [float(loss) for loss in re.findall(r"loss (\S+)", job.stdout)]

        mlp = str(COMMAND.parent / "examples" / "mlp")
        large = ["--host", "host0:2", "env", "SHARDWEAVE_WORKERS=2", "SHARDWEAVE_MEMORY=2G", mlp]
        small = ["-np", "1", "--host", "host1", "env", "SHARDWEAVE_WORKERS=1", "SHARDWEAVE_MEMORY=300M", mlp]
        if IS_MPICH:  # which takes one list of hosts for the whole job
            large[1], small[2:4] = "host0:2,host1", []
        exact = ["env", "SHARDWEAVE_ISA=plain", "SHARDWEAVE_SHARES=auto"]
        together = losses(*exact, HOSTS, "2", "none", TESTS / "launch", "2", *large, ":", *small)
        self.assertEqual(len(together), 5)
        for got, wanted in zip(together, losses(*exact, mlp), strict=True):
            self.assertAlmostEqual(got, wanted, delta=1e-5)


if __name__ == "__main__":
    main()
