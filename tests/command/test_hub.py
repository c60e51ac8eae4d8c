"""`--model` as a name on the Hub, which a server on loopback plays."""

import hashlib
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import (
    COMMAND,
    DATA,
    TESTS,
    CommandTest,
    Reference,
    main,
    parse_json,
    read_safetensors,
    read_tokens,
    run,
)

GPT2 = Reference("gpt2")
NAME, COMMIT, TOKEN = "some-org/tiny.gpt2", "c0ffee" + "0" * 34, "hf_madeUpForTests"
ADAPTER, ABSENT = "someone/adapter", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
EVAL = ("eval --json --precision fp32 --seq-len", GPT2.seq_len, "--data", GPT2.tokens, "--model", NAME)


def etag(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def in_parts(names):
    """The reference's weights, divided among files of these names, and their index."""
    header, data = read_safetensors(GPT2.model / WEIGHTS)
    places = {tensor: names[i % len(names)] for i, tensor in enumerate(header)}
    files = {INDEX: json.dumps({"metadata": {}, "weight_map": places}).encode()}
    for name in names:
        entries, body = {}, b""
        for tensor in (tensor for tensor, place in places.items() if place == name):
            piece = data[slice(*header[tensor]["data_offsets"])]
            entries[tensor] = {**header[tensor], "data_offsets": [len(body), len(body) + len(piece)]}
            body += piece
        text = json.dumps(entries).encode()
        files[name] = len(text).to_bytes(8, "little") + text + body
    return files


class Handler(BaseHTTPRequestHandler):
    """As on the Hub, small files redirect within the host, and weights to a store elsewhere."""

    def do_HEAD(self):
        hub, name = self.server.hub, self.path.rpartition("/")[2]
        hub.requests.append((self.server, self.command, self.path, self.headers))
        if self.path.startswith("/bytes/"):
            return self.send_file(hub, name)
        if hub.refusals.get(name):
            return self.answer(*hub.refusals[name].pop(0))
        if self.path.startswith(f"/{ADAPTER}/resolve/"):
            content = hub.adapter.get(name)
            if content is None:
                return self.answer(404, ABSENT)
            return self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": etag(name, content)}, content)
        if not self.path.startswith(f"/{NAME}/resolve/") or (
            hub.is_gated and self.headers["Authorization"] != f"Bearer {TOKEN}"
        ):
            return self.answer(401)
        if name not in hub.files:
            return self.answer(404, ABSENT)
        headers = {"X-Repo-Commit": COMMIT, "X-Linked-ETag": f'"{etag(name, hub.files[name])}"'}
        headers["Location"] = f"/bytes/{name}"
        if name.endswith(".safetensors"):
            headers |= {"Location": f"{hub.store.url}/bytes/{name}", "X-Linked-Size": len(hub.files[name])}
        return self.answer(302, headers | hub.forged, b"Found")

    do_GET = do_HEAD

    def send_file(self, hub, name):
        content = hub.files[name]
        fault = hub.faults[name].pop(0) if self.command == "GET" and hub.faults.get(name) else None
        if isinstance(fault, int):
            return self.answer(fault)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if fault != "whole" else 0
        body = {"flip": content[:-1] + b"?", "long": content + b"?"}.get(fault, content)[start:]
        time.sleep(3 if fault == "slow" else 0)
        span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
        return self.answer(206 if start else 200, span, body, len(body) // 2 if fault == "cut" else None)

    def answer(self, code, headers=None, body=b"", cut=None):
        self.send_response(code)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


class Hub(CommandTest):
    def setUp(self):
        super().setUp()
        self.files = {name: (GPT2.model / name).read_bytes() for name in ("config.json", WEIGHTS)}
        self.files |= {"merges.txt": b"", "generation_config.json": b"{}", "pytorch_model.bin": b"unwanted"}
        self.requests, self.faults, self.forged, self.is_gated = [], {}, {}, False
        self.refusals, self.adapter = {}, {}
        self.front, self.store = self.serve(), self.serve()
        self.home = self.scratch / "home"
        self.repo = self.home / "hub" / "models--some-org--tiny.gpt2"
        unset = (
            "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_TOKEN HF_TOKEN_PATH"
        )
        self.env = dict.fromkeys(
            [*unset.split(), "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN"], ""
        )
        self.env |= {"HF_ENDPOINT": self.front.url + "/", "HF_HOME": str(self.home), "no_proxy": "*"}

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.url = self, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server

    def downloads(self):
        return sorted(
            path[7:] for _, verb, path, _ in self.requests if verb == "GET" and path[:7] == "/bytes/"
        )

    def works(self, *more, ranks=1, **env):
        job = self.succeed(*EVAL, *more, ranks=ranks, env=self.env | env)
        self.assert_close(parse_json(job.stdout)["loss"], GPT2.expected["eval"]["loss"], 1e-5)
        return job

    def fails(self, cause, *more, status=1, ranks=1, **env):
        job = run(*EVAL, *more, ranks=ranks, env=self.env | env)
        self.assertEqual((job.returncode, job.stderr.count("shardweave:")), (status, 1), job.stderr)
        self.assertIn(cause, job.stderr)
        self.assertNotIn(TOKEN, job.stderr)
        self.assertFalse((self.repo / "snapshots").exists())

    def test_fetches_what_it_needs_into_the_layout_of_the_cache(self):
        self.assertIn("fetched", self.works().stderr)
        self.assertEqual(self.downloads(), ["config.json", "generation_config.json", WEIGHTS])
        self.assertEqual((self.repo / "refs" / "main").read_text(), COMMIT)
        del self.files["pytorch_model.bin"]
        links = {path.name: path for path in (self.repo / "snapshots" / COMMIT).iterdir()}
        self.assertEqual({name: path.read_bytes() for name, path in links.items()}, self.files)
        for name, path in links.items():
            self.assertEqual(str(path.readlink()), f"../../blobs/{etag(name, self.files[name])}")

        self.requests.clear()
        self.works()
        self.works(HF_HOME=str(self.scratch), HF_HUB_CACHE=str(self.home / "hub"), HF_HUB_OFFLINE="1")
        self.assertEqual(self.requests, [])
        links[WEIGHTS].resolve().unlink()
        self.works()
        self.assertEqual(self.downloads(), [WEIGHTS])

    def test_plan_takes_the_config_alone(self):
        self.succeed("plan --gflops 50 --model", NAME, env=self.env)
        self.assertEqual(self.downloads(), ["config.json"])
        self.assertEqual(run(*EVAL, env=self.env | {"HF_HUB_OFFLINE": "1"}).returncode, 1)
        self.works()

    def test_tokenize_takes_no_weights(self):
        self.files["tokenizer.json"] = (TESTS.parent / "demo" / "tokenizer.json").read_bytes()
        text, tokens = self.write("text.txt", b"Hub"), self.scratch / "tokens.bin"
        self.succeed("tokenize --no-separator --model", NAME, "--out", tokens, text, env=self.env)
        self.assertEqual(read_tokens(tokens), list(b"Hub"))
        self.assertEqual(self.downloads(), ["config.json", "generation_config.json", "tokenizer.json"])

    def test_weights_in_several_files(self):
        del self.files[WEIGHTS]
        self.files |= in_parts(["a.safetensors", "b.safetensors"])
        self.works()
        self.assertEqual(self.downloads(), sorted(set(self.files) - {"merges.txt", "pytorch_model.bin"}))
        self.works(HF_HUB_OFFLINE="1")

    def test_a_model_with_no_safetensors_does_not_start_random(self):
        del self.files[WEIGHTS]
        self.fails("neither model.safetensors")

    def test_a_config_that_would_be_refused_stops_the_download(self):
        config = json.loads(self.files["config.json"])
        for field, value in ("model_type", "mamba"), ("activation_function", "relu"):
            self.files["config.json"] = json.dumps(config | {field: value}).encode()
            self.fails(f'{field} is "{value}"', ranks=2)
        self.assertEqual(set(self.downloads()), {"config.json"})

    def test_a_partly_filled_cache_is_completed_at_its_own_commit(self):
        self.files |= {"tokenizer.json": b"{}", "tokenizer_config.json": b"{}", "chat_template.jinja": b"x"}
        self.works()
        template = self.repo / "snapshots" / COMMIT / "chat_template.jinja"
        template.resolve().unlink()
        template.unlink()
        shutil.rmtree(self.repo / ".no_exist")
        unreachable = self.serve()
        unreachable.shutdown()
        unreachable.server_close()
        self.works(HF_ENDPOINT=unreachable.url)
        self.requests.clear()
        self.works()
        self.assertEqual((self.downloads(), template.read_text()), (["chat_template.jinja"], "x"))
        self.assertFalse([path for _, _, path, _ in self.requests if "/main/" in path or WEIGHTS in path])

    def test_a_stray_404_is_not_remembered(self):
        lacks_commit = (404, {"X-Error-Code": "EntryNotFound"})
        self.refusals = {"generation_config.json": [(404,), lacks_commit], "merges.txt": [(404,)]}
        self.works(ranks=2)
        snapshot = self.repo / "snapshots" / COMMIT
        self.assertEqual({path.name for path in snapshot.iterdir()}, {"config.json", "merges.txt", WEIGHTS})
        self.works()
        self.assertTrue((snapshot / "generation_config.json").exists())

    def test_a_rate_limit_is_waited_out(self):
        self.refusals = {"config.json": [(429, {"Retry-After": 86400})]}
        self.fails("try again in 86400 seconds")
        self.refusals = {
            "config.json": [(429, {"Retry-After": 1})],
            WEIGHTS: [(429, {"RateLimit": '"resolvers";r=0;t=2'})],
        }
        start = time.monotonic()
        self.assertIn("waiting", self.works(ranks=2, SHARDWEAVE_TIMEOUT="2").stderr)
        self.assertGreater(time.monotonic() - start, (1 + 1) + (2 + 1))

    def test_an_adapter_brings_its_base_model(self):
        folder = self.copy_adapter("biases", NAME)
        self.adapter = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.succeed("plan --gflops 50 --model", ADAPTER, env=self.env)
        self.assertEqual(self.downloads(), ["config.json"])
        wanted = json.loads((DATA / "adapters" / "expected.json").read_text())["biases"]["loss"]
        for model, offline in (folder, ""), (ADAPTER, ""), (ADAPTER, "1"):
            job = self.succeed(*EVAL, "--model", model, ranks=2, env=self.env | {"HF_HUB_OFFLINE": offline})
            self.assert_close(parse_json(job.stdout)["loss"], wanted, 1e-5)

    def test_an_adapter_that_would_be_refused_brings_nothing(self):
        self.fails("use_dora is true", "--model", self.copy_adapter("biases", NAME, use_dora=True))
        self.assertEqual(self.requests, [])

    def test_offline_and_paths_ask_nothing(self):
        self.fails("HF_HUB_OFFLINE", HF_HUB_OFFLINE="True")
        for path in "./absent", "a/b/c", "../absent", "a--b", self.scratch / "absent":
            self.fails("cannot open the model", "--model", path)
        self.assertEqual(self.requests, [])

    def test_the_token_goes_to_the_endpoint_alone(self):
        self.is_gated = True
        self.fails("set HF_TOKEN", ranks=2)
        self.fails("unset HF_HUB_DISABLE_IMPLICIT_TOKEN", HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
        self.fails("one word", status=2, HF_TOKEN=f"{TOKEN}\r\nX-More: 1")
        self.works(HF_TOKEN=TOKEN, HF_HUB_CACHE=str(self.scratch / "other"))
        (self.home / "token").write_text(f"{TOKEN}\n")
        self.works()
        at_store = [
            headers["Authorization"] for server, _, _, headers in self.requests if server is self.store
        ]
        self.assertEqual(at_store, [None, None])

    def test_names_from_the_server_stay_inside_the_cache(self):
        for header in "X-Repo-Commit", "X-Linked-ETag":
            self.forged = {header: "../../../../outside"}
            self.fails("lacks a valid")
        self.forged = {"Location": f"file://{GPT2.model}/config.json"}
        self.fails("not an https address")
        self.forged = {"Location": f"/{NAME}/resolve/main/config.json"}
        self.fails("more than 10 times")
        self.forged = {}
        del self.files[WEIGHTS]
        for name in "../../../../outside.safetensors", f"{self.scratch}/outside.safetensors", "config.json":
            self.files[INDEX] = in_parts([name])[INDEX]
            self.fails("plain name")
        self.assertEqual([path.name for path in self.scratch.iterdir()], ["home"])

    def test_wrong_bytes_are_never_kept(self):
        self.faults = {"config.json": ["flip"], WEIGHTS: ["flip", "long"]}
        for cause in "config.json came with the checksum", f"{WEIGHTS} came with the checksum", "longer":
            self.fails(cause)
        self.works()

    def test_a_broken_download_goes_on_where_it_stopped(self):
        self.faults = {"config.json": [503, "cut", "whole"], WEIGHTS: ["cut", 400]}
        self.fails("400")
        self.works()
        spans = [headers["Range"] for server, _, _, headers in self.requests if server is self.store]
        self.assertEqual(spans, [None, *[f"bytes={len(self.files[WEIGHTS]) // 2}-"] * 2])

    def test_a_broken_download_of_a_file_since_replaced_is_removed(self):
        self.faults, weights = {WEIGHTS: ["cut", 400]}, self.files[WEIGHTS]
        self.files[WEIGHTS] = weights + b"older"
        self.fails("400")
        self.assertEqual(len(list(self.repo.glob("blobs/*.incomplete"))), 1)
        self.files[WEIGHTS] = weights
        self.works()
        self.assertEqual(list(self.repo.glob("blobs/*.incomplete")), [])

    def test_one_download_serves_all_ranks_and_jobs_however_slow(self):
        self.faults = {WEIGHTS: ["slow"]}
        with ThreadPoolExecutor() as pool:
            for job in [pool.submit(self.works, ranks=n, SHARDWEAVE_TIMEOUT="2") for n in (3, 1)]:
                job.result()
        self.assertEqual(self.downloads().count(WEIGHTS), 1)

    def test_ranks_with_another_cache_get_the_model_from_rank_0(self):
        other = (": -np 2 env", f"HF_HOME={self.scratch}/other", COMMAND, *EVAL, "--cache", self.scratch)
        takes_rank_0s = (": -np 1 env HF_HOME=", f"XDG_CACHE_HOME={self.scratch}/unused", COMMAND, *EVAL)
        self.works(*other, *takes_rank_0s, ranks=2)
        self.assertEqual(self.downloads().count(WEIGHTS), 1)
        self.assertEqual(len(list(self.scratch.glob(f"copies-*/*/{WEIGHTS}"))), 1)
        self.assertFalse((self.scratch / "unused").exists())


if __name__ == "__main__":
    main()
