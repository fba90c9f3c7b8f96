"""Workers of several ranks behind a scheduler: their answers, and their failures.

On CUDA the ranks share one GPU: threads through device copies, and processes through NCCL.
"""

import contextlib
import json
import signal
import socket
import urllib.request

import grpc
import pytest
from support import checkpoints
from support.client import Reply, chat
from support.devices import on_every_device
from support.programs import DEADLINE, free_port, run, wait_until

RANK_TIMEOUT = 6


def flags_for(device, ranks):
    flags = [f"--device={device}", f"--tp={ranks}", "--slots=48", "--step-tokens=128"]
    if device == "cuda":  # Where a crowd's replies grow by thousands of tokens a second.
        return [*flags, "--share-gpu", "--kv-cache-tokens=700000"]
    return [*flags, "--kv-cache-tokens=65536"]


def start_threads(launch, model, device, ranks):
    return launch.worker(model, *flags_for(device, ranks), "--metrics-port=0", wait=False)


def start_processes(launch, model, device, ranks, *flags):
    """Returns them by rank. The leader is started last."""
    flags = [*flags_for(device, ranks), f"--leader=127.0.0.1:{free_port()}", "--threads=1", *flags]
    flags.append("--metrics-port=0")
    started = [launch.worker(model, *flags, f"--rank={r}", wait=False) for r in range(ranks)[::-1]]
    return started[::-1]


def client_of(launch, worker):
    return launch.scheduler([worker.wait_ready()]).client()


def decode_rows_and_steps(worker):
    with urllib.request.urlopen(f"{worker.url}/metrics", timeout=DEADLINE) as page:
        text = page.read().decode()
    names = ('rows_total{phase="decode"}', "steps_total")
    return [float(text.split(f"\nreprise_worker_{name} ")[1].split()[0]) for name in names]


@contextlib.contextmanager
def in_a_crowd(client, worker):
    """Keeps 40 replies running, so that decode steps spread their rows over the ranks."""
    crowd = [client.stream(tokens={"ids": [5 + n]}, ignore_eos=True) for n in range(40)]
    for stream in crowd:
        next(stream), next(stream)
    rows_before, steps_before = decode_rows_and_steps(worker)
    yield
    rows, steps = decode_rows_and_steps(worker)
    for stream in crowd:
        stream.cancel()
    assert rows - rows_before > 32 * (steps - steps_before) > 0


def answers(client, worker, crowded=True):
    """The fingerprint and the digests of requests that run cold, resumed and batched."""
    sampling = {"temperature": 0.9, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 7}
    common = {"max_tokens": 5, "ignore_eos": True, "sampling": sampling}
    question = chat("Which ships passed the lighthouse last night? " * 8)
    cold = client.generate(chat=question, **common)
    resumed = client.generate(chat=question, **common)
    assert cold.start.cached_tokens == 0 and resumed.start.cached_tokens > 0
    assert resumed.digest == cold.digest
    with in_a_crowd(client, worker) if crowded else contextlib.nullcontext():
        streams = [client.stream(text="one two " * count, **common) for count in (1, 3, 8, 20)]
        batched = [Reply.collect(stream).digest for stream in streams]
    return cold.start.fingerprint, cold.digest, batched


def expect_equal_answers(launch, workers):
    one_rank, *others = workers
    expected = answers(client_of(launch, one_rank), one_rank, crowded=False)
    for worker in others:
        assert answers(client_of(launch, worker), worker) == expected


@on_every_device
@pytest.mark.parametrize("family", checkpoints.FAMILIES)
def test_threads_give_the_answers_of_one_rank(launch, tmp_path, family, device):
    heads = {"num_key_value_heads": 2} if family == "qwen2" else {}  # Which four ranks share.
    model = checkpoints.write_checkpoint(tmp_path, family, max_position_embeddings=16384, **heads)
    expect_equal_answers(launch, [start_threads(launch, model, device, n) for n in (1, 2, 4)])


def test_the_real_model_has_one_answer_at_every_tp(launch, real_model):
    expect_equal_answers(launch, [start_threads(launch, real_model, "cpu", n) for n in (1, 2, 4)])


@on_every_device
def test_processes_give_the_answers_of_one_rank_and_end_together(launch, tiny_model, device):
    groups = [start_processes(launch, tiny_model, device, ranks) for ranks in (2, 4)]
    alone = start_threads(launch, tiny_model, device, 1)
    expect_equal_answers(launch, [alone, *(group[0] for group in groups)])
    groups[0][0].process.terminate()
    for rank in groups[1]:
        rank.process.terminate()
    assert [rank.process.wait(DEADLINE) for group in groups for rank in group] == [0] * 6


@on_every_device
def test_verify_compares_four_ranks_with_one(tiny_model, device):
    result = run("reprise", "verify", f"--model={tiny_model}", *flags_for(device, 4))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 4" in result.stdout


EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 384, "hidden_size": 128}
QWEN_MOE = checkpoints.tiny_config("qwen3_moe", **EXPERTS, num_experts=8)
GLM = checkpoints.tiny_config(
    "glm_moe_dsa",
    **EXPERTS,
    n_routed_experts=8,
    first_k_dense_replace=1,
    num_nextn_predict_layers=1,
    num_attention_heads=3,  # So that one rank has none.
    q_lora_rank=128,
    kv_lora_rank=512,
    qk_nope_head_dim=64,
    qk_rope_head_dim=64,
    v_head_dim=128,
    index_head_dim=128,
    index_n_heads=4,
    index_topk=24,
    indexer_types=["full", "shared"],
)
FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
NVFP4 = {"quantization_config": {"quant_algo": "NVFP4"}}


@on_every_device
@pytest.mark.parametrize(
    "config",
    [GLM, GLM | FP8, GLM | NVFP4, QWEN_MOE],
    ids=["glm", "glm-fp8", "glm-nvfp4", "qwen3-moe"],
)
def test_verify_passes_for_experts_on_four_ranks_and_against_one(tmp_path, config, device):
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = [f"--model={tmp_path}", "--random-weights", *flags_for(device, 4)]
    result = run("reprise", "verify", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 4" in result.stdout
    assert ("MTP drafts" in result.stdout) == ("num_nextn_predict_layers" in config)


@on_every_device
def test_threads_resume_from_chunks_that_another_tp_stored(launch, tmp_path, device):
    model = checkpoints.write_checkpoint(tmp_path / "model", "qwen2", num_key_value_heads=2)
    request = {"text": "the river and the town " * 40, "max_tokens": 5, "sampling": {"seed": 1}}
    replies = []
    for ranks in (4, 1, 2):
        worker = launch.worker(model, *flags_for(device, ranks), f"--kv-dir={tmp_path / 'kv'}")
        replies.append(launch.scheduler([worker]).client().generate(**request))
        assert worker.stop() == 0
    assert [reply.start.cached_tokens > 0 for reply in replies] == [False, True, True]
    assert len({reply.digest for reply in replies}) == 1


def test_cancelling_at_every_step_keeps_the_ranks_in_step(launch, tiny_model):
    client = client_of(launch, start_processes(launch, tiny_model, "cpu", 2)[0])
    request = {"text": "The keeper", "max_tokens": 40, "ignore_eos": True, "sampling": {"seed": 1}}
    expected = client.generate(**request).digest
    for responses in range(12):
        neighbour = client.stream(**request)
        doomed = client.stream(text="the book " * 20 * responses + ".", ignore_eos=True)
        for _ in range(responses):
            next(doomed)
        doomed.cancel()
        assert Reply.collect(neighbour).digest == expected


def expect_failure_of_all(ranks, victim, how):
    """Every other rank exits with an error that says what happened, and so does a woken victim."""
    name = "the leader" if victim == 0 else f"rank {victim}"
    cause = "has been silent" if how == signal.SIGSTOP else "is lost"
    for rank in ranks[:victim] + ranks[victim + 1 :]:
        assert rank.process.wait(DEADLINE) == 1
        # A step's own deadline, or NCCL, may notice first.
        assert any(text in rank.log for text in (f"{name} {cause}", "are stuck", "NCCL failed"))
    ranks[victim].process.send_signal(signal.SIGCONT)
    assert ranks[victim].process.wait(DEADLINE) != 0


@on_every_device
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_losing_a_rank_in_mid_reply_fails_the_call_and_every_rank(launch, tmp_path, how, device):
    model = checkpoints.write_checkpoint(tmp_path, max_position_embeddings=16384)  # A long reply.
    ranks = start_processes(launch, model, device, 2, f"--rank-timeout={RANK_TIMEOUT}s")
    client = client_of(launch, ranks[0])
    stream = client.stream(text="The keeper", ignore_eos=True)
    next(stream), next(stream)
    ranks[1].process.send_signal(how)
    with pytest.raises(grpc.RpcError) as error:
        list(stream)
    assert error.value.code() == grpc.StatusCode.UNAVAILABLE
    expect_failure_of_all(ranks, 1, how)
    assert "will not stop" not in ranks[0].log  # Aborting the communicator freed rank 0.


@pytest.mark.parametrize(
    ("victim", "how"), [(2, signal.SIGKILL), (0, signal.SIGKILL), (0, signal.SIGSTOP)]
)
def test_losing_an_idle_rank_fails_every_rank(launch, tiny_model, victim, how):
    ranks = start_processes(launch, tiny_model, "cpu", 4, f"--rank-timeout={RANK_TIMEOUT}s")
    ranks[0].wait_ready()
    ranks[victim].process.send_signal(how)
    expect_failure_of_all(ranks, victim, how)


def test_the_leader_turns_away_whoever_differs_and_goes_on_waiting(launch, tiny_model, tmp_path):
    port = free_port()
    flags = ["--tp=2", f"--leader=127.0.0.1:{port}"]
    leader = launch.worker(tiny_model, *flags, wait=False)
    wait_until(lambda: "waiting for the other ranks" in leader.log, "the leader listens")
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    for model, change, complaint in [
        (checkpoints.write_checkpoint(tmp_path, seed=1), "--slices=4", "has a checkpoint with"),
        (tiny_model, "--slices=8", "has --slices 8, and the leader has --slices 4"),
        (tiny_model, "--tp=4", "has --tp 4, and the leader has --tp 2"),
    ]:
        misfit = launch.worker(model, *flags, "--rank=1", change, wait=False)
        assert misfit.process.wait(DEADLINE) == 1
        assert complaint in misfit.log
    launch.worker(tiny_model, *flags, "--rank=1")
    leader.wait_ready()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--tp=3", "--tp is 3, and must divide --slices"),
        ("--tp=0", "--tp is 0"),
        ("--rank=1", "--rank needs --leader"),
        ("--leader=127.0.0.1:1", "needs a --tp of 2"),
        ("--tp=2 --rank=2 --leader=127.0.0.1:1", "--rank is 2"),
        ("--tp=2 --leader=127.0.0.1", "--leader"),
        ("--tp=2 --leader=0.0.0.0:1", "--allow-unauthenticated"),
        ("--rank-timeout=0s", "--rank-timeout"),
    ],
)
def test_a_bad_flag_is_named(flags, complaint):
    result = run("reprise-worker", "--model=/absent", *flags.split())
    assert result.returncode == 2
    assert complaint in result.stderr
