"""Answers are found whatever the chat template's layout, and `generate --chat` talks to a tuned model."""

import json
import os
import pty
import re
import time

from support import DATA, main, run
from test_records import RecordTest, answer, said, turn

PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content + '<|im_end|>' }}{% endfor %}" + PROMPT
)
PLAIN_TEXT = (
    "{% for m in messages %}{{ m.role | upper }}: {{ m.content | trim }}\n{{ '-- over\n"
    "' if m.role == 'assistant' }}"
    "{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt }}"
)
# The system prompt goes into the last question.
INSTRUCTIONS = (
    "{% for m in messages[1:] %}{% if m.role == 'user' %}"
    "[{{ messages[0].content if loop.revindex <= 2 }}{{ m.content }}]{% else %}"
    " {{ m.content }}<end>{% endif %}"
    "{% endfor %}"
)
# Only the answers after the last question keep their reasoning, which the generation prompt opens.
REASONING = (
    "{% set last = namespace() %}{% for m in messages %}{% if m.role == 'user' %}"
    "{% set last.question = loop.index %}"
    "{% endif %}{% endfor %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.index > last.question %}({{ m.thinking }}){% endif %}"
    "{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}!{% endfor %}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant\n(' if add_generation_prompt }}"
)
CALL = [{"type": "function", "function": {"name": "look", "arguments": {}}}]


def chat(*texts):
    return [said(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]


def tagged(body):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
        + body.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")
        + "{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
        + PROMPT
    )


class Targets(RecordTest):
    def shows(self, template, messages, shown, **fields):
        self.template.write_text(template)
        self.check({"messages": messages, **fields}, shown)

    def test_a_layout_in_plain_text(self):
        self.shows(
            PLAIN_TEXT,
            chat("a\nASSISTANT: b", " c\n-- over\nUSER: d ", "", "e"),
            "USER: a\nASSISTANT: b\nASSISTANT:« c\n-- over\nUSER: d\n-- over»\nUSER: \n"
            "ASSISTANT:« e\n-- over»\n",
        )

    def test_a_system_prompt_that_moves_to_the_last_question(self):
        self.shows(
            INSTRUCTIONS,
            [said("system", "S"), *chat("a", "b<end>[a] b", "<end>", "]", "a", "b")],
            "[a]« b<end>[a] b<end>»[<end>]« ]<end>»[Sa]« b<end>»",
        )

    def test_reasoning_that_earlier_answers_lose(self):
        calling = said("assistant", "", tool_calls=CALL, reasoning="hm")
        first = [
            said("user", "a"),
            calling,
            said("tool", "t"),
            said("assistant", "b<|im_end|>c", reasoning="so"),
        ]
        self.shows(
            REASONING,
            [*first, said("user", "<|im_end|>"), said("assistant", "d", reasoning_content="thus")],
            turn("user", "a")
            + answer("look!")
            + turn("tool", "t")
            + answer("b<|im_end|>c")
            + turn("user", "<|im_end|>")
            + "<|im_start|>assistant\n(«thus)d<|im_end|>»",
        )

    def test_an_answer_that_opens_the_conversation_or_follows_another(self):
        template = "{{ 'Be brief.' if messages[0].role != 'system' }}" + CHATML
        messages = [said("assistant", "a"), said("assistant", "b"), said("user", "c")]
        self.shows(template, messages, "Be brief." + answer("a") + answer("b") + turn("user", "c"))

    def test_what_follows_the_marker_is_not_learnt(self):
        shown = turn("user", "a") + answer("b") + turn("user", "c") + answer("d")
        self.shows(CHATML + "{{ '<end>' if not add_generation_prompt }}", chat(*"abcd"), shown + "<end>")
        always = CHATML.replace("if add_generation_prompt", "if true")
        self.shows(always, chat(*"abcd"), shown + "<|im_start|>assistant\n")

    def test_markers_that_the_tokenizer_does_not_have(self):
        template = (
            "{% for m in messages %}<|{{ m.role }}|>{{ '<|last|>' if loop.last }}{{ m.content }}"
            "{% for call in m.tool_calls %}{{ call.function.name }}{% endfor %}"
            "{{ '<|wait|>' if m.tool_calls else '<|done|>' }}{% endfor %}"
            "{{ '<|assistant|><|think|>' if add_generation_prompt else '<|stop|>' }}"
        )
        self.shows(
            template,
            [
                said("user", "a"),
                said("assistant", "", tool_calls=CALL),
                said("tool", "t"),
                said("assistant", "b"),
            ],
            "<|user|>a<|done|><|assistant|>«look<|wait|>»"
            "<|tool|>t<|done|><|assistant|>«<|last|>b<|done|>»<|stop|>",
        )

    def test_a_last_answer_with_a_marker_of_its_own(self):
        template = CHATML.replace(
            "'<|im_end|>'", "('<|last|>' if loop.last and loop.index > 1 else '<|next|>')"
        )
        start = "<|im_start|>user\na<|next|><|im_start|>assistant\n"
        self.shows(template, chat(*"abad"), start + "«b<|next|>»" + start + "«d<|last|>»")

    def test_without_a_marker_the_token_that_opens_the_next_turn_is_learnt(self):
        template = CHATML.replace(" + '<|im_end|>'", "")
        question = "<|im_start|>user\na<|im_start|>assistant\n"
        self.shows(template, chat(*"abad"), question + "«b<|im_start|>»user\na<|im_start|>assistant\n«d»")

    def test_generation_tags_say_what_is_learnt_but_for_a_weight_of_0(self):
        messages = [said("user", "a"), said("assistant", "b", weight=0), *chat("c", "d")]
        start = turn("user", "a") + turn("assistant", "b") + turn("user", "c") + "<|im_start|>assistant\n"
        self.shows(tagged("«{{ m.content }}»<|im_end|>"), messages, start + "«d»<|im_end|>")
        self.shows(tagged("«{{ m.content }}»«<|im_end|>»"), messages, start + "«d<|im_end|>»")
        self.check({"prompt": chat(*"abc"), "completion": messages[3:]}, start + "«d<|im_end|>»")

    def test_long_conversations_take_no_quadratic_time(self):
        config = json.loads((self.model / "config.json").read_text())
        (self.model / "config.json").write_text(json.dumps({**config, "n_positions": 2**20}))
        calls = [said("assistant", "", tool_calls=CALL), said("tool", "t")] * 3000
        numbered = CHATML.replace("{{ m.role }}", "{{ m.role if m.role != 'user' else loop.index }}")
        for template, messages, answers in [
            (REASONING, chat(*"ab" * 5000, "c"), ["b"] * 5000),
            (
                REASONING,
                [said("user", "a"), *calls, said("assistant", "b"), said("user", "c")],
                ["look!"] * 3000 + ["b"],
            ),
            (numbered, chat(*"ab" * 100), ["b"] * 100),
        ]:
            self.template.write_text(template)
            (shown,) = self.show(self.records({"messages": messages}), limit_s=30)
            self.assertEqual(re.findall(r"assistant\n«(.*?)<\|im_end\|>»", shown), answers)
            self.assertEqual(shown.count("«"), len(answers))


class Inputs(RecordTest):
    def test_parts_are_joined_unless_the_template_reads_them(self):
        parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
        record = {"messages": [said("user", parts), said("assistant", parts)]}
        either = "m.content if m.content is string else m.content | join('+', 'text')"
        for content, shown in [
            ("m.content + ''", "ab"),
            ("m.content", "ab"),
            ("m.content if m.content is string", "ab"),
            (either, "a+b"),
            ("m.content[0].text", "a"),
        ]:
            self.template.write_text(CHATML.replace("m.content + '<|im_end|>' }}", content + " }}<|im_end|>"))
            self.check(record, turn("user", shown) + answer(shown))
        self.check({"messages": chat("c", "d")}, turn("user", "c") + answer("d"))

    def test_templates_by_name_and_the_tokenizers_tokens(self):
        self.template.unlink()
        names = [
            {"name": name, "template": "{{ bos_token }}" + name + CHATML} for name in ("tool_use", "default")
        ]
        (self.model / "tokenizer_config.json").write_text(
            json.dumps({"chat_template": names, "bos_token": "<end>"})
        )
        plain, shown = {"messages": chat("a", "b")}, turn("user", "a") + answer("b")
        with_tools = {**plain, "tools": [{"name": "look"}]}
        self.assertEqual(
            self.show(self.records(plain, with_tools, plain)),
            ["<end>default" + shown, "<end>tool_use" + shown, "<end>default" + shown],
        )
        self.template.write_text("file" + CHATML)
        self.check(with_tools, "file" + shown)

    def test_the_date_is_todays(self):
        self.template.write_text("{{ strftime_now('%Y-%m-%d') }}" + CHATML)
        before = time.strftime("%Y-%m-%d")
        (shown,) = self.show(self.records({"messages": chat("a", "b")}))
        self.assertIn(shown[:10], (before, time.strftime("%Y-%m-%d")))

    def test_what_the_template_leaves_out_is_named_or_refused(self):
        self.template.write_text(CHATML.replace("in messages", "in messages if m.role != 'system'"))
        fields = {"system": "S", "tools": [{"name": "look"}], "chat_template_kwargs": {"mood": 1}}
        self.check({"messages": chat("a", "b"), **fields}, turn("user", "a") + answer("b"))
        for name in ('"tools"', '"content of the role system"', '"chat_template_kwargs.mood"'):
            self.assertIn(name, self.job.stderr)
        calling = [said("user", "a"), said("assistant", None, tool_calls=CALL * 2)]
        self.refused({"messages": calling}, "leaves out a call in messages[1].tool_calls")
        self.template.write_text(REASONING.replace("in m.tool_calls", "in (m.tool_calls or [])[:1]"))
        self.refused({"messages": calling}, "leaves out a call in messages[1].tool_calls")

    def test_faults_are_named(self):
        record = {"messages": chat("a", "b")}
        self.refused(
            {**record, "chat_template_kwargs": {"continue_final_message": True}}, "continue_final_message"
        )
        for template, cause in [
            ("\n{{ 1 | round }}", "line 2 of the chat template: the filter 'round' is not supported"),
            ("{{ messages[0].content }}", "does not write the assistant's answer"),
            (
                "{% for a in range(9999) %}{% for b in 'b' * 99 %}"
                "{{ 1 in [2] * 99 or '' }}{% endfor %}{% endfor %}",
                "too much",
            ),
        ]:
            self.template.write_text(template)
            self.refused(record, cause)
        self.template.write_text("x" * 300000)
        job = run("data", *self.inputs(self.records(record)))
        self.assertEqual(job.returncode, 1)
        self.assertIn("the limit for a chat template is 256 KiB", job.stderr)


class Talking(RecordTest):
    """With a base model that has no template, and is tuned until it knows its conversations by heart."""

    def tune(self, template):
        self.template.unlink()
        self.other = self.write("other.jinja", template.encode())
        self.tuned = self.scratch / "tuned"
        data = self.records(
            {"messages": chat("Tree?", "Elm.", "More?", "Oak.")}, {"messages": chat("More?", "\x1b[2JNo")}
        )
        flags = "--steps 250 --batch 2 --lr 0.01 --precision fp32 --chat-template"
        self.succeed("train", *self.inputs(data), flags, self.other, "--out", self.tuned)

    def talk(self, *words, **options):
        self.job = self.succeed("generate --chat --temperature 0 --model", self.tuned, *words, **options)
        return self.job.stdout

    def fed(self, lines, out="&1"):
        """A wrapper that gives the command these lines as its input, and sends its output somewhere."""
        return ["sh", "-c", f'exec "$@" <{self.write("lines.txt", lines)} >{out}', "sh"]

    def test_a_tuned_base_model_answers_and_stops(self):
        self.tune(CHATML)
        self.assertEqual(self.talk("--prompt Tree?"), "Elm.\n")
        self.assertNotIn("note", self.job.stderr)
        self.assertEqual(self.talk("--prompt Tree? --max-tokens 2"), "El\n")
        self.assertIn("cut off at --max-tokens 2", self.job.stderr)

        # The marker stops the answer even where it is not one of the model's end tokens.
        (self.tuned / "generation_config.json").unlink()
        self.assertEqual(self.talk("--prompt Tree?"), "Elm.\n")

        # The second answer depends on the first exchange.
        self.assertEqual(self.talk(wrapper=self.fed(b"Tree?\r\n\nMore?")), "Elm.\nOak.\n")
        self.assertEqual(self.talk("--prompt More?"), "\x1b[2JNo\n")
        reader, terminal = pty.openpty()
        self.talk(wrapper=self.fed(b"More?\n", os.ttyname(terminal)))
        self.assertEqual(os.read(reader, 100), b"?[2JNo\r\n")
        os.close(reader)
        os.close(terminal)

        job = run(
            "generate --chat --temperature 0 --model", self.tuned, wrapper=self.fed(b"Tree?\n" + b"a" * 600)
        )
        self.assertEqual((job.returncode, job.stdout), (2, "Elm.\n"))
        self.assertIn("the dialogue has", job.stderr)

    def test_a_marker_of_several_tokens_on_two_ranks(self):
        self.tune(PLAIN_TEXT)
        self.assertEqual(self.talk("--prompt Tree?", ranks=2), "Elm.\n")
        self.assertEqual(self.talk(wrapper=self.fed(b"Tree?\nMore?\n"), ranks=2), "Elm.\nOak.\n")
        (self.tuned / "chat_template.jinja").unlink()
        self.assertEqual(self.talk("--prompt Tree? --chat-template", self.other), "Elm.\n")

    def test_wrong_requests_are_refused(self):
        self.template.unlink()
        for status, flags, cause in [
            (1, "--chat --prompt a", "give one with --chat-template"),
            (1, "--chat --chat-template missing.jinja", "missing.jinja"),
            (2, f"--chat-template {DATA / 'fuzz/template/chatml.jinja'}", "without --chat"),
        ]:
            job = run("generate --model", self.model, flags)
            self.assertEqual((job.returncode, job.stdout), (status, ""), job.stderr)
            self.assertIn(cause, job.stderr)


if __name__ == "__main__":
    main()
