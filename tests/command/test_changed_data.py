"""Data that changes while a job of several ranks reads it, or between two jobs."""

import os
import shutil
import struct

from support import CommandTest, Reference, finish, main, parse_json, run, start, token_file

GPT2 = Reference("gpt2")
SEQ_LEN, BATCH = 16, 64


class ChangedData(CommandTest):
    def test_a_rank_notices_a_change_in_a_part_that_another_checked(self):
        """The file is too long for every rank to read it all at the start. The token is rank 1's."""
        n_tokens, step = 2**26 + 2**17, 112
        data = self.write("a.bin", struct.pack("<3i", 20240520, 1, n_tokens))
        metrics = self.scratch / "metrics.jsonl"
        with data.open("r+b", buffering=0) as file:
            file.truncate(1024 + 2 * n_tokens)
            flags = f"--seq-len {SEQ_LEN} --batch {BATCH} --steps {step + 1} --no-shuffle --shares equal"
            inputs = ("--model", GPT2.model, "--data", data, "--metrics", metrics)
            process = start("train", *inputs, flags, ranks=2, env={"SHARDWEAVE_DELAY": "norm=5ms"})
            next(line for line in process.stderr if "layout:" in line)
            file.seek(1024 + 2 * (step * BATCH * SEQ_LEN - 2))
            file.write(b"\1")
        job = finish(process)
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertEqual(job.stderr.count(f"'{data}' changed while it was in use"), 1, job.stderr)
        self.assertLess(parse_json(metrics.read_text().splitlines()[-1])["step"], step)

    def test_resuming_notices_one_changed_token_among_very_many(self):
        """The token lies outside the sample that the ranks compare."""
        n_tokens, half = 2**26 + 2**17, 2**25 + 1

        def zeros(name, count, wide=False):
            data = self.write(name, token_file([], wide)[:8] + struct.pack("<i", count))
            os.truncate(data, 1024 + (4 if wide else 2) * count)
            return data

        parts = (zeros("a.bin", half), zeros("b.bin", n_tokens - half, wide=True))
        whole = zeros("whole.bin", n_tokens)
        flags = ("train --resume --model", GPT2.model, "--seq-len 8 --batch 2 --out", self.scratch / "out")
        self.succeed(*flags, "--schedule constant --save-every 1 --steps 1 --data", *parts, ranks=2)
        self.succeed(*flags, "--steps 2 --data", whole)
        with whole.open("r+b") as file:
            file.seek(-2, os.SEEK_END)
            file.write(b"\1")
        for steps, cause in ((3, "--accept-changes"), (2, "a finished run that is not this one")):
            job = run(*flags, "--steps", steps, "--data", whole)
            self.assertEqual(job.returncode, 1, job.stderr)
            self.assertRegex(job.stderr, f"{cause}.*the digest of all the data")
            shutil.rmtree(self.scratch / "out/checkpoints", ignore_errors=True)


if __name__ == "__main__":
    main()
