"""Chunks with and without the MTP layer's state, on disk and between real workers."""

import hashlib
import json

import pytest
from support import checkpoints
from support.devices import on_every_device
from support.histories import cramped_worker, history, stop
from support.programs import ROOT
from support.protos import worker as pb

SMALLER = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "vocab_size": checkpoints.TOKENIZER_SIZE,
    "num_attention_heads": 4,
    "q_lora_rank": 64,
    "index_topk": 24,
    "first_k_dense_replace": 1,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
}


@pytest.fixture
def start(launch, tmp_path):
    config = json.loads((ROOT / "tests/bench/shapes/glm-5.2/config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | SMALLER))
    return lambda *flags, **options: cramped_worker(
        launch, tmp_path, "--random-weights", *flags, **options
    )


@on_every_device
def test_a_chunks_file_depends_on_neither_the_ranks_nor_the_pages_past(start, tmp_path, device):
    def store(name, histories, processes):
        flags = [f"--device={device}", "--share-gpu", f"--kv-dir={tmp_path / name}"]
        worker = start("--draft=mtp", *flags, processes=processes)
        for first in histories:
            worker.generate(history(first))
        stop(worker)
        return {file.name: file.read_bytes() for file in (tmp_path / name).glob("*.kv")}

    fresh, used = store("fresh", [0], processes=1), store("used", [1, 0], processes=2)
    assert [name.split("-")[1] for name in fresh] == ["0000000000000001"] * 3
    assert [name for name, content in fresh.items() if used[name] != content] == []


@pytest.mark.parametrize(
    ("config", "pinned"),
    [(checkpoints.tiny_config(), "f18268627f6a2f28"), (None, "77806def0b7bd790")],
    ids=["dense", "glm-with-mtp"],
)
def test_chunk_files_have_the_bytes_of_format_one(start, tmp_path, config, pinned):
    """No checksum shows a section's parts in another order, so old files would give wrong bits.

    Only a new fingerprint, or a new version of the format, may change what is pinned here.
    """
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    worker = start("--device=cpu", f"--kv-dir={tmp_path / 'kv'}")
    worker.generate(history(0))
    stop(worker)
    files = sorted((tmp_path / "kv").glob("*.kv"))
    digest = hashlib.sha256(b"".join(file.name.encode() + file.read_bytes() for file in files))
    assert (len(files), digest.hexdigest()[:16]) == (3, pinned)


def test_a_worker_uses_only_chunks_that_have_all_the_state_that_it_needs(start, tmp_path):
    folder = f"--kv-dir={tmp_path / 'kv'}"
    drafting, plain = start("--draft=mtp", folder), start("--draft=off")
    cold = []
    for first, (old, new, cached) in enumerate([(drafting, plain, 192), (plain, drafting, 0)]):
        cold.append(old.generate(history(first)).tokens)
        source = pb.PrefixSource(address=old.server.address, tokens=192)
        reply = new.generate(history(first, prefix_source=source))
        assert (reply.cached_tokens, reply.tokens) == (cached, cold[first])
    stop(drafting)

    reply = start("--draft=off", folder).generate(history(0))
    assert (reply.cached_tokens, reply.tokens) == (192, cold[0])
