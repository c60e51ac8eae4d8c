"""No output takes the place of an input, of another output, or of anybody's file."""

import json
import os
import shutil

from support import COMMAND, DATA, CommandTest, Reference, finish, main, parse_json, read_tokens, run, start
from test_records import TOKENIZER

GPT2 = Reference("gpt2")
SHORT = "--steps 2 --seq-len 8 --batch 2 --workers 1"
KILLED = COMMAND.parent / "tests/command/killed"
WRONG_USE, FAILED = 2, 1


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class OutputTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.model, self.out = self.copy_model(GPT2.model), self.scratch / "out"
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        self.data = self.write("data.bin", GPT2.tokens.read_bytes())
        self.training = ("train --model", self.model, "--data", self.data, SHORT)

    def put(self, name, text="mine\n"):
        path = self.scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def link(self, name, target):
        (self.scratch / name).symlink_to(target)
        return self.scratch / name

    def refused(self, status, cause, *words, **options):
        with self.subTest(" ".join(map(str, (*words[-4:], options)))):
            before = contents(self.scratch)
            job = run(*words, **options)
            self.assertEqual((job.returncode, len(job.stderr.splitlines())), (status, 1), job.stderr)
            self.assertIn(cause, job.stderr)
            self.assertEqual(contents(self.scratch), before)


class Files(OutputTest):
    def writing(self, name, path):
        """The words and the options of a run that sends this output there."""
        if name.startswith("--"):
            return (*self.training, name, path), {}
        return self.training, {"env": {name: str(path)}}

    def refused_as(self, status, name, path, *more):
        words, options = self.writing(name, path)
        self.refused(status, name, *words, *more, **options)

    def test_an_input_is_spared_under_any_spelling(self):
        os.link(self.model / "model.safetensors", self.scratch / "hard")
        self.refused_as(WRONG_USE, "--metrics", self.scratch / "hard")
        self.refused_as(WRONG_USE, "--report", self.model / ".." / self.model.name / "config.json")
        self.refused_as(WRONG_USE, "SHARDWEAVE_TRACE", self.link("soft", "data.bin"))
        template = self.put("template.jinja", "")
        self.refused_as(WRONG_USE, "SHARDWEAVE_GRAPH", template, "--chat-template", template)
        self.refused_as(WRONG_USE, "--metrics", self.link("dangling", self.model / "vocab.json"))

    def test_an_adapters_base_is_an_input(self):
        base = self.copy_model(DATA / "llama3/model", weights=False)
        self.refused(
            WRONG_USE, "--model", "export --model", self.copy_adapter("patterns", base), "--out", base
        )

    def test_nothing_is_written_among_data_checkpoints_or_the_hubs_cache(self):
        self.put("corpus/a.txt")
        self.put("far/b.txt")
        self.link("corpus/more", "../far")
        corpus = ("--val-data", self.scratch / "corpus")
        self.refused_as(WRONG_USE, "--metrics", self.scratch / "far/new.jsonl", *corpus)
        self.refused_as(WRONG_USE, "--out", self.scratch / "corpus/run", *corpus)
        self.put("hub/models--a--b/snapshots/0/README.md")
        self.refused_as(WRONG_USE, "--out", self.scratch / "hub/models--a--b/snapshots/1")
        old = shutil.copytree(DATA / "release-0.1.0/default", self.scratch / "old")
        export = ("export --model", DATA / "release-0.1.0/model", "--checkpoint", old)
        self.refused(WRONG_USE, "--checkpoint", *export, "--out", old / "checkpoints/model")
        self.refused_as(WRONG_USE, "--report", next(old.glob("checkpoints/step-*")) / "page.html")

    def test_another_ranks_input_is_spared(self):
        theirs = self.write("theirs.bin", self.data.read_bytes())
        own = f'[ $OMPI_COMM_WORLD_RANK = 0 ] && f={self.data} || f={theirs}; exec "$@" --val-data $f'
        options = {"ranks": 2, "wrapper": ["sh", "-c", own, "sh"]}
        self.refused(WRONG_USE, "--val-data", *self.training, "--metrics", theirs, **options)

    def test_outputs_that_do_not_exist_yet_are_kept_apart(self):
        new = self.scratch / "new"
        self.refused_as(WRONG_USE, "SHARDWEAVE_TRACE", self.link("ahead", "new"), "--metrics", new)
        self.refused_as(WRONG_USE, "SHARDWEAVE_GRAPH", self.out / "report.html", "--out", self.out)
        for name in ("model.safetensors", "FINISHED", "STOP", "checkpoints", "x/../adapter", "."):
            self.refused_as(WRONG_USE, "--metrics", f"{self.out}/{name}", "--out", self.out)

    def test_a_file_of_another_kind_stays(self):
        self.refused_as(FAILED, "--metrics", self.put("log.jsonl", '{"step": 1, "loss": 2}\n'))
        self.refused_as(FAILED, "--report", self.put("page.html", "<!DOCTYPE html>\n<p>mine"))
        self.refused_as(FAILED, "SHARDWEAVE_TRACE", self.put("notes.json", "{}"))
        evaluation = ("eval --model", self.model, "--data", self.data)
        self.refused(
            FAILED, "GRAPH", *evaluation, env={"SHARDWEAVE_GRAPH": str(self.put("g.dot", "digraph {}"))}
        )
        self.put("out/report.html")
        self.refused(FAILED, "report.html", *self.training, "--out", self.out)

    def test_tokenize_replaces_only_token_files(self):
        text, tokens = self.put("corpus/a.txt", "ab"), self.scratch / "tokens.bin"
        tokenize = ("tokenize --no-separator --model", self.model)
        self.refused(FAILED, "not a token file", *tokenize, text, "--out", self.put("pytorch_model.bin"))
        self.refused(WRONG_USE, "corpus", *tokenize, text.parent, "--out", text.parent / "all.bin")
        shutil.copy(self.data, tokens)
        self.succeed(*tokenize, text, "--out", tokens)
        self.assertEqual(read_tokens(tokens), [97, 98])

    def test_earlier_outputs_are_replaced(self):
        files = {name: self.scratch / name for name in ("metrics", "report", "trace", "graph")}
        env = {"SHARDWEAVE_TRACE": str(files["trace"]), "SHARDWEAVE_GRAPH": str(files["graph"])}
        for steps in (3, 1):
            flags = ("--steps", steps, "--metrics", files["metrics"], "--report", files["report"])
            self.succeed(*self.training, *flags, env=env)
        self.assertEqual(parse_json(files["metrics"].read_text())["step"], 1)

    def test_streams_are_shared_and_a_log_keeps_what_it_holds(self):
        log = self.put("job.log")
        env = {"SHARDWEAVE_TRACE": "/dev/null", "SHARDWEAVE_GRAPH": "/dev/stdout"}
        flags = "--metrics /dev/stdout --report /dev/null"
        self.succeed(*self.training, flags, env=env, wrapper=["sh", "-c", f'exec "$@" >>{log}', "sh"])
        self.assertRegex(log.read_text(), r'(?s)^mine\ndigraph.*\n\{"step": 2')


class Folders(OutputTest):
    LORA = "--lora-rank 2 --chat-template"

    def test_a_folder_with_somebodys_files_is_refused(self):
        for name in (
            "config.json",
            "chat_template.jinja",
            "generation_config.json",
            "additional_chat_templates/tool_use.jinja",
            "adapter/adapter_config.json",
            "FINISHED",
            ".lock",
        ):
            shutil.rmtree(self.out, ignore_errors=True)
            self.put(f"out/{name}")
            self.refused(FAILED, name, *self.training, "--resume --out", self.out)

    def test_the_models_own_folder_is_refused(self):
        (self.model / "model.safetensors").unlink()
        self.refused(WRONG_USE, "--model", *self.training, "--out", self.link("alias", self.model))

    def test_a_longer_run_replaces_its_own_files_and_no_others(self):
        notes, template = self.put("out/notes.txt"), self.put("template.jinja", "first")
        flags = (
            *self.training,
            "--schedule constant --save-every 2 --resume --out",
            self.out,
            "--chat-template",
        )
        self.succeed(*flags, template)
        self.put("out/vocab.json")
        job = self.succeed(*flags, self.put("template.jinja", "second"), "--steps 3 --save-dtype bf16")
        self.assertIn(f"they are now in '{self.out}/displaced-1'", job.stderr)
        self.assertEqual((self.out / "chat_template.jinja").read_text(), "second")
        self.assertEqual(contents(self.out / "displaced-1"), {"vocab.json": b"mine\n"})
        self.assertEqual((notes.exists(), (self.out / "vocab.json").exists()), (True, False))

    def saved_files(self, out):
        others = ("report.html", "FINISHED", "checkpoints")
        return {name: data for name, data in contents(out).items() if not name.startswith(others)}

    def test_a_job_killed_in_its_final_save_resumes(self):
        flags = (*self.training, self.LORA, self.put("template.jinja"), "--resume --out")
        self.succeed(*flags, self.scratch / "whole")
        for name in ("config.json", "adapter/adapter_model.safetensors", "model.safetensors"):
            with self.subTest(name):
                shutil.rmtree(self.out, ignore_errors=True)
                job = run(*flags, self.out, command=KILLED, env={"SW_TEST_LAST_FILE": str(self.out / name)})
                self.assertIn(job.returncode, (-9, 137), job.stderr)
                shutil.rmtree(self.out / "checkpoints", ignore_errors=True)
                self.succeed(*flags, self.out)
                self.assertEqual(self.saved_files(self.out), self.saved_files(self.scratch / "whole"))

    def train_while(self, meddle, *flags):
        """The job opens one pipe once it has prepared its folder, and then waits at the other."""
        reached, gate = self.scratch / "reached", self.scratch / "gate"
        os.mkfifo(reached)
        os.mkfifo(gate)
        job = start(*flags, self.out, "--metrics", reached, env={"SHARDWEAVE_GRAPH": str(gate)})
        with reached.open():
            meddle()
            gate.read_bytes()
            ended = finish(job)
        self.assertEqual(ended.returncode, 0, ended.stderr)

    def test_a_model_that_is_put_there_during_the_run_is_kept(self):
        names = ("config.json", "adapter/adapter_model.safetensors", "model.safetensors")
        self.train_while(
            lambda: [self.put(f"out/{name}") for name in names], *self.training, "--lora-rank 2 --out"
        )
        self.assertEqual(contents(self.out / "displaced-1"), dict.fromkeys(names, b"mine\n"))
        self.evaluate("--model", self.out, "--data", self.data)

    def test_the_models_folder_may_change_and_go_during_the_run(self):
        self.put(f"{self.model.name}/tokenizer_config.json", '{"chat_template": "old"}')
        flags = (*self.training, self.LORA, self.put("template.jinja"), "--out")
        self.succeed(*flags, self.scratch / "whole")

        def remove_model():
            (self.model / "tokenizer.json").write_text("spoilt")
            shutil.rmtree(self.model)

        self.train_while(remove_model, *flags)
        self.assertEqual(self.saved_files(self.out), self.saved_files(self.scratch / "whole"))


class IgnoredInput(OutputTest):
    def test_plan_needs_the_data_that_would_change_it(self):
        plan = ("plan --json --gflops 50 --model", self.model, "--cache", self.scratch / "cache", "--data")
        self.refused(FAILED, "missing.jsonl", *plan, self.scratch / "missing.jsonl")
        self.assertEqual(self.succeed(*plan, "missing.bin missing.txt").stderr, "")

    def test_fields_need_records(self):
        text = self.put("corpus/a.txt", "ab")
        data = ("data --fields text=body --model", self.model, "--cache", self.scratch / "cache", "--data")
        self.refused(WRONG_USE, "--fields", *data, text.parent)
        self.succeed(*data, text, self.put("b.jsonl", '{"body": "cd"}'))


if __name__ == "__main__":
    main()
