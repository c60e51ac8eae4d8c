"""`plan` on described clusters, what it counts against real runs, and its printouts of the passes."""

import json
import os
import re

from support import CommandTest, Reference, main, parse_json, run

GPT2 = Reference("gpt2")
JOB = ("--model", GPT2.model, "--batch 12 --seq-len 8 --precision fp32")
PASSES = ("lower", "place", "schedule", "tile", "route", "group", "allocate")
WIDE = {"n_layer": 8, "n_embd": 1024, "n_head": 8, "n_inner": 4096, "n_positions": 4096}


class PlanTest(CommandTest):
    def plan(self, *words, **options):
        return parse_json(self.succeed("plan --json", *words, **options).stdout)

    def cluster(self, content):
        text = content if isinstance(content, bytes) else json.dumps(content).encode()
        return "--cluster", self.write("cluster.json", text)

    def refused(self, status, cause, *words, **options):
        job = run("plan", *words, **options)
        self.assertEqual((job.returncode, job.stdout), (status, ""), job.stderr)
        self.assertIn(cause, job.stderr)
        return job.stderr


class Messages(PlanTest):
    def test_plan_counts_what_the_busiest_rank_of_a_real_run_sends(self):
        small = {"SHARDWEAVE_COLLECTIVE": "1"}
        resharded = {**small, "SHARDWEAVE_RESHARD": "always"}
        cases = [
            (3, "", {}),
            (3, "--micro-batch 2", small),
            (2, "--micro-batch 1", resharded),
            (3, "--micro-batch 2 --shares 4,1,1", {**resharded, "SHARDWEAVE_SHARDS": "1,0,3"}),
            (4, "--micro-batch 2 --mesh replicate=2 --optimizer muon", small),
            (4, "--mesh tensor=2", {}),
            (12, "", small),
        ]
        counts = set()
        for ranks, flags, settings in cases:
            with self.subTest(ranks=ranks, flags=flags):
                words = (*JOB, "--workers 1", flags)
                env = {"SHARDWEAVE_MEMORY": "1G", **settings}
                real = self.succeed(
                    "train --json --steps 2 --data", GPT2.tokens, *words, ranks=ranks, env=env
                )
                planned = self.plan(*words, "--gflops 50 --ranks", ranks, env=env)["messages"]
                self.assertEqual(planned, parse_json(real.stdout)["messages"])
                counts.add(planned)
        self.assertEqual(len(counts), len(cases))


class ClusterFiles(PlanTest):
    def test_equal_hosts_are_what_the_flags_describe(self):
        hosts = [{"count": 2, "ranks": 3, "workers": 2, "gflops": 90}]
        by_flags = self.plan(*JOB, "--ranks 6 --hosts 2 --workers 2 --gflops 90 --link 1gbit")
        self.assertEqual(self.plan(*JOB, *self.cluster({"link": "1gbit", "hosts": hosts})), by_flags)
        marked = b"\xef\xbb\xbf" + json.dumps({"hosts": [{**hosts[0], "link": "1000 Mbit/s"}]}).encode()
        self.assertEqual(self.plan(*JOB, *self.cluster(marked)), by_flags)

    def test_cpus_and_an_accelerator_in_one_job(self):
        hosts = [
            {"count": 2, "ranks": 4, "workers": 8, "gflops": 90, "memory": "30G"},
            {"ranks": 1, "device": "cuda", "gflops": 60000, "memory": "60G", "device_memory": "24G"},
        ]
        text = self.succeed("plan", *JOB, *self.cluster({"link": "1gbit", "hosts": hosts})).stdout
        self.assertIn("9 ranks on 3 hosts", text)
        self.assertIn("shares by speed", text)
        self.assertIn("on its accelerator", text)
        self.assertEqual(len(re.findall(r"\d s\b", text)), 1, "there is one step time")

    def test_topology_writes_what_plan_reads(self):
        env = {"SHARDWEAVE_MEMORY": "700M"}
        text = self.succeed("topology --json --workers 1", ranks=3, env=env).stdout
        (host,) = parse_json(text)["hosts"]
        self.assertEqual([host[key] for key in ("count", "ranks", "workers", "memory")], [1, 3, 1, "700M"])
        plan = self.plan(*JOB, *self.cluster(text.encode()))
        self.assert_close(plan["gflops"], host["gflops"] * host["fp32"]["products"], 1e-6)
        self.assertEqual(plan["layout"], self.plan(*JOB, "--ranks 3 --workers 1 --gflops 9")["layout"])

    def test_unequal_ranks_of_one_host_keep_their_budgets(self):
        script = self.write(
            "rank.sh", b'SHARDWEAVE_MEMORY=$((${OMPI_COMM_WORLD_RANK:-$PMI_RANK} + 1))G exec "$@"'
        )
        text = self.succeed("topology --json --workers 1", ranks=2, wrapper=["sh", str(script)]).stdout
        hosts = [(host["memory"], host.get("same_host")) for host in parse_json(text)["hosts"]]
        self.assertEqual(hosts, [("1024M", None), ("2048M", True)])
        printed = self.succeed("plan", *JOB, *self.cluster(text.encode())).stdout
        self.assertIn("2 ranks on 1 host,", printed)
        self.assertIn("shards by the ranks' budgets", printed)

    def test_a_bad_file_is_refused_with_its_cause(self):
        def one(**keys):
            return {"link": "1gbit", "hosts": [{}, keys]}

        cases = [
            (b"", "not JSON"),
            (b'{"hosts": [{}],\n}', "line 2"),
            (b'{"hosts": [{}], "hosts": [{}]}', "duplicate"),
            ('{"hosts": [{}]}'.encode("utf-16"), "UTF-8"),
            ([{}], "an object with the key hosts"),
            ({"hosts": []}, "hosts is [], but must be a list"),
            ({"hosts": [4]}, "hosts[0] is 4"),
            ({"host": [{}]}, "did you mean hosts?"),
            ({"hosts": [{"count": 2}]}, "hosts[0] has no link"),
            ({"link": 1000, "hosts": [{}]}, "link is 1000, but must be a rate"),
            (one(link="1GB/s"), 'hosts[1].link is "1GB/s"'),
            (one(gflop=3), "hosts[1].gflop is not a key; did you mean gflops?"),
            (one(gflops=0), "hosts[1].gflops is 0"),
            (one(ranks=1.5), "hosts[1].ranks is 1.5"),
            (one(ranks="4"), 'hosts[1].ranks is "4"'),
            (one(workers=1025), "from 1 to 1024"),
            (one(memory=30), "hosts[1].memory is 30, but must be a size"),
            (one(memory="30"), 'hosts[1].memory is "30"'),
            (one(device="tpu\x1b"), r'"tpu\u001B"'),
            ({"link_latency_s": -1, "hosts": [{}]}, "link_latency_s is -1"),
            (one(same_host=True, count=2), "hosts[1].same_host"),
            (one(bf16={"attention": -1}), "hosts[1].bf16.attention is -1"),
            (one(count=1024, ranks=1024), "the limit is 1048576"),
        ]
        for content, cause in cases:
            with self.subTest(cause):
                self.assertIn("cluster.json", self.refused(2, cause, *JOB, *self.cluster(content)))
        self.refused(2, 'rank 1 has a "device_memory"', *JOB, *self.cluster(one(device_memory="1G")))
        self.refused(1, "No such file", *JOB, "--cluster", self.scratch / "missing")
        self.refused(2, "a folder", *JOB, "--cluster", self.scratch)
        self.refused(2, "--ranks cannot be given with --cluster", *JOB, "--ranks 2", *self.cluster(one()))

    def test_the_limits_hold_for_files_and_for_streams(self):
        many = [{"gflops": 1 + i} for i in range(257)]
        self.refused(1, "more than 256 kinds", *JOB, *self.cluster({"link": "1gbit", "hosts": many}))
        flag, path = self.cluster(b"")
        os.truncate(path, 2**36)
        self.refused(2, "larger than 16 MiB", *JOB, flag, path)
        endless = ["sh", "-c", 'yes "" 2>&- | "$@"', "sh"]
        self.refused(2, "larger than 16 MiB", *JOB, "--cluster /dev/stdin", wrapper=endless)


class SlowLinks(PlanTest):
    def test_a_tight_budget_is_met_by_recomputing_and_not_by_sending_more(self):
        model = self.copy_model(GPT2.model, weights=False, **WIDE)
        job = ("--model", model, "--precision fp32 --seq-len 256 --batch 32 --workers 1 --gflops 100")
        cluster = "--ranks 4 --hosts 4 --link 100mbit"
        tight, ample = (self.plan(*job, cluster, env={"SHARDWEAVE_MEMORY": m}) for m in ("900M", "9G"))
        self.assertGreater(ample["peak_mib"], 1200)
        # Resharding gathers the weights once more. Each further micro-batch would send everything again.
        self.assertLess(tight["sent_mib"], 1.5 * ample["sent_mib"])


class Remedies(PlanTest):
    """Each remedy that a refusal names must work."""

    def setUp(self):
        super().setUp()
        self.job = ("--model", self.copy_model(GPT2.model, weights=False, **WIDE), "--precision fp32")

    def test_more_memory_on_the_hosts(self):
        def hosts(mibs, more_mib=0):
            groups = [{"gflops": 9, "memory": f"{mib + more_mib}M"} for mib in mibs]
            return self.cluster({"link": "1gbit", "hosts": groups})

        job = (*self.job, "--seq-len 8 --workers 1")
        for mibs in ((400, 500), (60, 1200), (100, 100, 900), (500, 500)):
            with self.subTest(mibs):
                message = self.refused(1, "does not fit", *job, *hosts(mibs))
                more_mib = int(re.search(r"add (\d+)M", message)[1])
                self.plan(*job, *hosts(mibs, more_mib))
                self.refused(1, "does not fit", *job, *hosts(mibs, more_mib * 9 // 10))

    def test_more_ranks_like_the_smallest(self):
        job = (*self.job, "--seq-len 8 --workers 1")
        hosts = [{"gflops": 9, "memory": memory} for memory in ("500M", "400M")]
        message = self.refused(1, "does not fit", *job, *self.cluster({"link": "1gbit", "hosts": hosts}))
        count = int(re.search(r"on (\d+) ranks of 400 MiB each", message)[1])
        self.plan(*job, *self.cluster({"link": "1gbit", "hosts": [{**hosts[1], "count": count}]}))

    def test_shorter_sequences_or_a_free_micro_batch(self):
        job, env = (*self.job, "--gflops 9 --workers 1 --batch 16"), {"SHARDWEAVE_MEMORY": "2G"}
        message = self.refused(1, "leave the micro-batch", *job, "--seq-len 1024 --micro-batch 16", env=env)
        self.plan(*job, "--seq-len 1024", env=env)
        length = int(re.search(r"--seq-len (\d+)", message)[1])
        self.plan(*job, "--micro-batch 16 --seq-len", length, env=env)
        self.refused(1, "the job needs", *job, "--micro-batch 16 --seq-len", 2 * length, env=env)

    def test_more_memory_on_the_accelerator_or_more_accelerators(self):
        def hosts(**keys):
            return self.cluster({"hosts": [{"device": "cuda", "gflops": 9000, **keys}]})

        job = (*self.job, "--seq-len 8 --workers 1")
        message = self.refused(1, "on an accelerator", *job, *hosts(device_memory="500M"))
        enough = re.search(r'"device_memory" to (\d+M)', message)[1]
        self.plan(*job, *hosts(device_memory=enough))
        self.plan(*job, *hosts(device_memory="500M", ranks=int(re.search(r"on (\d+) ranks", message)[1])))

        message = self.refused(1, f"to {enough} and add", *job, *hosts(device_memory="500M", memory="200M"))
        memory_mib = 200 + int(re.search(r"add (\d+)M", message)[1])
        self.plan(*job, *hosts(device_memory=enough, memory=f"{memory_mib}M"))

    def test_without_a_budget_the_refusal_is_a_note(self):
        model = self.copy_model(GPT2.model, weights=False, n_embd=2**18, n_head=2**11, n_inner=2**20)
        job = self.succeed("plan --json --gflops 9 --seq-len 8 --workers 1 --model", model)
        self.assertIn("train would refuse", job.stderr)
        self.assertGreater(parse_json(job.stdout)["peak_mib"], 2**20)


class Dumps(PlanTest):
    def dump(self, name, *words, **options):
        return self.succeed(
            "plan --gflops 50 --ranks 3 --workers 1 --dump", name, *JOB, *words, **options
        ).stdout

    def test_each_pass_has_a_printout_of_its_own(self):
        printouts = [self.dump(name) for name in PASSES]
        self.assertEqual(len({text.splitlines()[0] for text in printouts}), len(PASSES))
        for text in printouts:
            self.assertRegex(text, r"\A# .*\n(.+\n){3,}\Z")

    def test_it_is_the_plan_that_is_predicted(self):
        env = {"SHARDWEAVE_COLLECTIVE": "1", "SHARDWEAVE_RESHARD": "always"}
        plan = self.plan(*JOB, "--gflops 50 --ranks 3 --workers 1", env=env)
        by_rank = [self.dump("group", "--dump-rank", rank, env=env) for rank in range(3)]
        self.assertEqual(len(re.findall(r"(?m)^task ", by_rank[0])), plan["tasks"])
        sent = [text.count("send to rank ") for text in by_rank]
        self.assertEqual(max(sent), plan["messages"])
        for rank, text in enumerate(by_rank):
            self.assertNotIn(f" rank {rank}:", text)
            self.assertIn("copy on this rank:", text)

    def test_mistakes_are_named(self):
        message = self.refused(2, "no pass 'tiles?[2J'", *JOB, "--dump", "tiles\x1b[2J")
        self.assertIn(", ".join(PASSES[:-1]), message)
        self.refused(2, "--json", *JOB, "--dump tile --json")
        self.refused(2, "needs --dump", *JOB, "--dump-rank 0")
        self.refused(2, "the ranks are 0 to 1", *JOB, "--gflops 9 --ranks 2 --dump tile --dump-rank 2")


if __name__ == "__main__":
    main()
