"""What loading costs the host, and how a worker refuses a damaged checkpoint."""

import json
import os
from pathlib import Path

import pytest
from support import checkpoints
from support.programs import run
from support.worker_peer import Peer, request


def test_the_cpu_holds_little_more_than_the_weights(launch, real_model):
    # Each core adds a loading thread, whose buffers would count for much beside so small a model.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        worker = launch.worker(real_model, "--kv-cache-tokens=256", "--slots=1")
    finally:
        os.sched_setaffinity(0, cores)
    peak = worker.resident_bytes(peak=True)
    assert peak < 1.25 * (real_model / "model.safetensors").stat().st_size


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_start_up_names_a_lost_or_truncated_shard(tmp_path, damage):
    checkpoints.write_checkpoint(tmp_path)
    tensors = checkpoints.random_tensors(checkpoints.tiny_config())
    shard_of = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    for shard in set(shard_of.values()):
        held = {name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}
        checkpoints.write_safetensors(tmp_path / shard, held)
    damage(tmp_path / "part-1.safetensors")
    result = run("reprise-worker", f"--model={tmp_path}", "--device=cpu", "--grpc-port=0")
    assert result.returncode == 1
    assert "part-1.safetensors" in result.stderr


def test_rope_theta_gives_the_same_bits_wherever_the_config_has_it(launch, tmp_path):
    def tokens(name, **fields):
        model = checkpoints.write_checkpoint(tmp_path / name, **fields)
        return Peer(launch.worker(model)).generate(request()).tokens

    nested = {"rope_type": "default", "rope_theta": 777.0}
    older = tokens("older", rope_theta=777.0)
    assert tokens("newer", rope_theta=None, rope_parameters=nested) == older
    assert tokens("unset", rope_theta=None) != older
