"""The manual's commands run, its code compiles and its links lead somewhere.

A page's commands run in order in one folder, where a tiny model and a short text stand in for every model and
file that it names.
"""

import json
import re
import shutil
import subprocess
import unittest

from installation import BUILD, ROOT, InstalledTest

PAGES = [*ROOT.glob("*.md"), ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# These build the project or take minutes, and CI does them itself or not at all. Others need a GPU or Slurm.
BUILDS = r"\./bootstrap|\./configure|(sudo )?make|deps/|bench/|(python )?tests/|\.ci/|tar "
NOT_RUN = re.compile(rf"^(\S+=\S+ )*({BUILDS}|module|sbatch)|cuda")
NEEDS = {
    "--hosts host0": [ROOT / "tests" / "hosts", "1", "none", "true"],
    "--device opencl": [BUILD / "shardweave", "topology", "--device", "opencl"],
}

CONFIG = {"model_type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 2, "n_positions": 1024}
CONFIG |= {"vocab_size": 257, "bos_token_id": 256, "eos_token_id": 256}
LLAMA = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2}
LLAMA |= {"intermediate_size": 16, "vocab_size": 257, "eos_token_id": 256}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
MESSAGES = [{"role": "user", "content": "Who jumps?"}, {"role": "assistant", "content": "The fox."}]
HUB_MODELS = ["openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"]
HUB_MODELS += ["HuggingFaceTB/SmolLM2-135M-Instruct"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = [re.split(r"(?<!\\)\n", block) for block in blocks(page, "sh") if "#SBATCH" not in block]
    return [line for block in lines for line in block if line and not NOT_RUN.search(line)]


def as_source(page):
    """Static definitions go to the file's scope, and the rest of each fragment into a function."""
    static = re.compile(r"^static [^=;]*?\)\n{.*?^}$|^static [^;]*;$", re.MULTILINE | re.DOTALL)
    lines = [f'#include "{ROOT}/tests/installed/context.h"']
    for number, block in enumerate(b for b in blocks(page, "c") if "int main(" not in b):
        body = re.sub(r"^ *\.\.\.$", "", static.sub("", block), flags=re.MULTILINE)
        lines += [*static.findall(block), f"void fragment_{number}(void)", "{", body, "}"]
    return "\n".join(lines)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Manual(InstalledTest):
    def furnish(self, script):
        """Gives the folder what the commands expect."""
        config = self.folder / "big"
        config.mkdir()
        (config / "config.json").write_text(json.dumps(CONFIG))
        shutil.copyfile(ROOT / "demo" / "tokenizer.json", config / "tokenizer.json")
        for name in ("notes", "book", "train", "held-out"):
            (self.folder / f"{name}.txt").write_text("The quick brown fox jumps over the lazy dog.\n" * 50)
        (config / "chat_template.jinja").write_text(TEMPLATE)
        for name in ("chats.jsonl", "export.txt"):
            (self.folder / name).write_text(json.dumps({"messages": MESSAGES}) + "\n")
        shutil.copytree(config, self.folder / "llama")
        (self.folder / "llama" / "config.json").write_text(json.dumps(LLAMA))
        (self.folder / "build").symlink_to(BUILD)
        (self.folder / "examples").symlink_to(ROOT / "examples")
        (self.folder / "bin").mkdir()
        mpirun = f"{shutil.which('mpirun')} --allow-run-as-root --oversubscribe --mca pml ob1"
        (self.folder / "bin" / "mpirun").write_text(f'#!/bin/sh\nexec {mpirun} "$@"\n')
        (self.folder / "bin" / "mpirun").chmod(0o755)
        self.shell(
            "gzip --keep chats.jsonl; cp examples/mlp.c .; "
            "shardweave tokenize --model big --out tokens.bin book.txt; cp tokens.bin held-out.bin; "
            "shardweave train --model big --data tokens.bin --out gpt2; "
            "shardweave train --model llama --data tokens.bin --out smollm2"
        )
        first_use = re.search(r"--(\w+) tuned\b", script)
        copies = ["DIR", *(["tuned"] if first_use and first_use[1] != "out" else [])]
        for name in HUB_MODELS:
            cached = self.folder / "hf" / "hub" / f"models--{name.replace('/', '--')}"
            (cached / "refs").mkdir(parents=True)
            (cached / "refs" / "main").write_text("0" * 40)
            copies.append(cached / "snapshots" / ("0" * 40))
        for copy in copies:
            shutil.copytree(self.folder / "gpt2", self.folder / copy)

    def check_commands(self, page):
        script = "\n".join(commands(page))
        for word, probe in NEEDS.items():
            if word in script and subprocess.run(probe, capture_output=True, check=False).returncode != 0:
                self.skipTest(f"{word} does not work here")
        self.furnish(script)
        script = re.sub(r"(?m)^(?=shardweave launch --hosts)", f"'{ROOT}/tests/hosts' 2 none ", script)
        self.write_programs(page)
        homes = {"HF_HOME": f"{self.folder}/hf", "XDG_CACHE_HOME": f"{self.folder}/cache"}
        self.shell(
            f"PATH=$PWD/bin:$PATH\nset -x\n{script}",
            FLAGS="--model gpt2 --data tokens.bin",
            HF_HUB_OFFLINE="1",
            **homes,
        )

    def write_programs(self, page):
        """A whole program names its file in its first comment, or is one of the examples."""
        programs = [block for block in blocks(page, "c") if "int main(" in block]
        for number, program in enumerate(programs):
            named = re.match(r"/\* (\w+\.c):", program)
            (self.folder / (named[1] if named else f"program-{number}.c")).write_text(program)
        for project in blocks(page, "cmake"):
            (self.folder / "CMakeLists.txt").write_text(project)

    def check_code(self, page):
        self.write_programs(page)
        (self.folder / "fragments.c").write_text(as_source(page))
        theirs = self.shell(f"make -s -C '{BUILD}' --eval 'flags: ; @echo $(DEPS_CFLAGS)' flags").strip()
        self.shell(
            f"cc -fsyntax-only -Wall -Werror -Wno-unused $(pkg-config --cflags shardweave) {theirs} *.c"
        )

    def test_links(self):
        for page in PAGES:
            prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name} links to {path}")
                self.assertTrue(
                    not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
                )

    def test_every_function_and_variable_that_it_names_exists(self):
        headers = "".join(header.read_text() for header in self.prefix.glob("include/**/*.h"))
        known = set(re.findall(r"\w+", headers + self.shell("shardweave env")))
        for page in PAGES:
            if page.name != "architecture.md":  # it speaks of the inside, as do the sections on adding
                text = re.sub(
                    r"^## Adding.*?(?=^## |\Z)", "", page.read_text(), flags=re.MULTILINE | re.DOTALL
                )
                named = set(re.findall(r"\b(?:sw|SW(?!_TEST|_FUZZ)|SHARDWEAVE)_\w+", text))
                self.assertEqual({name for name in named - known if not name.endswith("_")}, set(), page.name)


def add_tests(page):
    name = re.sub(r"\W", "_", str(page.relative_to(ROOT).with_suffix("")))
    if commands(page):
        setattr(Manual, f"test_commands_of_{name}", lambda self: self.check_commands(page))
    if blocks(page, "c"):
        setattr(Manual, f"test_code_of_{name}", lambda self: self.check_code(page))


for each in PAGES:
    add_tests(each)

if __name__ == "__main__":
    unittest.main(verbosity=2)
