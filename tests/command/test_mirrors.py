"""Jobs in which only the first host has the model and the data."""

import fcntl
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
import unittest

from support import (
    DATA,
    TESTS,
    CommandTest,
    Reference,
    finish,
    main,
    read_safetensors,
    run,
    start,
    token_file,
)

GPT2 = Reference("gpt2")
HOSTS = str(TESTS / "hosts")
EXACT = "--batch 4 --seq-len 23 --precision fp32"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
MIB = 1 << 20


def setUpModule():
    probe = subprocess.run([HOSTS, "1", "none", "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        raise unittest.SkipTest(probe.stderr)


class Mirrors(CommandTest):
    """Every rank works in its host's private folder, which also holds that host's caches."""

    def setUp(self):
        super().setUp()
        self.private = self.scratch / "private"
        self.first, self.second = self.private / "host0", self.private / "host1"
        self.first.mkdir(parents=True)
        self.second.mkdir()
        self.store = self.second / "cache" / "shardweave" / f"copies-{os.geteuid()}"

    def on_hosts(self, *slots, rate="none", first="true"):
        """What to pass to `run`. Each rank runs the shell command `first` before it starts."""
        hosts = ",".join(f"host{i}:{n}" for i, n in enumerate(slots))
        options = ["--count", str(self.scratch / "count"), "--private", str(self.private)]
        enter = f'cd "$0" && {first} && XDG_CACHE_HOME=$0/cache exec "$@"'
        return {
            "ranks": sum(slots),
            "around": [HOSTS, *options, str(len(slots)), rate],
            "wrapper": ["--host", hosts, "sh", "-c", enter, str(self.private)],
            "env": {"SHARDWEAVE_MESH": f"shard={sum(slots)}", "HF_HOME": "", "HF_HUB_CACHE": ""},
        }

    def sent_mib(self):
        return int((self.scratch / "count").read_text().split()[0]) / MIB

    def copies(self, pattern="*"):
        """The files that the second host has received whole."""
        paths = self.store.glob(f"*/**/{pattern}")
        return sorted(p for p in paths if p.is_file() and not p.is_symlink() and p.suffix != ".tmp")

    def refused(self, cause, *words, **options):
        job = run(*words, **(options or self.on_hosts(1, 1)))
        self.assertEqual((job.returncode, job.stderr.count("shardweave:")), (1, 1), job.stderr)
        self.assertRegex(job.stderr, cause)

    def give_gpt2(self, host):
        shutil.copytree(GPT2.model, host / "model")
        shutil.copy(GPT2.tokens, host)
        return ("--model model --data tokens.bin", EXACT)

    def give_chat_model(self):
        """A relative path with a slash, which other hosts could take for a name on the Hub."""
        model = self.copy_model(GPT2.model, weights=False, vocab_size=603, eos_token_id=602, n_positions=128)
        shutil.copy(DATA / "tokenizers/gpt2/tokenizer.json", model)
        shutil.copytree(model, self.first / "models" / "tiny")
        (self.first / "own.jinja").write_text(TEMPLATE)
        return "--model models/tiny --chat-template own.jinja"

    def give_large_file(self, mib):
        """Returns a command that opens it and reads little."""
        ids = bytearray(mib * MIB)
        ids[::2] = random.Random(1).randbytes(mib * MIB // 2).translate(bytes(n % 32 for n in range(256)))
        header = bytearray(token_file([]))
        header[8:12] = (len(ids) // 2).to_bytes(4, "little")
        (self.first / "large.bin").write_bytes(header + ids)
        return "data --json --limit 1 --model model --data large.bin"

    def test_text_tokens_and_a_template_train_to_the_same_bits(self):
        model = self.give_chat_model()
        (self.first / "data" / "more").mkdir(parents=True)
        turns = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "Yes"}]
        (self.first / "data" / "chats.jsonl").write_text((json.dumps({"messages": turns}) + "\n") * 3)
        (self.first / "data" / "more" / "a.txt").write_text("The loom weaves. " * 9)
        shutil.copy(GPT2.tokens, self.first / "data" / "d.bin")
        (self.first / "held.txt").write_text("The weaver rests. " * 5)
        (self.second / "data").mkdir()
        flags = (model, "--data data --val-data held.txt --batch 4 --seq-len 40 --steps 3")

        sent = self.train(*flags, **self.on_hosts(1, 2))
        self.assertEqual(len(self.copies("config.json")), 1)
        self.assertEqual((self.copies("*.txt"), self.copies("*.jsonl")), ([], []))
        self.assertEqual(self.store.stat().st_mode & 0o777, 0o700)
        self.assertEqual(list(self.first.glob("cache/shardweave/copies-*")), [])

        shutil.rmtree(self.second)
        shutil.copytree(self.first, self.second)
        own = self.train(*flags, **self.on_hosts(1, 2))
        self.assertFalse(self.store.exists())
        self.assert_same_steps(sent, own, loss=0, grad_norm=0)
        self.assertEqual(sent[-1]["val_loss"], own[-1]["val_loss"])

    def test_generate_has_the_tokenizer_and_the_template_everywhere(self):
        flags = ("generate --chat --prompt Well? --max-tokens 8 --temperature 0", self.give_chat_model())
        alone = self.succeed(*flags, wrapper=["env", "-C", str(self.first)])
        self.assertEqual(self.succeed(*flags, **self.on_hosts(1, 1)).stdout, alone.stdout)

    def test_an_adapter_and_a_base_with_an_index(self):
        wanted = json.loads((DATA / "adapters" / "expected.json").read_text())["patterns"]
        base = Reference(wanted["base"])
        shutil.copytree(base.model, self.first / "base")
        weights = self.first / "base" / "model.safetensors"
        index = {"weight_map": dict.fromkeys(read_safetensors(weights)[0], "part-1.safetensors")}
        weights.rename(weights.with_name("part-1.safetensors"))
        weights.with_name("model.safetensors.index.json").write_text(json.dumps(index))
        shutil.copytree(self.copy_adapter("patterns", "base"), self.first / "adapter")
        flags = ("--model adapter --seq-len 37 --precision fp32 --data", base.tokens)
        self.assert_close(self.evaluate(*flags, **self.on_hosts(1, 1))["loss"], wanted["loss"], 1e-5)

        shutil.rmtree(self.store)
        shutil.copytree(self.first / "base", self.second / "base")
        self.succeed("export --model adapter --out merged", **self.on_hosts(1, 1))
        received = [path.name for path in self.copies()]
        self.assertEqual(received, ["adapter_config.json", "adapter_model.safetensors"])

    def test_a_run_resumes_on_other_ranks_that_get_their_inputs_another_way(self):
        flags = (*self.give_gpt2(self.first), "--lora-rank 2 --schedule constant --out out")
        self.train(*flags, "--steps 2 --save-every 2", **self.on_hosts(1, 1))
        self.give_gpt2(self.second)
        steps = self.train(*flags, "--steps 3 --resume", **self.on_hosts(1, 1, 1))
        self.assertEqual([step["step"] for step in steps], [3])
        config = json.loads((self.first / "out" / "adapter" / "adapter_config.json").read_text())
        self.assertEqual(config["base_model_name_or_path"], str(self.private / "model"))

    def test_a_changed_source_and_a_damaged_copy_are_sent_again(self):
        flags = self.give_gpt2(self.first)
        before = self.evaluate(*flags, **self.on_hosts(1, 1))["loss"]
        weights, (tokens,) = self.first / "model" / "model.safetensors", self.copies("*tokens.bin")
        dates = weights.stat()
        weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
        os.utime(weights, ns=(dates.st_atime_ns, dates.st_mtime_ns))
        tokens.write_bytes(tokens.read_bytes()[:-64] + bytes(64))

        after = self.evaluate(*flags, **self.on_hosts(1, 1))["loss"]
        self.assertNotEqual(after, before)
        self.assertIn(weights.read_bytes(), [path.read_bytes() for path in self.copies("model.safetensors")])
        self.assertEqual(tokens.read_bytes(), GPT2.tokens.read_bytes())

    def test_own_files_that_differ_are_refused(self):
        flags = self.give_gpt2(self.first)
        shutil.copytree(self.copy_model(GPT2.model, weights=False, n_head=1), self.second / "model")
        self.refused("rank 1 differs from rank 0 in its model.*'model/config.json'", "eval", *flags)

        shutil.rmtree(self.second / "model")
        for host, names in (self.first, "ab"), (self.second, "ac"):
            (host / "data").mkdir()
            for name in names:
                (host / "data" / f"{name}.bin").write_bytes(token_file([ord(name) % 32] * 50))
        self.refused("rank 1 differs from rank 0 in its data", "eval --model model --data data")

        for host, text in (self.first, "The loom"), (self.second, "The room"):
            (host / "a.txt").write_text(text)
        (self.first / "b.txt").write_text("weaves")
        self.refused("rank 1 differs .* 'a.txt'", "eval", self.give_chat_model(), "--data a.txt b.txt")

    def test_own_files_are_compared_beyond_their_samples(self):
        flags = self.give_gpt2(self.first)
        self.give_gpt2(self.second)
        weights = self.second / "model" / "model.safetensors"
        changed = bytearray(weights.read_bytes())
        changed[len(changed) // 2] ^= 1
        weights.write_bytes(changed)
        self.refused("rank 1 differs from rank 0 in the weights .* remove", "eval", *flags)

        n_tokens, header = (1 << 26) + 1, bytearray(token_file([]))
        header[8:12] = n_tokens.to_bytes(4, "little")
        for host, last_id in (self.first, b"\1\0"), (self.second, b"\2\0"):
            with (host / "sparse.bin").open("wb") as file:
                file.write(header)
                file.seek(len(header) + 2 * (n_tokens - 2))
                file.write(last_id + bytes(2))
        self.refused(
            "rank 1 differs from rank 0 in its data", "data --limit 1 --model model --data sparse.bin"
        )

    def test_hosts_that_share_a_cache_may_each_have_other_files(self):
        self.give_gpt2(self.first)
        third = self.private / "host2"
        third.mkdir()
        for host, names in (self.first, "ab"), (self.second, "a"), (third, "b"):
            (host / "cache").symlink_to(self.scratch)
            for name in names:
                (host / f"{name}.bin").write_bytes(token_file([ord(name) % 32] * 50))
        flags = ("--model model --data a.bin b.bin", EXACT)
        self.assertEqual(self.evaluate(*flags, **self.on_hosts(1, 1, 1))["tokens"], 99)

    def test_a_second_start_reads_large_files_only_if_they_have_changed(self):
        model = self.copy_model(GPT2.model, weights=False)
        shutil.copytree(model, self.first / "model")
        large = self.first / "model" / "merges.txt"
        large.write_bytes(bytes(32 * MIB))
        shutil.copy(GPT2.tokens, self.first)
        flags = "data --json --limit 1 --model model --data tokens.bin"
        hosts = self.on_hosts(1, 1)
        hosts["wrapper"] += ["sh", "-c", '"$0" "$@" && grep rchar /proc/$$/io >reads']
        time.sleep(2)  # the date of a file that is younger does not prove that it is complete
        self.succeed(flags, **hosts)
        self.succeed(flags, **hosts)
        for host in self.first, self.second:
            self.assertLess(int((host / "reads").read_text().split()[1]), 16 * MIB)

        (copy,) = self.copies("merges.txt")
        for path in copy, large:
            dates = path.stat()
            with path.open("r+b") as file:
                file.seek(MIB + 12345)
                file.write(b"!")
            os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
            self.succeed(flags, **hosts)
            self.assertTrue(large.read_bytes() in [each.read_bytes() for each in self.copies("merges.txt")])

    def test_launch_keeps_the_cache_of_a_user_without_a_home_folder(self):
        model = self.give_chat_model()
        (self.first / "a.txt").write_text("The loom weaves. " * 9)
        around = [HOSTS, "--private", str(self.private), "2", "none", "env", "-C", str(self.private)]
        env = {"HOME": "/proc/none", "XDG_CACHE_HOME": "", "TMPDIR": str(self.private)}
        self.succeed("launch --hosts host0:1,host1:1 -- eval --data a.txt", model, around=around, env=env)
        cache = f"shardweave-{os.geteuid()}"
        self.assertEqual(len(list(self.first.glob(f"{cache}/*.tokens"))), 1)
        self.assertEqual(len(list(self.second.glob(f"{cache}/copies-*/*/*.tokens"))), 1)

    def test_what_rank_0_lacks_is_named(self):
        flags = self.give_gpt2(self.second)
        shutil.copytree(GPT2.model, self.first / "model")
        self.refused("shardweave: cannot read 'tokens.bin': No such file", "eval", *flags)

    def test_a_killed_job_leaves_what_it_received_to_the_next(self):
        self.give_gpt2(self.first)
        flags = self.give_large_file(12)
        process = start(flags, **self.on_hosts(1, 1, rate="200mbit"))
        while not (drafts := [p for p in self.store.glob("*/.*large*") if p.stat().st_size >= 6 * MIB]):
            self.assertIsNone(process.poll())
            time.sleep(0.002)
        os.kill(int(re.search(r"(\d+)-\d+\.tmp", drafts[0].name)[1]), signal.SIGKILL)
        self.assertNotEqual(finish(process).returncode, 0)
        self.assertEqual(self.copies("*large.bin"), [])

        job = self.succeed(flags, **self.on_hosts(1, 1))
        self.assertIn("sending the data", job.stderr)
        self.assertEqual(self.copies("*.safetensors"), [])
        self.assertLess(self.sent_mib(), 7)
        (copy,) = self.copies("*large.bin")
        self.assertTrue(copy.read_bytes() == (self.first / "large.bin").read_bytes())
        self.assertEqual(list(self.store.glob("*/.*")), [])

        self.assertNotIn("sending", self.succeed(flags, **self.on_hosts(1, 1)).stderr)
        self.assertLess(self.sent_mib(), 0.5)

    def test_ranks_that_share_rank_0s_cache_leave_its_checksum_to_it(self):
        text = self.write("long.txt", b"The loom weaves. " * 50000)
        flags = ("data --limit 1", self.give_chat_model(), "--cache cache --data", text)
        self.succeed(*flags, wrapper=["env", "-C", str(self.first)])
        count_reads = 'cd "$0" && "$@" && grep rchar /proc/$$/io >reads-$OMPI_COMM_WORLD_RANK'
        self.succeed(*flags, ranks=2, wrapper=["sh", "-c", count_reads, str(self.first)])
        first, second = (int((self.first / f"reads-{rank}").read_text().split()[1]) for rank in (0, 1))
        (entry,) = (self.first / "cache").iterdir()
        self.assertGreater(first - second, text.stat().st_size + 0.9 * entry.stat().st_size)

    def test_no_room_is_said_before_anything_is_sent(self):
        self.give_gpt2(self.first)
        hosts = self.on_hosts(1, 1, first="mount --mkdir -t tmpfs -o size=2m small cache")
        self.refused("host1: there is no room .* needs 3.0 MiB", self.give_large_file(3), **hosts)
        self.assertLess(self.sent_mib(), 1)

    def test_old_and_surplus_copies_go_unless_they_are_in_use(self):
        ages_s = {f"{n:016x}": 100 + n for n in range(20)} | {"a" * 16: 8 * 86400, "b" * 16: 8 * 86400}
        for name, age_s in ages_s.items():
            (self.store / name).mkdir(parents=True)
            (self.store / name / "file").touch()
            (self.store / f"{name}.lock").touch()
            os.utime(self.store / f"{name}.lock", (time.time() - age_s,) * 2)
        with (self.store / f"{'b' * 16}.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            self.evaluate(*self.give_gpt2(self.first), **self.on_hosts(1, 1))
        left = [path.parent.name for path in self.copies("file")]
        self.assertEqual(left, [*list(ages_s)[:14], "b" * 16])
        self.assertEqual(len(list(self.store.iterdir())), 2 * 17)


if __name__ == "__main__":
    main()
