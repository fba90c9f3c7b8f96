"""Downloads from a mock of the Hugging Face hub, on the loopback interface."""

import contextlib
import hashlib
import json
import os
import pty
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from support.checkpoints import tiny_config
from support.programs import program

NAME = "someone/tiny"
SHARDS = ("model-1.safetensors", "model-2.safetensors")
LARGE = (".safetensors", ".bin")
TOKENIZER = {
    "model": {"vocab": {"a": 0}, "merges": []},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
}


def tag_of(name, content):
    if name.endswith(LARGE):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Like the real hub, sends large files to a storage server and small ones to another path."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        hub = self.server.hub
        name = re.split("[0-9a-f]{40}/", self.path)[-1]
        hub.requests.append(self.path)
        if self.server is hub.storage:
            return self.send_stored(hub, name)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401)
        if hub.outages > 0:
            hub.outages -= 1
            return self.reply(503)
        if hub.limits:
            return self.reply(429, headers=hub.limits.pop(0))
        if name in hub.broken:
            return self.reply(500)
        if NAME not in self.path:
            return self.reply(404)
        commit = next((known for known in hub.commits if known in self.path), hub.main)
        files = hub.commits[commit]
        if self.path.startswith("/api/models/"):
            listing = {"sha": commit, "siblings": [{"rfilename": file} for file in files]}
            return self.reply(200, json.dumps(listing | {"private": hub.private}).encode())
        tag = f'"{hub.false_tag or tag_of(name, files[name])}"'
        if name.endswith(LARGE):
            location = f"http://127.0.0.1:{hub.storage.server_port}/{commit}/{name}"
            linked = {"X-Linked-Etag": tag, "X-Linked-Size": len(files[name])}
            return self.reply(302, b"moved", linked | {"Location": location})
        if not self.path.startswith("/small/"):
            return self.reply(307, b"moved", {"Location": "/small" + self.path})
        return self.reply(200, files[name], {"ETag": "W/" + tag})

    do_HEAD = do_GET

    def send_stored(self, hub, name):
        content = hub.tamper(hub.commits[self.path.split("/")[1]][name])
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.downloads.append((name, start))
        hub.tokens_at_storage.add(self.headers["Authorization"])
        cut = hub.cuts.pop(0) if hub.cuts else None
        if start == 0 or not hub.honours_ranges:
            return self.reply(200, content, {"ETag": '"opaque"'}, cut)
        extent = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        return self.reply(206, content[start:], extent, cut)


class Hub:
    def __init__(self, home):
        self.home, self.commits = home, {}
        self.requests, self.downloads, self.tokens_at_storage = [], [], set()
        self.token, self.false_tag, self.outages = None, None, 0
        self.limits, self.broken, self.private = [], set(), False
        self.cuts, self.honours_ranges, self.tamper = [], True, lambda content: content
        self.front, self.storage = self.start_server(), self.start_server()
        self.publish()

    def start_server(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def publish(self):
        index = {"weight_map": dict(zip("ab", SHARDS, strict=True))}
        self.main = os.urandom(20).hex()
        self.files = self.commits[self.main] = {
            "config.json": json.dumps(tiny_config()).encode(),
            "tokenizer.json": json.dumps(TOKENIZER).encode(),
            "model.safetensors.index.json": json.dumps(index).encode(),
            "README.md": b"not needed",
            "consolidated.safetensors": b"not in the index",
        } | {shard: os.urandom(300_000) for shard in SHARDS}

    def run(self, verb="resolve", parts="all", name=NAME, stderr=subprocess.PIPE, **variables):
        endpoint = f"http://127.0.0.1:{self.front.server_port}/"
        environment = {"HF_ENDPOINT": endpoint, "HF_HOME": str(self.home)} | variables
        command = [program("resolve_model"), verb, parts, name]
        return subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    def folder(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return Path(result.stdout.strip())

    def error(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 1
        return result.stderr

    def holds_weights(self, folder):
        return all((folder / shard).read_bytes() == self.files[shard] for shard in SHARDS)

    def draft_of(self, shard):
        blobs = self.home / "hub/models--someone--tiny/blobs"
        blobs.mkdir(parents=True, exist_ok=True)
        return blobs / f"{tag_of(shard, self.files[shard])}.incomplete"


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path)
    yield hub
    for server in (hub.front, hub.storage):
        server.shutdown()
        server.server_close()


def test_fetches_what_is_needed_into_the_cache_that_huggingface_hub_reads(hub):
    folder = hub.folder()
    assert hub.holds_weights(folder)
    assert set(hub.files) - set(os.listdir(folder)) == {"README.md", "consolidated.safetensors"}
    cache = hub.home / "hub"
    found = huggingface_hub.try_to_load_from_cache(NAME, "config.json", cache_dir=cache)
    assert found == str(folder / "config.json")
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not scan.warnings
    assert [set(repository.refs) for repository in scan.repos] == [{"main"}]


def test_a_cached_model_needs_no_network_and_only_a_pull_updates_it(hub):
    first = hub.folder()
    hub.publish()
    hub.requests.clear()
    assert hub.folder() == first
    assert not hub.requests
    second = hub.folder("pull")
    assert second != first and hub.holds_weights(second)
    assert hub.folder() == second
    assert hub.folder(name=f"{NAME}@{first.name}") == first


def test_weights_join_the_commit_whose_text_files_are_cached(hub):
    folder = hub.folder(parts="text")
    assert not hub.downloads
    weights = hub.files[SHARDS[0]]
    hub.publish()
    assert hub.folder() == folder
    assert (folder / SHARDS[0]).read_bytes() == weights


def test_a_text_file_that_another_tool_left_out_is_fetched_if_the_hub_answers(hub):
    folder = hub.folder()
    (folder / "tokenizer.json").unlink()
    hub.token = "secret"
    assert "may lack some text files" in hub.run().stderr
    hub.token = None
    assert (hub.folder() / "tokenizer.json").exists()


def test_offline(hub):
    assert "HF_HUB_OFFLINE" in hub.error(HF_HUB_OFFLINE="1")
    assert not hub.requests
    assert hub.folder() == hub.folder(HF_HUB_OFFLINE="true")


def test_the_token_goes_to_the_hub_and_not_to_its_storage(hub):
    hub.token = "secret"
    assert "Set HF_TOKEN" in hub.error()
    refusal = hub.error(HF_TOKEN="mistaken")
    assert "may not read it" in refusal and "mistaken" not in refusal
    assert hub.holds_weights(hub.folder(HF_TOKEN="secret"))
    assert hub.tokens_at_storage == {None}
    (hub.home / "token").write_text("secret\n")
    assert hub.holds_weights(hub.folder("pull"))


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_connection_resumes(hub, honours_ranges):
    hub.outages, hub.cuts, hub.honours_ranges = 1, [100_000, 150_000], honours_ranges
    assert hub.holds_weights(hub.folder())
    offsets = [start for name, start in hub.downloads if name == SHARDS[0]]
    assert offsets == [0, 100_000, 250_000 if honours_ranges else 150_000]


def test_an_earlier_download_resumes_or_starts_again_if_it_is_damaged(hub):
    hub.draft_of(SHARDS[0]).write_bytes(hub.files[SHARDS[0]][:1000])
    hub.draft_of(SHARDS[1]).write_bytes(b"x" * 2000)
    assert hub.holds_weights(hub.folder())
    assert hub.downloads == [(SHARDS[0], 1000), (SHARDS[1], 2000), (SHARDS[1], 0)]


@pytest.mark.parametrize("tamper", [lambda data: data[::-1], lambda data: data + b"more"])
def test_wrong_content_is_refused_and_the_earlier_commit_stays(hub, tamper):
    first = hub.folder()
    hub.publish()
    hub.tamper = tamper
    message = hub.error("pull")
    assert "DATA_LOSS" in message and SHARDS[0] in message
    assert hub.folder() == first


def test_a_pull_repairs_a_damaged_file_and_fetches_no_other(hub):
    folder = hub.folder()
    (folder / SHARDS[1]).write_bytes(bytes(300_000))
    hub.downloads.clear()
    assert hub.holds_weights(hub.folder("pull"))
    assert hub.downloads == [(SHARDS[1], 0)]


def test_processes_that_fetch_at_once_download_each_file_once(hub):
    hub.cuts = [1000]  # The first holds its lock through a pause.
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: hub.folder(), range(4)))
    assert len(folders) == 1 and hub.holds_weights(folders.pop())
    assert hub.downloads == [(SHARDS[0], 0), (SHARDS[0], 1000), (SHARDS[1], 0)]


def test_names_from_the_hub_cannot_leave_the_cache(hub):
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../../out.safetensors"}}'
    assert "not a file of its folder" in hub.error()
    hub.false_tag = "../../../out"
    assert "size and hash" in hub.error("pull")


def test_errors_name_their_cause(hub):
    assert "status 404" in hub.error(name="someone/else")
    for name in ("/no/such/folder", "./a", "a", "a/b/c", "a/..", "a/b@../c", ""):
        assert "neither a folder nor a hub name" in hub.error(name=name)
    del hub.files["model.safetensors.index.json"]
    assert "has no model.safetensors" in hub.error()
    hub.outages = 100
    assert "UNAVAILABLE" in hub.error("pull")


def test_a_folder_is_itself(hub):
    assert hub.folder(name=str(hub.home)) == hub.home
    assert not hub.requests


def test_a_terminal_shows_a_progress_bar(hub):
    screen, terminal = pty.openpty()
    hub.folder(stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while piece := reader.read(4096):
            shown += piece
    assert any(SHARDS[1].encode() in line and b"#] 100%" in line for line in shown.split(b"\r"))


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": 1},
        {"RateLimit": '"pages";r=7;t=9999, "api";r=0;t=0'},
        {"Retry-After": 1, "RateLimit": '"api";r=3;t=9999'},
    ],
)
def test_waits_as_the_hub_asks(hub, headers):
    hub.limits = [headers] * 4  # As many failures of another kind would end it.
    start = time.monotonic()
    result = hub.run()
    assert result.returncode == 0, result.stderr
    assert time.monotonic() - start >= 4
    assert result.stderr.count("waiting as the hub asks") == 4


def test_a_wait_past_the_limit_is_refused_at_once(hub):
    tomorrow = formatdate(time.time() + 86400, usegmt=True)
    for headers in ({"Retry-After": 901}, {"Retry-After": tomorrow}, {"RateLimit": "a;r=0;t=999"}):
        hub.limits = [headers]
        assert "asks for a wait of" in hub.error()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", {"model_type": "mamba"}, "mamba"),
        ("config.json", tiny_config(quantization_config={"quant_method": "hqq"}), "hqq"),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, "W4A8_AWQ"),
        ("quantize_config.json", {"bits": 3}, "quantize_config.json"),
        ("generation_config.json", {"num_beams": 4}, "num_beams"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "Unigram"),
        ("adapter_config.json", {"peft_type": "LORA"}, "adapter_config.json"),
        ("model.safetensors.index.json", {"weight_map": {"a": SHARDS[0], "b": "z"}}, "has no z"),
    ],
)
def test_no_weights_are_fetched_for_a_model_that_cannot_be_served(hub, name, content, cause):
    hub.files[name] = json.dumps(content).encode()
    assert cause in hub.error()
    assert cause in hub.error("pull")
    assert not hub.downloads
    assert hub.folder(parts="text")


def test_an_adapter_is_fetched_once(hub):
    hub.files["adapter_config.json"] = b"{}"
    assert "has no adapter_model.safetensors" in hub.error(parts="adapter")
    hub.files["adapter_model.safetensors"] = b"factors"
    folder = hub.folder(parts="adapter")
    names = {"adapter_config.json", "adapter_model.safetensors"}
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {
        name: hub.files[name] for name in names
    }
    hub.requests.clear()
    assert (hub.folder(parts="adapter"), hub.requests) == (folder, [])


INDEX, SINGLE, TORCH = "model.safetensors.index.json", "model.safetensors", "pytorch_model.bin"


@pytest.mark.parametrize(
    ("absent", "weights"),
    [((), {INDEX, *SHARDS}), ((INDEX,), {SINGLE}), ((INDEX, SINGLE), {TORCH})],
)
def test_a_drafter_is_its_config_and_one_form_of_its_weights(hub, absent, weights):
    published = hub.files
    published |= {"config.json": b"{}", "dflash.py": b"code", SINGLE: b"single", TORCH: b"torch"}
    for name in absent:
        del published[name]
    hub.private = True
    for parts, names in (("text", {"config.json"}), ("all", {"config.json", *weights})):
        folder = hub.folder("drafter", parts)
        held = {file.name: file.read_bytes() for file in folder.iterdir()}
        assert held == {name: published[name] for name in names}
        hub.publish()
        hub.requests.clear()
        assert (hub.folder("drafter", parts), hub.requests) == (folder, [])
    assert folder.parents[1].stat().st_mode & 0o077 == 0


def test_a_cached_torch_file_does_not_stand_in_for_a_drafters_missing_shard(hub):
    folder = hub.folder("drafter")
    (folder / TORCH).write_bytes(b"from another tool")
    (folder / SHARDS[1]).unlink()
    assert "HF_HUB_OFFLINE" in hub.error("drafter", HF_HUB_OFFLINE="1")
    assert hub.holds_weights(hub.folder("drafter"))


def test_a_drafters_errors_name_their_cause(hub):
    assert hub.folder("drafter", name=str(hub.home)) == hub.home
    assert 'the drafter "./a" is neither a folder' in hub.error("drafter", name="./a")
    del hub.files[INDEX]
    assert f"has no {SINGLE}, {INDEX} or {TORCH}" in hub.error("drafter")
    hub.files[TORCH], hub.tamper = b"torch", bytes.upper
    assert "DATA_LOSS" in hub.error("drafter")
    del hub.files["config.json"]
    assert "has no config.json" in hub.error("drafter", "text")


def test_a_repository_with_only_an_adapter_is_called_so(hub):
    hub.files["adapter_config.json"] = hub.files.pop("config.json")
    assert "it is an adapter: name it in --adapters" in hub.error()


def test_further_templates_and_tokens_are_fetched_even_into_an_earlier_snapshot(hub):
    names = ("additional_chat_templates/tool_use.jinja", "added_tokens.json")
    hub.files |= dict(zip(names, (b"tools", b"{}"), strict=True))
    for _ in range(2):
        folder = hub.folder()
        for name in names:
            assert (folder / name).read_bytes() == hub.files[name]
        assert not huggingface_hub.scan_cache_dir(hub.home / "hub").warnings
        hub.requests.clear()
        assert hub.folder() == folder and not hub.requests
        for name in names:
            (folder / name).unlink()


def test_a_model_is_not_used_without_a_file_that_the_hub_lists(hub):
    (hub.folder() / "tokenizer.json").unlink()
    hub.broken = {"tokenizer.json"}
    assert "tokenizer.json" in hub.error()


def make_unreadable(path):
    """As a link to itself, which not even root can open."""
    path.unlink(missing_ok=True)
    path.symlink_to(path.name)


def test_a_failed_read_is_neither_absence_nor_damage(hub):
    folder = hub.folder()
    hub.downloads.clear()
    make_unreadable((folder / SHARDS[0]).resolve())
    assert "symbolic links" in hub.error()
    assert "symbolic links" in hub.error("pull")

    # Taken for absent, this would move a restart to other weights.
    make_unreadable(folder.parents[1] / "refs/main")
    hub.publish()
    assert "refs/main" in hub.error()
    assert not hub.downloads


def test_a_folder_that_cannot_be_opened_is_not_taken_for_a_hub_name(hub, monkeypatch):
    monkeypatch.chdir(hub.home)
    make_unreadable(hub.home / "someone")
    assert "symbolic links" in hub.error()
    assert not hub.requests


def test_a_token_that_cannot_be_read_is_named_where_it_is_needed(hub):
    make_unreadable(hub.home / "token")
    hub.folder()
    hub.token = "secret"
    assert str(hub.home / "token") in hub.error("pull")


def test_a_private_model_is_closed_to_other_users(hub):
    hub.private = True
    assert hub.folder().parents[1].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("plant", [Path.symlink_to, Path.hardlink_to])
def test_a_download_is_not_written_through_a_link(hub, plant):
    other = hub.home / "other"
    other.write_bytes(hub.files[SHARDS[0]][:10])
    plant(hub.draft_of(SHARDS[0]), other)
    assert hub.holds_weights(hub.folder())
    assert other.stat().st_size == 10
