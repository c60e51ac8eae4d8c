"""Checkpoints as files: their format, damage to them, `inspect` and `export`."""

import array
import json
import math
import shutil
import zlib

from support import DATA, Reference, main, parse_json, read_safetensors, read_weights, run
from test_resume import GPT2, LLAMA, RUN, SGD, ResumeTest, bits_of, listing, metrics_of

VERSION_1 = DATA / "checkpoint-v1"


def read_checkpoint(folder):
    """Every content of every parameter, by the manual's account of the format and nothing else."""
    text = (folder / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert int(manifest["crc32"], 16) == zlib.crc32(text[: text.rindex(b'"crc32"')])
    contents = {
        (name, content): [None] * math.prod(shape)
        for name, parameter in manifest["parameters"].items()
        for content, shape in parameter["contents"].items()
    }
    for part in manifest["parts"]:
        data, block = (folder / part["name"]).read_bytes(), manifest["block_bytes"]
        assert part["crc32"] == [
            f"{zlib.crc32(data[at : at + block]):08x}" for at in range(0, len(data), block)
        ]
        header, data = read_safetensors(folder / part["name"])
        for name, entry in header.items():
            words = name.split("/")
            begin, end, period = map(int, words.pop().split(":")) if ":" in words[-1] else (0, 1, 1)
            whole = contents["/".join(words[:-2]), words[-2]]
            for i, value in enumerate(array.array("f", data[slice(*entry["data_offsets"])]), int(words[-1])):
                place = i // (end - begin) * period + begin + i % (end - begin)
                assert whole[place] is None
                whole[place] = value
    assert not any(None in values for values in contents.values())
    return contents


def split_parts(folder):
    """Rewrites a checkpoint with a part for each tensor, and returns how many that makes."""
    manifest = json.loads((folder / "manifest.json").read_text())
    parts, manifest["parts"] = manifest["parts"], []
    for part in parts:
        header, data = read_safetensors(folder / part["name"])
        for tensor, entry in header.items():
            values = data[slice(*entry["data_offsets"])]
            text = json.dumps({tensor: {**entry, "data_offsets": [0, len(values)]}}).encode()
            content, name = len(text).to_bytes(8, "little") + text + values, f"{len(manifest['parts'])}.part"
            (folder / name).write_bytes(content)
            manifest["parts"].append(
                {"name": name, "bytes": len(content), "crc32": [f"{zlib.crc32(content):08x}"]}
            )
    del manifest["crc32"]
    text = json.dumps(manifest)[:-1] + ", "
    (folder / "manifest.json").write_text(f'{text}"crc32": "{zlib.crc32(text.encode()):08x}"\n}}\n')
    return len(manifest["parts"])


class Format(ResumeTest):
    def assert_holds(self, checkpoint, model):
        contents = read_checkpoint(checkpoint)
        weights = {
            name.removeprefix("transformer."): values
            for (name, kind), values in contents.items()
            if kind == "weight"
        }
        self.assertTrue(weights == {name: list(values) for name, values in read_weights(model).items()})

    def test_the_manual_is_enough_to_read_one(self):
        out = self.whole_run(*GPT2.inputs, RUN, "--mesh shard=2,tensor=2", ranks=4)
        self.assert_holds(out / "checkpoints/step-7", out)

    def test_more_parts_than_a_process_may_open(self):
        whole, cut = self.whole_run(*GPT2.inputs, RUN), self.cut_back()
        self.assertGreater(split_parts(cut / "checkpoints/step-3"), 64)
        self.resume(*GPT2.inputs, wrapper=["sh", "-c", 'ulimit -n 32 && exec "$@"', "sh"])
        self.assertTrue(bits_of(cut) == bits_of(whole))

    def test_version_1_is_read_for_good(self):
        """These files never change. If this fails, runs that users have saved are lost."""
        expected = json.loads((VERSION_1 / "expected.json").read_text())
        out, model = self.scratch / "cut", VERSION_1 / "model"
        shutil.copytree(VERSION_1 / "run", out)
        self.succeed("export --checkpoint", out, "--model", model, "--out", self.scratch / "exported")
        self.assert_holds(out / "checkpoints/step-3", self.scratch / "exported")
        self.resume("--model", model, "--data", GPT2.tokens, expected["flags"], ranks=2)
        self.assert_same_steps(metrics_of(out), expected["later_steps"], loss=1e-5, grad_norm=1e-4)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)


class Damage(ResumeTest):
    FLAGS = (*GPT2.inputs, RUN, SGD)

    def unfinished(self):
        out = self.scratch / "cut"
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(self.scratch / "whole", out, ignore=shutil.ignore_patterns("step-7", "model.*"))
        return out

    def test_resuming_falls_back_and_warns(self):
        whole = self.whole_run(*self.FLAGS, ranks=3)
        harms = [
            ("part-00002.safetensors", flip, "do not match their checksum"),
            ("part-00001.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-1]), "is cut short"),
            ("part-00000.safetensors", lambda path: path.unlink(), "No such file"),
            ("manifest.json", flip, "is damaged"),
        ]
        for name, harm, words in harms:
            with self.subTest(name):
                out = self.unfinished()
                harm(out / "checkpoints/step-6" / name)
                job = self.resume(*self.FLAGS, "--save-every 3", ranks=3)
                self.assertRegex(job.stderr, rf"warning: step 3 is the newest whole .*step-6/{name}.*{words}")
                self.assertTrue(bits_of(out) == bits_of(whole))
                self.succeed("inspect --checkpoint", out / "checkpoints/step-6")

    def test_refusals_remove_nothing(self):
        self.whole_run(*self.FLAGS)
        out = self.unfinished()
        manifest = out / "checkpoints/step-6/manifest.json"
        for step in (3, 6):
            flip(out / f"checkpoints/step-{step}/part-00000.safetensors")
        for words in ("is whole, and nothing was removed", "is in version 2 of the checkpoint format"):
            before = listing(out)
            for job in (
                run("train --resume", *self.FLAGS, *self.into("cut"), ranks=2),
                run("inspect --checkpoint", out),
            ):
                self.assertEqual(job.returncode, 1)
                self.assertIn(words, job.stderr)
            self.assertEqual(listing(out), before)
            manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))


class Tools(ResumeTest):
    def test_inspect(self):
        out = self.whole_run(*GPT2.inputs, RUN, SGD, ranks=2)
        for path, step in ((out, 7), (out / "checkpoints", 7), (out / "checkpoints/step-3", 3)):
            found = parse_json(self.succeed("inspect --json --checkpoint", path).stdout)
            self.assertEqual((found["step"], found["loss"]), (step, metrics_of(out)[step - 1]["loss"]))
        self.assertEqual((found["ranks"], found["optimizer"], found["facts"]["--batch"]), (2, "sgd", "5"))
        self.assertEqual(found["parameters"], sum(map(len, read_weights(out).values())))
        self.assertRegex(self.succeed("inspect --checkpoint", out).stdout, r"step +7, with a loss of")
        for path, words in ((GPT2.model, "holds no checkpoint"), (self.scratch / "absent", "No such file")):
            self.assertIn(words, run("inspect --checkpoint", path).stderr)

    def test_export_gives_the_files_that_training_does(self):
        cases = [
            (GPT2, "--mesh tensor=3", "--save-dtype bf16"),
            (GPT2, "--freeze *.h.0.*", ""),
            (LLAMA, "--lora-rank 2 --lora-alpha 3 --lora-targets q_proj,up_proj", ""),
        ]
        for number, (reference, flags, dtype) in enumerate(cases):
            with self.subTest(flags):
                out = self.whole_run(*reference.inputs, RUN, SGD, flags, dtype, ranks=3)
                exported = self.scratch / str(number)
                self.succeed("export --checkpoint", out, "--out", exported, dtype, ranks=1 + number % 2)
                files = [file.relative_to(exported) for file in listing(exported)]
                self.assertEqual(len(files), 4 if "lora" in flags else 2)
                for file in files:
                    self.assertEqual((exported / file).read_bytes(), (out / file).read_bytes(), file)

    def test_export_needs_the_model_that_was_trained(self):
        model = self.copy_model(GPT2.model)
        out = self.whole_run("--model", model, "--data", GPT2.tokens, RUN, SGD, "--freeze *.h.0.*")
        shutil.rmtree(model)
        export = ("export --checkpoint", out, "--out", self.scratch / "exported")
        self.assertIn("--model says where it is now", run(*export).stderr)
        self.assertIn("config.json differs", run(*export, "--model", Reference("gpt2-untied").model).stderr)
        self.assertIn("weights differs", run(*export, "--model", out).stderr)
        self.succeed(*export, "--model", GPT2.model)
        self.assertIn("already holds", run(*export, "--model", GPT2.model).stderr)


if __name__ == "__main__":
    main()
