"""generate gives transformers' greedy tokens, and samples and stops as it says."""

import json
import re

from support import DATA, CommandTest, Reference, main, run

MODELS = sorted(path.parent.name for path in DATA.glob("*/expected.json") if "greedy" in path.read_text())


def spell(ids):
    return "".join(f"<{each}>" for each in ids)


def tokenizer(vocabulary):
    """Each id is a token that spells it, so that the output shows the ids."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "added_tokens": [{"id": i, "content": spell([i]), **flags} for i in range(vocabulary)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {spell([i]): i for i in range(vocabulary)}, "merges": []},
    }


class Generate(CommandTest):
    def use(self, name, **changes):
        """A copy of a reference model with a tokenizer and, by default, no end token."""
        reference = Reference(name)
        self.model = self.copy_model(reference.model, **{"eos_token_id": None, **changes})
        self.config = json.loads((self.model / "config.json").read_text())
        (self.model / "tokenizer.json").write_text(json.dumps(tokenizer(self.config["vocab_size"])))
        self.prompt, self.greedy = (
            [int(word) for word in reference.expected["greedy"][key].split()] for key in ("prompt", "ids")
        )

    def generate(self, *words, prompt=None, **options):
        """The new ids."""
        prompt = spell(self.prompt if prompt is None else prompt)
        flags = ["--model", self.model, "--precision fp32", *(["--prompt", prompt] if prompt else [])]
        self.job = self.succeed("generate", *flags, *words, **options)
        self.assertRegex(self.job.stdout, rf"\A{prompt}(<\d+>)*\n\Z")
        return [int(word) for word in re.findall(r"\d+", self.job.stdout.removeprefix(prompt))]

    def refuse(self, status, words, *flags):
        job = run("generate --model", self.model, *flags)
        self.assertEqual((job.returncode, job.stdout), (status, ""), job.stderr)
        self.assertIn(words, job.stderr)

    def test_greedy_tokens_are_those_of_transformers(self):
        for name in MODELS:
            with self.subTest(name):
                self.use(name)
                self.assertEqual(self.generate("--temperature 0 --max-tokens 32"), self.greedy)
                self.assertNotIn("note", self.job.stderr)

    def test_three_ranks_print_the_same_text_once(self):
        self.use("qwen2")
        for_training = {"SHARDWEAVE_MESH": "tensor=3", "SHARDWEAVE_TILES": "4"}
        for env in (for_training, {"SHARDWEAVE_RESHARD": "always"}):
            self.assertEqual(self.generate("--temperature 0 --max-tokens 32", ranks=3, env=env), self.greedy)
            self.assertEqual(self.job.stderr.count("tokens/s"), 1)

    def test_it_stops_before_any_end_token(self):
        self.use("llama2")
        end = list(dict.fromkeys(self.greedy))[2]
        (self.model / "generation_config.json").write_text(json.dumps({"eos_token_id": [1000, end]}))
        self.assertEqual(self.generate("--temperature 0"), self.greedy[: self.greedy.index(end)])
        self.use("llama2", eos_token_id=self.greedy[0])
        self.assertEqual(self.generate("--temperature 0"), [])

    def test_it_stops_after_the_last_position_and_says_so(self):
        self.use("gpt2")
        ids = self.generate("--temperature 0 --max-tokens", 2**63 - 1)
        self.assertEqual((ids[:32], len(ids)), (self.greedy, 33))
        self.assertIn("only 41 positions", self.job.stderr)
        self.assertEqual(self.generate("--temperature 0", prompt=self.prompt + self.greedy), ids[32:])
        self.assertEqual(self.generate("--max-tokens 0"), [])

    def test_without_a_prompt_it_starts_from_the_start_token(self):
        self.use("llama2", bos_token_id=5)
        flags = "--temperature 0 --max-tokens 8"
        self.assertEqual(self.generate(flags, prompt=[]), self.generate(flags, prompt=[5]))

    def test_a_text_starts_as_in_training(self):
        self.use("llama2", bos_token_id=5, eos_token_id=7)
        flags = "--temperature 0 --max-tokens 8"
        self.assertEqual(self.generate(flags, prompt=[]), self.generate(flags, prompt=[7]))
        self.assertNotEqual(self.generate(flags, prompt=[]), self.generate(flags, prompt=[5]))
        start, text = {"SpecialToken": {"id": "<5>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
        frame = {
            "type": "TemplateProcessing",
            "single": [start, text],
            "special_tokens": {"<5>": {"ids": [5]}},
        }
        framed = {**tokenizer(self.config["vocab_size"]), "post_processor": frame}
        (self.model / "tokenizer.json").write_text(json.dumps(framed))
        for prompt in ([9], [5, 9]):
            self.generate(flags, prompt=prompt)
            self.assertIn("read 2 tokens", self.job.stderr)

    def test_samples_depend_on_the_seed_and_not_on_the_ranks(self):
        self.use("mistral")
        flags = "--temperature 1 --top-k 20 --top-p 0.9 --max-tokens 32"
        first = self.generate(flags, "--seed 1")
        self.assertEqual(self.generate(flags, "--seed 1", ranks=2), first)
        self.assertNotEqual(self.generate(flags, "--seed 2"), first)

    def test_each_filter_at_its_narrowest_is_greedy(self):
        self.use("mistral")
        for flags in ("--top-k 1", "--top-p 1e-9", "--temperature 1e-300"):
            self.assertEqual(self.generate("--temperature 1 --max-tokens 32", flags), self.greedy, flags)

    def test_wrong_requests_are_refused_before_any_output(self):
        self.use("gpt2", bos_token_id=None)
        self.refuse(2, "--prompt has 42 tokens", "--prompt", spell([1] * 42))
        self.refuse(2, "--top-p is 1.5", "--prompt <1> --top-p 1.5")
        self.refuse(2, "--top-p is 0", "--prompt <1> --top-p 0")
        self.refuse(2, "needs a --prompt")
        (self.model / "tokenizer.json").write_text(json.dumps(tokenizer(300)))
        self.refuse(1, "gives the id 299", "--prompt <299>")
        (self.model / "tokenizer.json").unlink()
        self.refuse(1, "tokenizer.json", "--prompt <1>")


if __name__ == "__main__":
    main()
