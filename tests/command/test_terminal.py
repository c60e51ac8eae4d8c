"""Text from files, flags and models is shown on a terminal, and never obeyed by it."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

from support import DATA, CommandTest, finish, main, parse_json, run, start

# An escape sequence, a C1 control, and two characters that turn the direction of text.
HOSTILE = "é\x1b[2J\x9b\u202e\u2066"
SHOWN = "é?[2J???"


class Terminal(CommandTest):
    def setUp(self):
        super().setUp()
        self.model = self.copy_model(DATA / "gpt2/model", False, vocab_size=1000, eos_token_id=602)
        shutil.copy(DATA / "tokenizers/gpt2/tokenizer.json", self.model)
        self.generate = ("generate --max-tokens 0 --model", self.model, "--prompt", Path(f"{HOSTILE}\t\n"))

    def on_terminal(self, *words, **options):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        job = finish(start(*words, around=["sh", "-c", f'exec "$@" >{os.ttyname(theirs)}', "sh"], **options))
        self.assertEqual(job.returncode, 0, job.stderr)
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal says that it was closed
            while piece := os.read(ours, 4096):
                shown += piece
        return shown.decode().replace("\r\n", "\n")

    def test_generated_text_changes_only_on_a_terminal(self):
        self.assertEqual(self.on_terminal(*self.generate), f"{SHOWN}\t\n\n")
        self.assertEqual(self.succeed(*self.generate).stdout, f"{HOSTILE}\t\n\n")

    def test_through_mpirun_too(self):
        if "(Open MPI) 4." not in subprocess.getoutput("mpirun --version"):
            self.skipTest("a rank cannot see where another launcher's output goes")
        self.assertEqual(self.on_terminal(*self.generate, ranks=2), f"{SHOWN}\t\n\n")
        self.assertEqual(self.succeed(*self.generate, ranks=2).stdout, f"{HOSTILE}\t\n\n")

    def test_messages(self):
        self.assertIn(f"/{SHOWN}?'", run("inspect --checkpoint", self.scratch / f"{HOSTILE}\udc9b").stderr)

    def test_env(self):
        env = {"SHARDWEAVE_TRACE": HOSTILE}
        self.assertIn(SHOWN, self.succeed("env", env=env).stdout)
        text = self.succeed("env --json", env=env).stdout
        self.assertTrue(text.isascii())
        self.assertEqual(parse_json(text)["SHARDWEAVE_TRACE"]["value"], HOSTILE)

    def test_inspect(self):
        folder = shutil.copytree(DATA / "release-0.1.0/default", self.scratch / HOSTILE)
        self.assertIn(f"/{SHOWN}/", self.succeed("inspect --checkpoint", folder).stdout)
        self.assertTrue(self.succeed("inspect --json --checkpoint", folder).stdout.isascii())

    def test_data(self):
        data = self.write("a.jsonl", json.dumps({"text": HOSTILE}).encode())
        job = self.succeed("data --model", self.model, "--cache", self.scratch / "cache", "--data", data)
        self.assertIn(r"é\x1b[2J\u009b\u202e\u2066", job.stdout)


if __name__ == "__main__":
    main()
