"""`train --resume`: the same answer on any layout, and what it refuses."""

import json
import re
import shutil
import time

from support import (
    DATA,
    CommandTest,
    Reference,
    distance,
    main,
    parse_json,
    read_safetensors,
    read_tokens,
    read_weights,
    run,
    token_file,
)
from test_report import Page

GPT2, LLAMA = Reference("gpt2"), Reference("llama3")
# Seven steps pass the end of an epoch, and its short batch.
RUN = (
    "--steps 7 --batch 5 --seq-len 37 --dropout 0.1 --seed 5 --schedule cosine --warmup 2 --weight-decay 0.1"
)
SGD = "--precision fp32 --optimizer sgd:momentum=0.9 --lr 0.2"
BITS = ("step", "loss", "grad_norm", "lr", "tokens", "val_loss")


def metrics_of(out):
    return [parse_json(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def bits_of(out):
    steps = [[step.get(field) for field in BITS] for step in metrics_of(out)]
    return steps, {
        str(file.relative_to(out)): file.read_bytes() for file in out.glob("**/*model.safetensors")
    }


def listing(out):
    return {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}


class ResumeTest(CommandTest):
    def into(self, name):
        out = self.scratch / name
        return "--out", out, "--metrics", out / "metrics.jsonl"

    def whole_run(self, *flags, **options):
        shutil.rmtree(self.scratch / "whole", ignore_errors=True)
        self.succeed("train", *flags, "--save-every 3", *self.into("whole"), **options)
        return self.scratch / "whole"

    def cut_back(self, name="cut"):
        """A copy of the whole run as a kill would leave it: its metrics go on past its newest checkpoint."""
        out = self.scratch / name
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(self.scratch / "whole/checkpoints/step-3", out / "checkpoints/step-3")
        (out / "metrics.jsonl").write_text((self.scratch / "whole/metrics.jsonl").read_text()[:-300])
        return out

    def resume(self, *flags, name="cut", **options):
        return self.succeed("train --resume", *flags, *self.into(name), **options)


class SameBits(ResumeTest):
    def check(self, *flags, again=None, **options):
        whole, cut = self.whole_run(*flags, **options), self.cut_back()
        job = self.resume(*(again or flags), **options)
        self.assertIn("resuming after step 3", job.stderr)
        self.assertNotRegex(job.stderr, "warning|will differ")
        self.assertTrue(bits_of(cut) == bits_of(whole))

    def test_with_shuffling_dropout_and_validation(self):
        for precision in ("fp32", "bf16"):
            with self.subTest(precision):
                held_out = ("--val-data", GPT2.tokens, "--val-every 2")
                self.check(
                    *GPT2.inputs, RUN, "--optimizer adamw:lr=0.01 --precision", precision, *held_out, ranks=3
                )

    def test_what_was_chosen_is_kept(self):
        flags = (*GPT2.inputs, RUN, SGD)
        chosen = "--workers 2 --micro-batch 2 --mesh replicate=2 --shares 1,4"
        self.check(*flags, chosen, again=(*flags, "--workers 1"), ranks=2)

    def test_shares_are_measured_once_unless_that_is_newly_asked_for(self):
        flags = (*GPT2.inputs, RUN, SGD)
        for first, is_measured_again in (("--shares auto", False), ("", True)):
            self.whole_run(*flags, first, ranks=2)
            self.cut_back()
            job = self.resume(*flags, "--shares auto", ranks=2)
            self.assertEqual("the fastest rank has" in job.stderr, is_measured_again)

    def test_adapters_and_frozen_weights_come_back_with_the_model(self):
        self.check(*LLAMA.inputs, RUN, SGD, "--lora-rank 2", ranks=2)
        saved = parse_json(self.succeed("inspect --json --checkpoint", self.scratch / "cut").stdout)
        self.assertEqual(
            saved["parameters"], sum(map(len, read_weights(self.scratch / "cut/adapter").values()))
        )
        random = self.copy_model(GPT2.model, weights=False)
        self.check("--model", random, "--data", GPT2.tokens, RUN, SGD, "--freeze *.h.0.*")

    def test_the_report_and_the_totals_go_on(self):
        flags = (*GPT2.inputs, RUN, SGD, "--json")
        whole, cut = self.whole_run(*flags), self.cut_back()
        totals = parse_json(self.resume(*flags).stdout)
        self.assertEqual(totals["tokens"], sum(step["tokens"] for step in metrics_of(whole)))
        curves = [Page(out / "report.html").curve("Loss") for out in (whole, cut)]
        self.assertEqual((len(curves[0]), curves[0]), (7, curves[1]))


class Anywhere(ResumeTest):
    def check(self, reference, first, others):
        flags = (*reference.inputs, RUN, SGD)
        whole = self.whole_run(*flags, first[1], ranks=first[0])
        start, wanted = read_weights(reference.model), read_weights(whole)
        for ranks, layout in others:
            with self.subTest(f"{ranks} ranks {layout}"):
                cut = self.cut_back()
                self.assertIn("the layout has changed", self.resume(*flags, layout, ranks=ranks).stderr)
                self.assert_same_steps(metrics_of(cut), metrics_of(whole), loss=1e-4, grad_norm=1e-4)
                self.assertLess(
                    distance(read_weights(cut), wanted, start), 1e-4 * distance(start, wanted, start)
                )

    def test_from_three_ranks_to_others(self):
        self.check(GPT2, (3, ""), [(1, ""), (2, "--shares 4,1"), (4, ""), (3, "--mesh tensor=3")])

    def test_across_meshes(self):
        others = [(1, ""), (4, "--mesh replicate=2,shard=2"), (4, "--mesh replicate=2,tensor=2"), (3, "")]
        self.check(GPT2, (4, "--mesh shard=2,tensor=2"), others)

    def test_in_another_precision(self):
        flags = (*GPT2.inputs, RUN, SGD)
        whole, cut = self.whole_run(*flags), self.cut_back()
        self.resume(*flags, "--precision bf16")
        self.assert_same_steps(metrics_of(cut), metrics_of(whole), loss=1e-2)
        self.assertNotEqual(bits_of(cut)[0], bits_of(whole)[0])


class Accelerator(ResumeTest):
    FLAGS = (*GPT2.inputs, RUN, SGD)

    def setUp(self):
        super().setUp()
        probe = run("train", *self.FLAGS, "--device opencl", limit_s=300)
        if probe.returncode != 0 and "layout:" not in probe.stderr:
            self.skipTest(probe.stderr)

    def test_it_keeps_its_bits_and_hands_over_to_the_cpu(self):
        whole, cut = self.whole_run(*self.FLAGS, "--device opencl", ranks=2), self.cut_back()
        self.resume(*self.FLAGS, "--device opencl", ranks=2)
        self.assertTrue(bits_of(cut) == bits_of(whole))
        self.cut_back()
        self.resume(*self.FLAGS, "--device cpu", ranks=3)
        self.assert_same_steps(metrics_of(cut), metrics_of(whole), loss=1e-4, grad_norm=1e-4)

    def test_saving_and_loading_leave_no_copy_on_the_host(self):
        """The state is 73 MiB."""
        model = self.copy_model(GPT2.model, weights=False, vocab_size=100_000, n_embd=64, n_head=2)
        flags = ("--model", model, "--data", GPT2.tokens, "--batch 1 --seq-len 2 --device opencl --steps 3")
        self.train(*flags, limit_s=300)  # which compiles the kernels
        wanted = self.train(*flags)[-1]["peak_rss_mib"]
        for length in ("--steps 3", "--steps 4"):
            self.resume(*flags, length, "--save-every 1")
            self.assertLess(metrics_of(self.scratch / "cut")[-1]["peak_rss_mib"], wanted + 15)


class Lengths(ResumeTest):
    FLAGS = (*GPT2.inputs, RUN, SGD, "--schedule constant")

    def test_a_finished_run_stays_and_a_longer_one_goes_on(self):
        whole, out = self.whole_run(*self.FLAGS), self.scratch / "cut"
        self.assertNotIn("resuming", self.resume(*self.FLAGS, "--steps 4 --save-every 3").stderr)
        before = listing(out)
        self.assertIn("stays as it is", self.resume(*self.FLAGS, "--steps 4 --save-every 3").stderr)
        self.assertIn("has reached step 4", run("train --resume", *self.FLAGS, "--steps 3 --out", out).stderr)
        self.assertEqual(listing(out), before)
        self.assertIn("resuming after step 4", self.resume(*self.FLAGS).stderr)
        self.assertTrue(bits_of(out) == bits_of(whole))

    def test_a_kill_before_the_model_was_saved_costs_no_step(self):
        whole, out = self.whole_run(*self.FLAGS), self.scratch / "cut"
        shutil.copytree(whole, out)
        (out / "FINISHED").unlink()
        shutil.copyfile(GPT2.model / "model.safetensors", out / "model.safetensors")
        self.assertIn("resuming after step 7", self.resume(*self.FLAGS).stderr)
        self.assertTrue(bits_of(out) == bits_of(whole))

    def test_a_run_without_checkpoints_cannot_grow(self):
        self.resume(*self.FLAGS)
        self.assertIn("stays as it is", self.resume(*self.FLAGS).stderr)
        job = run("train --resume", *self.FLAGS, "--steps 9", *self.into("cut"))
        self.assertEqual((job.returncode, len(metrics_of(self.scratch / "cut"))), (1, 7))
        self.assertIn("kept no checkpoint", job.stderr)

    def test_the_newest_are_kept_and_minutes_count_too(self):
        out = self.whole_run(*self.FLAGS, "--steps 14 --keep-checkpoints 2")
        self.assertEqual(
            sorted(path.name for path in (out / "checkpoints").iterdir()), ["step-12", "step-14"]
        )
        slow = {"SHARDWEAVE_DELAY": "norm=40ms"}
        self.resume(*self.FLAGS, "--steps 12 --save-minutes 0.003 --keep-checkpoints 99", env=slow, ranks=2)
        self.assertTrue(2 <= len(list((self.scratch / "cut/checkpoints").iterdir())) <= 6)


class LeftOut(ResumeTest):
    def test_a_flag_has_the_checkpoints_value(self):
        for flags in (
            f"{RUN} {SGD} --no-shuffle --clip-norm 0.3 --freeze *.wpe.* --freeze *.ln_1.*",
            "--epochs 2 --batch 6 --optimizer muon:momentum=0.8 --lr 0.02 --precision bf16",
            "--steps 7 --batch 2 --lora-rank 2 --lora-alpha 5 --lora-targets c_fc --optimizer rprop",
            "--steps 7 --batch 2 --lora-rank 2 --unfreeze *.ln_f.* --unfreeze *.wpe.* --freeze *.h.0.*",
            "--steps 7 --batch 2 --optimizer muon --freeze *.h.*",
        ):
            with self.subTest(flags):
                whole, cut = self.whole_run(*GPT2.inputs, flags, "--keep-checkpoints 9"), self.cut_back()
                self.assertIn("as in the checkpoint", self.resume(*GPT2.inputs).stderr)
                self.assertTrue(bits_of(cut) == bits_of(whole))

    def test_the_run_goes_on_saving_as_it_did(self):
        self.whole_run(*GPT2.inputs, RUN, "--keep-checkpoints 9 --save-dtype bf16")
        cut = self.cut_back()
        self.resume(*GPT2.inputs, "--steps 13")
        saved = {path.name for path in (cut / "checkpoints").iterdir()}
        self.assertEqual(saved, {f"step-{step}" for step in (3, 6, 9, 12, 13)})
        header, _ = read_safetensors(cut / "model.safetensors")
        self.assertEqual({entry["dtype"] for entry in header.values()}, {"BF16"})

    def test_ranks_that_then_differ_are_refused(self):
        self.whole_run(*GPT2.inputs, RUN)
        only_rank_1 = ["sh", "-c", '[ $OMPI_COMM_WORLD_RANK = 0 ] || set -- "$@" --warmup 0; exec "$@"', "sh"]
        flags = ("train --resume --accept-changes", *GPT2.inputs, "--out", self.cut_back())
        job = run(*flags, wrapper=only_rank_1, ranks=2)
        self.assertEqual(job.returncode, 2)
        self.assertIn("differs from rank 0 in --warmup", job.stderr)

    def test_the_template_the_fields_and_the_date_are_kept(self):
        model = self.copy_model(GPT2.model, weights=False, vocab_size=603, eos_token_id=602, n_positions=128)
        shutil.copy(DATA / "tokenizers/gpt2/tokenizer.json", model)
        text = (
            "{{ strftime_now('%H:%M:%S') }}{% for m in messages %}{{ m.role }}: {{ m.content }}"
            "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
        )
        template = self.write("own.jinja", text.encode())
        turns = [
            [{"role": "user", "content": str(n)}, {"role": "assistant", "content": "Yes"}] for n in range(7)
        ]
        data = self.write("chats", "".join(json.dumps({"turns": each}) + "\n" for each in turns).encode())
        inputs = ("--model", model, "--data", data, "--cache", self.scratch / "cache")
        flags = ("--batch 1 --format jsonl --fields messages=turns --chat-template", template)
        whole, cut = self.whole_run(*inputs, *flags), self.cut_back()
        template.unlink()
        shutil.rmtree(self.scratch / "cache")
        time.sleep(1)
        self.resume(*inputs)
        self.assertTrue(bits_of(cut) == bits_of(whole))
        self.succeed("export --checkpoint", cut, "--out", self.scratch / "exported")
        for out in (cut, self.scratch / "exported"):
            self.assertEqual((out / "chat_template.jinja").read_text(), text)
        job = run("train --resume --epochs 2 --seq-len 128", *inputs, "--out", cut)
        self.assertIn("--seq-len has changed: the checkpoint has the default, and this run 128", job.stderr)


class AcceptedChanges(ResumeTest):
    # The weights stay as they are, so a step's loss tells which batch it had. An epoch has 17 sequences.
    STILL = "--seq-len 37 --dropout 0 --precision fp32 --optimizer sgd --lr 0"

    def test_each_is_named_and_takes_effect(self):
        whole = self.whole_run(*GPT2.inputs, RUN, "--precision fp32 --optimizer sgd --lr 0.2")
        cut = self.cut_back()
        changes = "--lr 0.5 --schedule constant --warmup 0 --clip-norm 0.01"
        self.assertIn("--accept-changes", run("train --resume", *GPT2.inputs, changes, "--out", cut).stderr)
        job = self.resume(*GPT2.inputs, changes, "--accept-changes --save-every 1 --steps 4", ranks=2)
        named = re.findall(r"accepted: (\S+) has changed", job.stderr)
        self.assertEqual(named, ["--lr", "clip_norm", "--schedule", "--warmup"])
        self.assertEqual(metrics_of(cut)[-1]["lr"], 0.5)
        self.assert_close(metrics_of(cut)[-1]["loss"], metrics_of(whole)[3]["loss"], 1e-5)

        before = self.scratch / "before"
        self.succeed("export --checkpoint", whole / "checkpoints/step-3", "--out", before)
        decayed = {
            name: values if "ln_" in name or "bias" in name else [x * (1 - 0.5 * 0.1) for x in values]
            for name, values in read_weights(before).items()
        }
        self.assert_close(distance(read_weights(cut), decayed, decayed), 0.5 * 0.01, 1e-3)
        self.assertNotIn("accepted", self.resume(*GPT2.inputs, "--steps 5").stderr)
        self.assertEqual(metrics_of(cut)[-1]["lr"], 0.5)

    def test_another_batch_goes_on_from_the_same_place(self):
        self.whole_run(*GPT2.inputs, self.STILL, "--batch 4 --epochs 2 --keep-checkpoints 9")
        for batch, n_passed in ((2, 6), (5, 2)):
            with self.subTest(batch):
                wanted = self.train(*GPT2.inputs, self.STILL, "--epochs 2 --batch", batch)[n_passed:]
                cut = self.cut_back()
                self.resume(*GPT2.inputs, "--accept-changes --steps 5 --save-every 1 --batch", batch)
                self.resume(*GPT2.inputs, "--epochs 2")
                self.assert_same_steps(metrics_of(cut)[3:], wanted, loss=1e-6)

    def test_other_data_starts_its_epoch_again(self):
        self.whole_run(*GPT2.inputs, self.STILL, "--batch 4")
        other = (
            "--model",
            GPT2.model,
            "--data",
            self.write("other.bin", token_file(read_tokens(GPT2.tokens)[300:])),
        )
        cut = self.cut_back()
        self.assertIn("accepted: the data has changed", self.resume(*other, "--accept-changes").stderr)
        self.assert_same_steps(metrics_of(cut)[3:], self.train(*other, self.STILL, "--batch 4"), loss=1e-6)


class Refusals(ResumeTest):
    FLAGS = (*GPT2.inputs, RUN, SGD)

    def refused(self, words, *flags, status=1, **options):
        before = listing(self.scratch / "cut")
        job = run("train", *flags, *self.into("cut"), **options)
        self.assertEqual(job.returncode, status, job.stderr)
        self.assertIn(words, job.stderr)
        self.assertEqual(listing(self.scratch / "cut"), before)

    def test_a_change_is_named(self):
        self.whole_run(*self.FLAGS)
        self.cut_back()
        tokens = read_tokens(GPT2.tokens)
        tokens[200] ^= 1
        config = self.copy_model(GPT2.model, layer_norm_epsilon=0.01)
        cases = {
            'the checkpoint has "layer_norm_epsilon": 1e-5, and this run "layer_norm_epsilon": 0.01': (
                "--model",
                config,
            ),
            "the model's weights has changed": ("--model", self.scratch / "whole"),
            "--batch has changed: the checkpoint has 5, and this run 4": ("--batch 4",),
            "--seq-len has changed": ("--seq-len 20",),
            "--no-shuffle has changed": ("--no-shuffle",),
            "seed has changed": ("--seed 6",),
            "--dropout has changed": ("--dropout 0",),
            "--lr has changed": ("--lr 0.1",),
            "--schedule has changed": ("--schedule linear",),
            "--warmup has changed": ("--warmup 1",),
            "--lora-rank has changed": ("--lora-rank 2",),
            'the checkpoint has "sgd", and this run "adamw"': ("--optimizer adamw",),
            "the optimizer's momentum": ("--optimizer sgd:momentum=0.8",),
            "the optimizer's weight_decay": ("--weight-decay 0",),
            "clip_norm has changed": ("--clip-norm 2",),
            "and frozen in this run": ("--freeze *.wpe.*",),
        }
        for words, change in cases.items():
            with self.subTest(words):
                self.refused(words, "--resume", *self.FLAGS, *change)
        other = ("--model", GPT2.model, "--data", self.write("other.bin", token_file(tokens)))
        self.refused("the data has changed", "--resume", *other, RUN, SGD, ranks=2)
        self.refused("--resume goes on from it", *self.FLAGS)

        moved = self.copy_model(GPT2.model, transformers_version="9.9")
        wider = self.write("wide.bin", token_file(read_tokens(GPT2.tokens), wide=True))
        self.resume("--model", moved, "--data", wider, RUN, SGD)

    def test_some_changes_cannot_be_accepted(self):
        self.whole_run(*self.FLAGS)
        self.cut_back()
        for change in ("--seed 6", "--dropout 0", "--optimizer adamw", "--weight-decay 0", "--lora-rank 2"):
            with self.subTest(change):
                self.refused("must be as it was", "--resume --accept-changes", *self.FLAGS, change)
        self.refused("--accept-changes needs --resume", "--accept-changes", *self.FLAGS, status=2)

    def test_a_changed_answer_in_a_record_is_a_change_of_data(self):
        model = self.copy_model(GPT2.model, weights=False, vocab_size=60000)
        shutil.copy(DATA / "tokenizers/gpt2/tokenizer.json", model)
        files = [
            self.write(f"{answer}.jsonl", json.dumps({"prompt": "Is it", "completion": answer}).encode())
            for answer in "ab"
        ]
        flags = ("--model", model, "--cache", self.scratch / "cache", "--seq-len 16 --save-every 1")
        self.resume(*flags, "--data", files[0])
        self.refused("the data has changed", "--resume --epochs 2", *flags, "--data", files[1])

    def test_another_models_folder_is_not_taken_for_a_run(self):
        shutil.copytree(GPT2.model, self.scratch / "cut")
        self.refused("already holds 'model.safetensors'", "--resume", *self.FLAGS)

    def test_flags_that_need_a_folder(self):
        for flag in ("--resume", "--save-every 2", "--save-minutes 5"):
            job = run("train", *self.FLAGS, flag)
            self.assertEqual(job.returncode, 2)
            self.assertIn(f"{flag.split()[0]} needs --out", job.stderr)

    def test_ranks_that_do_not_share_the_folder(self):
        own_folder = ["sh", "-c", f'exec "$@" --out {self.scratch}/out-$OMPI_COMM_WORLD_RANK', "sh"]
        job = self.succeed("train", *self.FLAGS, "--save-every 3", wrapper=own_folder, ranks=2)
        self.assertNotIn("warning", job.stderr)
        self.succeed("inspect --checkpoint", self.scratch / "out-0/checkpoints/step-6")
        self.assertFalse((self.scratch / "out-1").exists())


if __name__ == "__main__":
    main()
