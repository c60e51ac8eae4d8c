"""Bad input ends every rank, before any training, with one message that names the cause."""

import re
from pathlib import Path

from support import CommandTest, Reference, main, read_tokens, run, token_file

GPT2 = Reference("gpt2")
TOKENS = read_tokens(GPT2.tokens)
FAILED, WRONG_USE = 1, 2


class Refusal(CommandTest):
    def refused(self, status, causes, *flags, model=GPT2.model, data=GPT2.tokens, env=None):
        """Trains on two ranks. `causes` are the words, numbers and paths that the message must have."""
        metrics = self.scratch / "metrics.jsonl"
        defaults = {"--steps": 8, "--batch": 5, "--seq-len": GPT2.seq_len, "--metrics": metrics}
        given = [word for flag in flags for word in str(flag).split()]
        rest = [word for flag, value in defaults.items() if flag not in given for word in (flag, value)]
        job = run("train --model", model, "--data", data, *rest, *flags, ranks=2, env=env, limit_s=30)
        self.assertEqual(job.returncode, status, job.stderr)
        self.assertEqual(len(job.stderr.splitlines()), 1, job.stderr)
        for cause in causes:
            self.assertRegex(job.stderr, rf"(?<!\w){re.escape(str(cause))}(?!\w)")
        self.assertFalse(metrics.exists() and metrics.read_text(), "it trained first")

    def spoilt(self, name, change):
        """A copy of the model, and its file `name`, whose bytes went through `change`."""
        model = self.copy_model(GPT2.model)
        file = model / name
        file.write_bytes(change(file.read_bytes()))
        return model, file


class Config(Refusal):
    def test_no_folder(self):
        self.refused(FAILED, [self.scratch / "absent"], model=self.scratch / "absent")

    def test_missing(self):
        model = self.copy_model(GPT2.model)
        (model / "config.json").unlink()
        self.refused(FAILED, [model, "config.json"], model=model)

    def test_cut(self):
        model, file = self.spoilt("config.json", lambda content: content[:100])
        self.refused(FAILED, [file], model=model)

    def test_unknown_family(self):
        self.refused(FAILED, ["mamba"], model=self.copy_model(GPT2.model, model_type="mamba"))

    def test_heads_do_not_divide_the_width(self):
        self.refused(FAILED, [21, 4], model=self.copy_model(GPT2.model, n_head=4))

    def test_size_is_not_a_positive_number(self):
        for value in (-2, "two"):
            self.refused(FAILED, ["n_layer"], model=self.copy_model(GPT2.model, n_layer=value))

    def test_field_that_changes_the_maths(self):
        model = self.copy_model(GPT2.model, activation_function="mish")
        self.refused(FAILED, ["activation_function", "mish"], model=model)


class Weights(Refusal):
    def test_link_to_nowhere(self):
        model = self.copy_model(GPT2.model, weights=False)
        (model / "model.safetensors").symlink_to("absent")
        self.refused(FAILED, [model / "model.safetensors"], model=model)

    def test_missing_part(self):
        model = self.copy_model(GPT2.model, weights=False)
        index = '{"metadata": {}, "weight_map": {"transformer.wte.weight": "part-1.safetensors"}}'
        (model / "model.safetensors.index.json").write_text(index)
        self.refused(FAILED, ["part-1.safetensors"], model=model)

    def test_cut(self):
        for end in (0, 100, -1):
            model, file = self.spoilt("model.safetensors", lambda content, end=end: content[:end])
            self.refused(FAILED, [file], model=model)

    def test_another_format(self):
        model, file = self.spoilt("model.safetensors", lambda _: b"version 1\noid sha256:0\nsize 548105171\n")
        self.refused(FAILED, [file], model=model)

    def test_other_shape_than_the_config(self):
        self.refused(FAILED, ["wte.weight", 257, 300], model=self.copy_model(GPT2.model, vocab_size=300))

    def test_fewer_layers_than_the_config(self):
        self.refused(FAILED, ["h.2"], model=self.copy_model(GPT2.model, n_layer=3))

    def test_more_layers_than_the_config(self):
        self.refused(FAILED, ["h.1"], model=self.copy_model(GPT2.model, n_layer=1))

    def test_no_head_for_an_untied_config(self):
        self.refused(FAILED, ["lm_head.weight"], model=self.copy_model(GPT2.model, tie_word_embeddings=False))


class Tokens(Refusal):
    def refused_file(self, content, *causes):
        data = self.write("bad.bin", content)
        self.refused(FAILED, [data, *causes], "--no-shuffle", data=data)

    def test_missing(self):
        self.refused(FAILED, [self.scratch / "absent.bin"], data=self.scratch / "absent.bin")

    def test_cut(self):
        for end in (0, 500, -1):
            self.refused_file(token_file(TOKENS)[:end])

    def test_longer_than_its_header_says(self):
        self.refused_file(token_file(TOKENS) + b"\1\0")

    def test_no_header(self):
        self.refused_file(token_file(TOKENS)[1024:])

    def test_no_target(self):
        self.refused(FAILED, ["tokens"], data=self.write("one.bin", token_file([3])))

    def test_past_the_vocabulary_as_the_last_target(self):
        self.refused_file(token_file([*TOKENS, 257]), 257)

    def test_past_the_vocabulary_on_the_second_rank(self):
        at = 4 * GPT2.seq_len + 3
        self.refused_file(token_file([*TOKENS[:at], 2**32 - 1, *TOKENS[at:]], wide=True), 2**32 - 1, 257)


class Flags(Refusal):
    def test_unknown(self):
        self.refused(WRONG_USE, ["--bacth"], "--bacth 3")

    def test_bad_values(self):
        for flag in ("--batch 0", "--lr fast", "--steps 3x", "--dropout 1.5", "--schedule steep"):
            self.refused(WRONG_USE, flag.split(), flag)

    def test_no_value(self):
        self.refused(WRONG_USE, ["--lr"], "--lr")

    def test_unknown_optimizer_or_setting(self):
        self.refused(WRONG_USE, ["lion"], "--optimizer lion")
        self.refused(WRONG_USE, ["momentun"], "--optimizer sgd:momentun=0.9")

    def test_a_flag_is_suggested_only_if_it_is_near(self):
        self.refused(WRONG_USE, ["the nearest is --warmup"], "--warmpu 1")
        self.assertNotIn("nearest", run("train --learning-rate 1").stderr)

    def test_a_run_that_has_only_checkpoints_as_the_model(self):
        (self.scratch / "checkpoints").mkdir()
        self.refused(FAILED, ["shardweave export"], model=self.scratch)

    def test_shares_for_other_ranks(self):
        self.refused(WRONG_USE, ["shares", 3, 2], "--shares 1,1,1")

    def test_sequence_longer_than_the_positions(self):
        self.refused(WRONG_USE, [42, 41], "--seq-len 42")

    def test_variables(self):
        self.refused(
            WRONG_USE, ["SHARDWEAVE_PREFECTH", "SHARDWEAVE_PREFETCH"], env={"SHARDWEAVE_PREFECTH": "1"}
        )
        self.refused(WRONG_USE, ["SHARDWEAVE_RESHARD", "alwys"], env={"SHARDWEAVE_RESHARD": "alwys"})
        self.refused(WRONG_USE, ["STARPU_SCHED", "eagre"], env={"STARPU_SCHED": "eagre"})


class Outputs(Refusal):
    def test_out_below_a_file(self):
        out = self.write("file", b"") / "out"
        self.refused(FAILED, [out.parent], "--out", out)

    def test_out_that_even_root_cannot_write_in(self):
        self.refused(FAILED, ["/proc"], "--out", Path("/proc"))

    def test_out_that_holds_weights(self):
        out = self.copy_model(GPT2.model)
        self.refused(FAILED, [out], "--out", out)
        self.assertEqual(*((folder / "model.safetensors").read_bytes() for folder in (out, GPT2.model)))

    def test_metrics_below_a_file(self):
        metrics = self.write("file", b"") / "metrics.jsonl"
        self.refused(FAILED, [metrics], "--metrics", metrics)


if __name__ == "__main__":
    main()
