"""Data that changes while a job of several ranks reads it."""

import struct

from support import CommandTest, Reference, finish, main, parse_json, start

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


if __name__ == "__main__":
    main()
