"""Records become the right ids and targets, as `shardweave data` shows them."""

import json
import shutil

from support import DATA, CommandTest, main, parse_json, read_tokens, run, token_file

# A tokenizer whose ids are ASCII codes, so that ids can be read as text. It adds no start token.
SPECIALS = {128: "<end>", 129: "<|im_start|>", 130: "<|im_end|>"}
TOKENIZER = {
    "added_tokens": [{"id": i, "content": text, "special": True} for i, text in SPECIALS.items()],
    "decoder": {"type": "Fuse"},
    "model": {"type": "BPE", "vocab": {chr(i) if i else "<nul>": i for i in range(128)}, "merges": []},
}
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ greeting }}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% if 'tool_calls' in m %}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{% endif %}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA2 = DATA / "tokenizers" / "llama2"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def turn(role, content):
    return f"<|im_start|>{role}\n{content}<|im_end|>"


def answer(content):
    return f"<|im_start|>assistant\n«{content}<|im_end|>»"


CHAT = [said("user", "Name a tree."), said("assistant", "Elm.")]
CHAT_SHOWN = turn("user", "Name a tree.") + answer("Elm.")
PAIR = {"prompt": "Greet me.", "completion": " Good morning."}
PAIR_SHOWN = "Greet me.« Good morning.<end>»"
NOTICES = [{"text": "The bakery opens at six."}, {"text": "The library is shut on Mondays."}]


def spell(item):
    """An item of `data --json` as text, with its targets between guillemets."""
    text, learns = "", 0
    for token, learn in zip(item["ids"], item["learn"], strict=True):
        text += ("«" if learn > learns else "»" if learn < learns else "") + SPECIALS.get(token, chr(token))
        learns = learn
    return text + "»" * learns


class RecordTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.model = self.copy_model(
            DATA / "gpt2" / "model",
            False,
            vocab_size=131,
            n_positions=512,
            bos_token_id=129,
            eos_token_id=128,
        )
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        self.template = self.model / "chat_template.jinja"
        self.template.write_text(TEMPLATE)

    def records(self, *records, name="data.jsonl"):
        return self.write(name, "".join(json.dumps(record) + "\n" for record in records).encode())

    def inputs(self, *words):
        return ("--model", self.model, "--cache", self.scratch / "cache", "--data", *words)

    def items(self, *words, **options):
        self.job = self.succeed("data --json", *self.inputs(*words), **options)
        return [parse_json(line) for line in self.job.stdout.splitlines()]

    def show(self, *words, **options):
        return [spell(item) for item in self.items(*words, **options)]

    def check(self, record, shown, flags=""):
        self.assertEqual(self.show(self.records(record), flags), [shown], record)

    def refused(self, record, *causes, flags=""):
        job = run("data", *self.inputs(self.records(PAIR, record), flags))
        self.assertEqual(job.returncode, 1, f"{record}\n{job.stdout}{job.stderr}")
        for cause in ["data.jsonl", "line 2", *causes]:
            self.assertIn(cause, job.stderr.splitlines()[-1])


class Documents(RecordTest):
    def test_each_document_ends_with_the_end_token(self):
        self.assertEqual(
            self.show(self.records(*NOTICES), self.write("a.txt", b"Shut.")),
            [
                "<end>«The bakery opens at six.<end>»",
                "«The library is shut on Mondays.<end>»",
                "«Shut.<end>»",
            ],
        )

    def test_a_start_or_end_token_that_the_text_has_is_not_added_again(self):
        self.check({"text": "<end>a<end>"}, "<end>«a<end>»")
        self.check({"prompt": "a", "completion": "b<end>"}, "a«b<end>»")
        self.check({"prompt": "a<end>", "completion": ""}, "a<end>«<end>»")
        self.model = LLAMA2
        records = [{"text": "on"}, {"text": "<s>on</s>"}, {"prompt": "<s>on", "completion": " on</s>"}]
        items = self.items(self.records(*records), self.write("a.txt", b"<s>on</s>"))
        self.assertEqual(len(items), 4)
        for ids in (item["ids"] for item in items):
            self.assertEqual((ids[0], ids[-1], ids.count(1), ids.count(2)), (1, 2, 1, 1), ids)

    def test_the_tokenizer_names_the_end_token_before_the_config(self):
        self.check({"text": "a"}, "<end>«a<end>»")
        (self.model / "special_tokens_map.json").write_text('{"eos_token": "<|im_end|>"}')
        self.check({"text": "a"}, "<|im_end|>«a<|im_end|>»")

    def test_items_come_in_file_order_and_make_up_the_stream(self):
        mixed = self.records(PAIR, {"text": "a"}, {"messages": CHAT}, {"text": "b"}, PAIR)
        ended, open_ = self.write("a.bin", token_file([120, 128])), self.write("b.bin", token_file([121]))
        text = self.write("c.txt", b"c")
        shown = [PAIR_SHOWN, "<end>«a<end>»", CHAT_SHOWN, "«b<end>»", PAIR_SHOWN]
        shown += ["«x<end>»", "«c<end>»", "«y»", "«<end>c<end>»"]
        self.assertEqual(self.show(mixed, ended, text, open_, text, ranks=2), shown)
        self.assertEqual(self.show(mixed, "--limit 2"), shown[:2])

    def test_tokenize_writes_the_same_stream(self):
        file = self.records({"body": "a", "id": 1}, {"body": "b", "id": 2}, name="rows")
        flags, out = "--fields text=body --format jsonl", self.scratch / "out.bin"
        job = self.succeed("tokenize --model", self.model, "--out", out, flags, file)
        self.assertEqual(read_tokens(out), [128, 97, 128, 98, 128])
        self.assertEqual(job.stderr.count('"id"'), 1)

    def test_a_model_tuned_on_text_records_stops_by_itself(self):
        tuned = self.scratch / "tuned"
        data = self.records(*NOTICES * 8)
        flags = "--steps 200 --lr 0.01 --dropout 0 --seq-len 57 --batch 2"
        self.succeed("train", *self.inputs(data), flags, "--out", tuned)
        job = self.succeed("generate --model", tuned, "--prompt <end>The --temperature 0 --max-tokens 50")
        self.assertIn(job.stdout, [f"<end>{notice['text']}\n" for notice in NOTICES])


class Completions(RecordTest):
    def test_prompt_and_completion_are_tokenized_as_one_text(self):
        """The ids are transformers'. The last prompt's space joins the completion's first token."""
        self.model = LLAMA2
        cases = {
            ("The kettle is", " on."): (
                [1, 333, 87, 378, 333, 291, 286, 299, 299, 389, 366, 298],
                [333, 295, 294, 263, 2],
            ),
            ("Reply:\n", "Yes"): ([1, 333, 85, 286, 115, 292, 303, 61, 13], [92, 286, 298, 2]),
            ("Colour: ", "green"): ([1, 333, 70, 295, 292, 295, 300, 297, 61], [443, 518, 372, 2]),
        }
        file = self.records(*({"prompt": prompt, "completion": completion} for prompt, completion in cases))
        wanted = [{"ids": a + b, "learn": [0] * len(a) + [1] * len(b)} for a, b in cases.values()]
        self.assertEqual(self.items(file), wanted)

    def test_a_completion_without_a_prompt_is_learnt_whole(self):
        self.check({"prompt": "", "completion": "ab"}, "<end>«ab<end>»")

    def test_a_table_has_an_example_a_row(self):
        table = b'prompt,completion\n"Two colours, please:"," red, blue"\n"Say ""hi"":"," hi"\n'
        self.assertEqual(
            self.show(self.write("table.csv", table)),
            ["Two colours, please:« red, blue<end>»", 'Say "hi":« hi<end>»'],
        )

    def test_cells_may_hold_json_or_nothing(self):
        def cell(value):
            return '"' + json.dumps(value).replace('"', '""') + '"'

        rows = [
            "messages,prompt,completion,text,label,tools",
            f"{cell(CHAT)},,,,True,[]",
            f",{cell(CHAT[:1])},{cell(CHAT[1:])},,1,",
            ",[1],[2],,,",
            ",,,a,spam,",
        ]
        self.assertEqual(
            self.show(self.write("table.csv", "\n".join(rows).encode())),
            [CHAT_SHOWN, CHAT_SHOWN, "[1]«[2]<end>»", "<end>«a<end>»"],
        )


class Conversations(RecordTest):
    def test_alpaca_and_dolly_are_conversations(self):
        records = [
            {"instruction": "Put these in order.", "input": "3, 1, 2", "output": "1, 2, 3"},
            {"instruction": "Name a grain.", "input": "", "output": "Rye.", "text": "Below is a task."},
            {"instruction": "Who?", "context": "Ann came.", "response": "Ann.", "system": "Be brief."},
        ]
        file = self.write("alpaca.json", json.dumps(records).encode())
        shown = [
            turn("user", "Put these in order.\n\n3, 1, 2") + answer("1, 2, 3"),
            turn("user", "Name a grain.") + answer("Rye."),
            turn("system", "Be brief.") + turn("user", "Who?\n\nAnn came.") + answer("Ann."),
        ]
        self.assertEqual(self.show(file), shown)
        earlier = {"instruction": "Again.", "output": "Oak.", "history": [["Name a tree.", "Elm."]]}
        self.check(earlier, CHAT_SHOWN + turn("user", "Again.") + answer("Oak."))

        self.template.unlink()
        shown = ["Put these in order.\n\n3, 1, 2«1, 2, 3<end>»", "Name a grain.«Rye.<end>»"]
        self.assertEqual(self.show(file), [*shown, "Be brief.\n\nWho?\n\nAnn came.«Ann.<end>»"])
        self.refused(earlier, '"history"', "--chat-template")

    def test_sharegpt_is_a_conversation(self):
        turns = [{"from": "human", "value": "Name a tree."}, {"from": "gpt", "value": "Elm."}]
        self.check(
            {"system": "Answer in one word.", "conversations": turns},
            turn("system", "Answer in one word.") + CHAT_SHOWN,
        )

    def test_other_spellings_of_a_conversation(self):
        parts = [{"type": "text", "text": "Name a "}, {"type": "text", "text": "tree.", "image": None}]
        records = [
            {"messages": [said("USER", "Name a tree."), said("Assistant", "Elm.", tool_calls=[])]},
            {"messages": [said("user", parts, name=None), CHAT[1]], "system": None, "tools": None},
            {"messages": json.dumps(CHAT), "prompt": "Name a tree.", "weight": 1.0, "label": True},
            {"conversations": CHAT, "system": "", "tools": "[]"},
            {"prompt": CHAT[:1], "completion": CHAT[1:]},
        ]
        self.assertEqual(self.show(self.records(*records)), [CHAT_SHOWN] * len(records))

    def test_a_system_field_is_the_first_message(self):
        shown = turn("system", "Hush.") + CHAT_SHOWN
        self.check({"system": "Hush.", "messages": [said("system", "Hush."), *CHAT]}, shown)
        record = {"system": "Hush.", "prompt": CHAT, "completion": CHAT}
        self.check(record, shown.replace("«", "").replace("»", "") + CHAT_SHOWN)

    def test_a_masked_turn_is_not_learnt(self):
        def record(**mask):
            wrong = [said("user", "Six times seven?"), said("assistant", "Forty.", **mask)]
            return {"messages": [*wrong, said("user", "Again."), said("assistant", "Forty-two.", weight=1)]}

        records = [record(weight=0), record(weight=0.0), record(train=False), record(masked=True)]
        shown = turn("user", "Six times seven?") + turn("assistant", "Forty.")
        shown += turn("user", "Again.") + answer("Forty-two.")
        self.assertEqual(self.show(self.records(*records)), [shown] * len(records))

    def test_tools_however_they_are_stored(self):
        def record(tools, arguments, **nulls):
            call = {"type": "function", "function": {"name": "stock", "arguments": arguments}}
            messages = [said("user", "Flour?", **nulls), said("assistant", None, tool_calls=[call])]
            return {"tools": tools, "messages": [*messages, said("tool", "3"), said("assistant", "Three.")]}

        def tools(**more):
            return [{"name": "stock", "parameters": {"properties": {"item": {"type": "string"}, **more}}}]

        arguments = {"item": "flour"}
        call = json.dumps({"name": "stock", "arguments": arguments})
        turns = {"human": "Flour?", "function_call": call, "observation": "3", "gpt": "Three."}
        records = [
            record(tools(), arguments),
            record(json.dumps(tools()), json.dumps(arguments)),
            record(tools(city=None), {**arguments, "city": None}, tool_calls=None),
            {"tools": tools(), "conversations": [{"from": k, "value": v} for k, v in turns.items()]},
        ]
        shown = (
            json.dumps(tools()) + turn("user", "Flour?") + answer(call) + turn("tool", "3") + answer("Three.")
        )
        self.assertEqual(self.show(self.records(*records)), [shown] * len(records))

        (meant,) = self.show(self.records(record(tools(city={"default": None}), {"city": None})))
        self.assertEqual(meant.count("null"), 2)
        joined = "call.function.name + call.function.arguments"
        self.template.write_text(TEMPLATE.replace("call.function | tojson", joined))
        self.assertIn(answer('stock{"item": "flour"}'), self.show(self.records(records[1]))[0])

    def test_the_template_gets_the_records_variables(self):
        self.check({"messages": CHAT, "chat_template_kwargs": {"greeting": "Hi."}}, "Hi." + CHAT_SHOWN)

    def test_another_template_has_an_entry_of_its_own_in_the_cache(self):
        self.check({"messages": CHAT}, CHAT_SHOWN)
        for start in "AB":
            other = self.write("other.jinja", (start + TEMPLATE).encode())
            self.check({"messages": CHAT}, start + CHAT_SHOWN, f"--chat-template {other}")


class Fields(RecordTest):
    def test_what_would_change_the_training_is_refused_by_name(self):
        self.refused({"prompt": "Greet me.", "completion": " No.", "label": False}, '"label"')
        self.refused({"prompt": "a", "chosen": "b", "rejected": "c"}, '"chosen"', '"rejected"')
        self.refused({"text": "a", "weight": 0.5}, '"weight"')
        beside = {
            "system": "a",
            "tools": [{}],
            "history": [["a", "b"]],
            "completion_mask": [0, 1],
            "weight": 0,
        }
        for name, value in beside.items():
            self.refused({**PAIR, name: value}, f'"{name}"', f"--fields {name}=")
        self.refused({"messages": CHAT, "images": ["a.png"]}, '"images"')
        self.refused({"messages": CHAT, "kto_tag": False}, '"kto_tag"')

    def test_faulty_messages_are_refused_by_name(self):
        faults = {
            '"narrator"': said("narrator", "a"),
            "weight is 0.5": said("assistant", "a", weight=0.5),
            "not the assistant's": said("user", "a", train=True),
            '"train_detail"': said("assistant", "a", train_detail=[]),
            '"image_url"': said("user", [{"type": "image_url", "image_url": {"url": "a.png"}}]),
            "content is missing": said("assistant", None),
            "content is 3": said("assistant", 3),
            'no "role"': {"content": "a"},
        }
        for cause, message in faults.items():
            self.refused({"messages": [CHAT[0], message, CHAT[1]]}, "messages[1]", cause)
        self.refused({"messages": "Hello"}, "not JSON")
        self.refused({"prompt": "a", "completion": CHAT[1:]}, "both")

    def test_fields_get_other_names(self):
        record = {"question": "a", "answer": "b", "messages": CHAT, "label": "c"}
        self.check(record, "a«b<end>»", "--fields prompt=question,completion=answer,label=")
        self.check(record, "a«c<end>»", "--fields prompt=question,completion=label")
        self.check(record, "<end>«b<end>»", "--fields text=answer")
        self.check({"prompt": "a", "chosen": "b", "rejected": "c"}, "a«b<end>»", "--fields completion=chosen")
        self.refused({"question": "a", "answer": "b"}, '"question"', "--fields")
        self.refused({"text": "raw", "clean": None}, '"clean"', flags="--fields text=clean")

    def test_mistakes_in_fields_are_named(self):
        mistakes = {"question=prompt": 2, "prompt": 2, "text=a,text=b": 2, "completion=anwser": 1}
        for fields, status in mistakes.items():
            job = run("data", *self.inputs(self.records(PAIR)), "--fields", fields)
            self.assertEqual(job.returncode, status, fields)
            self.assertIn("--fields", job.stderr)

    def test_unused_fields_are_named_once_and_also_from_the_cache(self):
        file = self.records(*[{**PAIR, "source": "web", "nothing": None}] * 3, {"text": "a", "label": 0})
        for is_cached in [False, True]:
            self.items(file, self.write("a.bin", token_file([1, 2])), file, ranks=2)
            self.assertEqual("tokenizing" not in self.job.stderr, is_cached)
            self.assertEqual(self.job.stderr.count("unused"), 1)
            self.assertIn('unused: "source", "label"\n', self.job.stderr)

    def test_what_the_template_does_not_read_is_named(self):
        messages = [CHAT[0], said("assistant", "Elm.", reasoning_content="Hm.", weight=1)]
        variables = {"greeting": "Hi.", "mood": "calm"}
        file = self.records(
            {"messages": messages, "tools": [{"name": "a"}], "chat_template_kwargs": variables}
        )
        self.items(file)
        self.assertIn(
            'unused: "chat_template_kwargs.mood", "messages[].reasoning_content"\n', self.job.stderr
        )
        self.template.write_text(TEMPLATE.replace("tools", "others"))
        self.items(file)
        self.assertIn('unused: "tools", ', self.job.stderr)


class Cutting(RecordTest):
    def test_a_prompt_longer_than_256_tokens_is_learnt(self):
        record = {"prompt": "a" * 400, "completion": "b"}
        self.check(record, "a" * 400 + "«b<end>»")
        steps = self.train(*self.inputs(self.records(record)), "--steps 3 --lr 0.01 --dropout 0")
        self.assertEqual([step["tokens"] for step in steps], [2, 2, 2])
        self.assertLess(steps[-1]["loss"], steps[0]["loss"])

    def test_the_models_positions_cut_an_example(self):
        self.check({"prompt": "a", "completion": "b" * 600}, "a«" + "b" * 512 + "»")
        self.assertIn("1 of 1 records", self.job.stderr)

    def test_an_example_without_a_target_is_dropped_and_counted(self):
        unlearnt = {"messages": [CHAT[0], said("assistant", "Oak.", weight=0)]}
        unanswered = {"messages": [CHAT[0]]}
        file = self.records({"prompt": "a" * 99, "completion": "b"}, PAIR, unlearnt, unanswered)
        self.assertEqual(self.show(file, "--seq-len 64"), [PAIR_SHOWN])
        self.assertIn("3 of 4 records in --data are dropped", self.job.stderr)

    def test_a_table_without_rows_is_refused(self):
        job = run("data", *self.inputs(self.write("a.csv", b"prompt,completion\n")))
        self.assertEqual(job.returncode, 1)
        self.assertRegex(job.stderr, "there is no record in '.*a.csv'")

    def test_losing_over_half_of_the_targets_is_refused(self):
        file = self.records({"prompt": "a", "completion": "b" * 7})
        self.assertEqual(self.show(file, "--seq-len 4"), ["a«bbbb»"])
        job = run("train", *self.inputs(file), "--seq-len 3", ranks=2)
        self.assertEqual(job.returncode, 1)
        self.assertIn("lose 5 of 8 targets", job.stderr)


class ForPeople(RecordTest):
    def test_targets_counts_and_lengths_are_shown(self):
        file = self.records(*({"prompt": "a" * n, "completion": "b"} for n in range(1, 21)))
        text = self.succeed("data", *self.inputs(file)).stdout
        self.assertIn("2. example: 4 tokens, 2 targets\n    aa[[b<end>]]\n", text)
        self.assertEqual(text.count("[[b"), 5)
        self.assertIn("3 to 22 tokens an example; half have at most 12, and 95% at most 21", text)
        self.assertIn("40 targets in 230 positions", text)

    def test_control_characters_do_not_reach_the_terminal(self):
        shutil.copy(DATA / "tokenizers" / "gpt2" / "tokenizer.json", self.model)
        (self.model / "config.json").write_text('{"eos_token_id": 602}')
        job = self.succeed("data", *self.inputs(self.records({"text": "é\x1b[2J\r\x9b\0", "\x1bc\x9b": 1})))
        self.assertIn(r"é\x1b[2J\r\u009b\x00", job.stdout)
        self.assertNotRegex(job.stdout + job.stderr, "[\x1b\x9b]")


if __name__ == "__main__":
    main()
