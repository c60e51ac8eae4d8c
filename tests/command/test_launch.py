"""`shardweave launch` on one host: its command line, its signals, and ranks that are lost."""

import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

from launching import ENDLESS, FLAGS, STOPPED, LaunchTest
from support import COMMAND, DATA, TESTS, main, parse_json, run
from test_report import Page
from test_resume import GPT2, bits_of, metrics_of


class Starting(LaunchTest):
    def test_it_gives_the_bits_of_mpirun_and_shows_a_line_that_works(self):
        self.succeed("train", *FLAGS, "--steps 4", *self.into("whole"), ranks=2)
        job = self.launch("--ranks", 2, "--", "train", *FLAGS, "--steps", 4, "--json", *self.into("cut"))
        self.assertTrue(bits_of(self.out) == bits_of(self.scratch / "whole"))
        self.assertEqual([step["ranks"] for step in metrics_of(self.out)], [2] * 4)
        self.assertEqual(parse_json(job.stdout)["steps"], 4)
        self.assertRegex(job.stderr, r"\nstep 4/4  loss ")
        self.assertNotIn("?", job.stderr)

        shutil.rmtree(self.out)
        shown = shlex.split(re.search(r"^launch: (.*)", job.stderr, re.MULTILINE)[1])
        subprocess.run(shown, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        self.assertTrue(bits_of(self.out) == bits_of(self.scratch / "whole"))

    def test_by_default_it_uses_every_core(self):
        ranks = parse_json(self.launch("topology", "--json").stdout)["ranks"]
        alone = parse_json(self.succeed("topology --json").stdout)["ranks"]
        self.assertEqual(sum(rank["workers"] for rank in ranks), alone[0]["cores"])

    def test_arguments_arrive_unchanged(self):
        names = [":", "-mca", "-np", "-x", "a b", "'", '"q"', "$HOME;`id`", "%41", "a\\n\n\t", "*", "é\udcff"]
        for name in names:
            (self.scratch / name).mkdir()
            shutil.copyfile(GPT2.tokens, self.scratch / name / "tokens.bin")
        os.chdir(self.scratch)
        self.addCleanup(os.chdir, TESTS)
        words = ["eval", "--model", GPT2.model, "--data", *names, "--seq-len", "37", "--json"]
        got = parse_json(self.launch("--ranks", 2, "--", *words).stdout)
        direct = subprocess.run([COMMAND, *words], capture_output=True, check=True)
        self.assertEqual(got["tokens"], json.loads(direct.stdout)["tokens"])

    def test_a_dialogue_reads_standard_input(self):
        model = self.copy_model(GPT2.model, weights=False, vocab_size=257, eos_token_id=256, bos_token_id=256)
        shutil.copyfile(TESTS.parent / "demo/tokenizer.json", model / "tokenizer.json")
        (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
        words = ["generate", "--model", str(model), "--chat", "--max-tokens", "3", "--temperature", "0"]
        direct = subprocess.run([COMMAND, *words], input=b"Hi\n", capture_output=True, check=True)
        self.start_launch("--ranks", 1, *words, stdin=subprocess.PIPE)
        self.assertEqual(self.assert_ends(0, "Hi\n").stdout.encode(errors="surrogateescape"), direct.stdout)
        self.assertTrue(direct.stdout.strip())

    def test_results_that_cannot_be_written_fail_the_job_and_cost_no_model(self):
        words = ["--ranks", 2, "train", *FLAGS, "--steps", 3, "--out", self.out, "--metrics", "/dev/stdout"]
        self.start_launch(*words, around=["sh", "-c", 'exec "$@" >/dev/full', "sh"])
        said = self.assert_ends(1).stderr
        self.assertIn("cannot write to standard output: No space left", said)
        self.assertNotIn("restart", said)
        self.assertEqual(
            sorted(path.name for path in self.out.iterdir() if path.name != "checkpoints"),
            ["FINISHED", "config.json", "model.safetensors", "report.html"],
        )

    def test_long_results_arrive_whole(self):
        words = ["data", *map(str, GPT2.inputs[:3]), *[str(GPT2.tokens)] * 200, "--seq-len", "37", "--json"]
        wanted = self.succeed(*map(Path, words)).stdout
        self.assertGreater(len(wanted), 500_000)
        self.assertTrue(self.launch("--ranks", 2, *words, env={"SHARDWEAVE_TIMEOUT": "2"}).stdout == wanted)

    def test_wrong_command_lines_start_nothing(self):
        cases = {
            "": "launch needs a subcommand",
            "--ranks 0 -- env": "--ranks is '0'",
            "-- trian": "the nearest is 'train'",
            "-- train --model m": "train needs --data",
            "-- launch env": "launch cannot run 'launch'",
            "-- train --model m --data d --metrics=/dev/fd/5": "'/dev/fd/5' is open only in this process",
            "--hosts a;b -- env": "'a;b', which is no host name",
            "--hosts=-oProxyCommand -- env": "which is no host name",
            "--hosts a,,b -- env": "which is no host name",
            "--hosts a:0 -- env": "gives 'a' '0' ranks",
            "--hosts a,A -- env": "twice",
            "--hosts a:2,b:1 --ranks 4 -- env": "add up to 3",
        }
        for words, message in cases.items():
            with self.subTest(words):
                job = run("launch", words)
                self.assertEqual(job.returncode, 2, job.stderr)
                self.assertIn(message, job.stderr)
                self.assertEqual(job.stderr.count("\n"), 1, job.stderr)
        self.assertIn("did you mean", run("launch env", env={"SHARDWEAVE_TIMOUT": "1"}).stderr)
        self.assertIn("run it without them", run("launch env", ranks=2).stderr)
        self.assertIn("--save-every", self.succeed("launch -- train --help").stdout)

    def test_a_failure_that_would_repeat_is_not_retried(self):
        for status, words in {1: ("--data", DATA / "none.bin"), 2: ("--mesh", "shard=3")}.items():
            job = self.launch("--ranks", 2, "train", *FLAGS, *words, *self.into("cut"), status=status)
            self.assertEqual([line[:7] for line in job.stderr.splitlines()], ["launch:", "shardwe"])


class Signals(LaunchTest):
    def assert_last_step_is_saved(self):
        self.assertIn("run the command again with --resume", self.assert_ends(STOPPED).stderr)
        saved = parse_json(self.succeed("inspect --json --checkpoint", self.out).stdout)["step"]
        self.assertEqual([step["step"] for step in metrics_of(self.out)], list(range(1, saved + 1)))

    def test_each_saves_however_long_that_takes(self):
        """Two steps outlast the second that mpirun would allow. A terminal signals a whole process group."""
        for number, delay in ((signal.SIGINT, "norm=0.7s"), (signal.SIGTERM, ""), (signal.SIGHUP, "")):
            with self.subTest(number.name):
                self.begin("--ranks", 2, flags=[*ENDLESS, "--resume"], env={"SHARDWEAVE_DELAY": delay})
                os.killpg(self.job.pid, number)
                self.assert_last_step_is_saved()

    def test_sigterm_for_every_process_saves(self):
        self.begin("--ranks", 2, env={"SHARDWEAVE_DELAY": "norm=0.1s"})
        for pid in self.processes():
            os.kill(pid, signal.SIGTERM)
        self.assert_last_step_is_saved()

    def test_a_stop_file_or_a_signal_to_a_rank_is_no_reason_to_restart(self):
        for stop in ((self.out / "STOP").touch, lambda: os.kill(self.rank(1), signal.SIGUSR1)):
            self.begin("--ranks", 2, flags=[*ENDLESS, "--resume"])
            stop()
            self.assert_last_step_is_saved()

    def test_a_second_ctrl_c_stops_at_once(self):
        self.begin("--ranks", 2)
        os.kill(self.rank(1), signal.SIGSTOP)
        self.job.send_signal(signal.SIGINT)
        self.wait_for(lambda: "Ctrl-C again" in self.said())
        time.sleep(0.3)  # a quicker one counts as the same
        self.job.send_signal(signal.SIGINT)
        self.assert_ends(-signal.SIGINT)

    def test_timeout_sends_one_interrupt_twice_and_standard_input_may_be_closed(self):
        words = ["--ranks", 2, "train", *FLAGS, *ENDLESS, *self.into("cut")]
        self.start_launch(*words, around=["sh", "-c", 'exec "$@" <&-', "sh"])
        self.wait_for(self.lines)
        for _ in range(2):
            self.job.send_signal(signal.SIGINT)
            time.sleep(0.002)
        self.assert_last_step_is_saved()

    def test_a_loss_during_a_stop_is_named(self):
        self.begin("--ranks", 2, flags=[*ENDLESS, "--no-autosave"])
        os.kill(self.rank(1), signal.SIGSTOP)
        self.job.terminate()
        self.wait_for(lambda: "stopping once" in self.said())
        os.kill(self.rank(1), signal.SIGKILL)
        self.assertRegex(self.assert_ends(STOPPED).stderr, "(?s)could not save, as .* has no checkpoint")

    def test_a_notice_to_the_ranks_outlasts_their_job(self):
        self.begin("--ranks", 2, env={"SHARDWEAVE_PEER_TIMEOUT": "2"})
        os.kill(self.rank(1), signal.SIGSTOP)
        os.kill(self.rank(0), signal.SIGUSR1)
        self.assertNotIn("launch: restart", self.assert_ends(STOPPED).stderr)

    def test_a_stop_reaches_the_job_while_nobody_reads_its_output(self):
        words = ["--ranks", 1, "train", *FLAGS, *ENDLESS, "--out", self.out, "--metrics", "/dev/stdout"]
        self.start_launch(*words, env={"SHARDWEAVE_DELAY": ""})
        self.wait_for(self.said)
        if "-genvlist" in self.said():
            self.job.kill()
            self.skipTest("MPICH's launcher passes on no input while it waits to write")
        with Path(f"/proc/{self.job.pid}/fd/1").open("wb") as pipe:
            self.wait_for(lambda: not select.select([], [pipe], [], 0)[1])
        time.sleep(0.2)  # for the rest of its last page
        self.job.terminate()
        self.wait_for((self.out / "report.html").exists)
        self.assert_ends(STOPPED)

    def test_the_job_ends_with_a_launch_that_is_killed(self):
        self.begin("--ranks", 2)
        self.job.kill()
        self.assert_ends(-signal.SIGKILL)

    def test_a_launch_that_was_suspended_blames_no_rank(self):
        self.begin("--ranks", 2, env={"SHARDWEAVE_PEER_TIMEOUT": "2"})
        self.job.send_signal(signal.SIGTSTP)
        self.wait_for(lambda: ") T " in Path(f"/proc/{self.job.pid}/stat").read_text())
        time.sleep(2.5)
        self.job.send_signal(signal.SIGCONT)
        n_steps = len(self.lines())
        self.wait_for(lambda: len(self.lines()) > n_steps + 3)
        self.job.terminate()
        self.assertNotIn("restart", self.assert_ends(STOPPED).stderr)


class Losses(LaunchTest):
    def test_killed_and_silent_ranks_cost_no_bit(self):
        flags = ["--steps", "150", "--save-every", "7", "--json"]
        self.succeed("train", *FLAGS, *flags, *self.into("whole"), ranks=2)
        self.begin(
            "--ranks", 2, flags=flags, env={"SHARDWEAVE_PEER_TIMEOUT": "2", "SHARDWEAVE_DELAY": "norm=15ms"}
        )
        for times, (rank, number) in enumerate([(1, signal.SIGKILL), (0, signal.SIGSTOP)], 1):
            os.kill(self.rank(rank), number)
            self.wait_for_steps_after("launch: restart", times)
        job = self.assert_ends(0)
        self.assertEqual(parse_json(job.stdout)["steps"], 150)
        self.assertTrue(bits_of(self.out) == bits_of(self.scratch / "whole"))
        causes = Page(self.out / "report.html").texts("Restarts", "td")[1::3]
        self.assertEqual(len(causes), 2, causes)
        self.assertRegex(causes[1], r"After step \d+, rank 0 on \S+ has (been silent|not answered)")

    def test_a_slow_step_is_no_silence(self):
        slow = {"SHARDWEAVE_PEER_TIMEOUT": "2", "SHARDWEAVE_DELAY": "norm=3s"}
        job = self.launch("--ranks", 2, "train", *FLAGS, "--steps", 1, *self.into("cut"), env=slow)
        self.assertNotIn("restart", job.stderr)
        self.assertGreater(metrics_of(self.out)[0]["step_s"], 3)

    def end_each_attempt(self, number, *launch_flags):
        """The first step takes so long that every attempt ends at the same place."""
        words = ["--ranks", 2, *launch_flags, "train", *FLAGS, *self.into("cut")]
        self.start_launch(*words, env={"SHARDWEAVE_DELAY": "norm=60s"})
        n_ended = 0
        while self.job.poll() is None:
            if self.said().count("\noptimizer: ") > n_ended and self.rank(1):
                os.kill(self.rank(1), number)
                n_ended += 1
            time.sleep(0.01)
        return n_ended, self.assert_ends(1).stderr

    def test_restarts_are_bounded(self):
        n_ended, said = self.end_each_attempt(signal.SIGKILL, "--max-restarts", 2)
        self.assertEqual(n_ended, 3)
        self.assertIn("giving up, as 2 restarts in a row have reached no new checkpoint", said)

    def test_a_crash_that_repeats_is_given_up(self):
        n_ended, said = self.end_each_attempt(signal.SIGSEGV)
        self.assertEqual(n_ended, 2)
        self.assertIn("SIGSEGV again after step 0, so another restart would not help", said)

    def test_a_job_that_never_comes_up_is_soon_given_up(self):
        wrong = {"OMPI_MCA_pml": "none", "MPIR_CVAR_CH4_NETMOD": "none"}
        said = self.launch("--ranks", 2, "train", *FLAGS, status=1, env=wrong).stderr
        is_mpich = "-genvlist" in said  # which crashes on its wrong setting
        self.assertIn("SIGSEGV again" if is_mpich else "has not come up in 3 starts", said)

    def test_a_restart_does_not_resume_somebody_elses_run(self):
        self.succeed("train", *FLAGS, "--steps 2 --save-every 1", *self.into("cut"))
        before = bits_of(self.out)
        self.start_launch("--ranks", 2, "train", *FLAGS, "--steps", 4, *self.into("cut"))
        self.wait_for(lambda: self.rank(1))
        os.kill(self.rank(1), signal.SIGKILL)
        self.assertIn("--resume goes on from it", self.assert_ends(1).stderr)
        self.assertTrue(bits_of(self.out) == before)


if __name__ == "__main__":
    main()
