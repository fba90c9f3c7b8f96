"""The MTP layer against PyTorch, and its drafts on a model that is trained here."""

import copy
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import TOKENIZER_SIZE
from support.devices import on_every_device
from support.judge import ALLOWED_RATIO_WITH_SELECTION, edit_tensors
from support.mtp_reference import TINY_GLM, GlmWithMtp
from support.programs import free_port, run
from support.quantise import to_fp8, to_nvfp4, write_quantised
from support.worker_peer import Peer

PROMPTS = torch.randint(TOKENIZER_SIZE, (6, 80), generator=torch.Generator().manual_seed(0))
UNRUN = 4  # dump_logits keeps the model from this many tokens of each prompt.
# No measurement supports a closer limit for this layer on CUDA.
ALLOWED_RATIOS = {"cpu": ALLOWED_RATIO_WITH_SELECTION, "cuda": 1.5}
MTP = f"model.layers.{TINY_GLM['num_hidden_layers']}"


@torch.no_grad()
def reference_logits(model):
    """[prompt, row, id]. Past the model's states, the layer goes on from its own."""
    states = model.states(PROMPTS[:, :-UNRUN])
    for _ in range(UNRUN):
        drafted = model.mtp_states(states, PROMPTS[:, 1 : states.shape[1] + 1])
        states = torch.cat([states, drafted[:, -1:]], dim=1)
    return model.logits(drafted)[..., :TOKENIZER_SIZE].float().numpy()


def our_logits(folder, device):
    lines = "\n".join(" ".join(map(str, prompt)) for prompt in PROMPTS.tolist())
    result = run("dump_logits", folder, device, folder / "logits", "mtp", stdin=lines)
    assert (result.returncode, result.stderr) == (0, "")
    return np.fromfile(folder / "logits", np.float32).reshape(len(PROMPTS), -1, TOKENIZER_SIZE)


class MtpJudge:
    def __init__(self, folder):
        narrow = GlmWithMtp().eval().round_to_bf16()
        self.folder = narrow.write(folder)
        self.truth = reference_logits(copy.deepcopy(narrow).float())
        self.bf16_error = self.error(reference_logits(narrow))

    def error(self, logits):
        return np.sqrt(np.square(logits - self.truth).mean(axis=-1))

    def ratio(self, device, folder=None):
        """Our median error over bf16's, in whichever kind of row it is worst.

        In the first rows a stray key would weigh most, and the last are drafts upon drafts.
        """
        error = self.error(our_logits(folder or self.folder, device))
        kinds = {"all": slice(None), "first": slice(4), "chained": slice(1 - UNRUN, None)}
        ratios = {
            kind: np.median(error[:, rows]) / np.median(self.bf16_error[:, rows])
            for kind, rows in kinds.items()
        }
        print(device, *(f"{kind}={ratio:.2f}" for kind, ratio in ratios.items()))
        assert np.isfinite(error).all()
        return max(ratios.values())


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return MtpJudge(tmp_path_factory.mktemp("mtp"))


@on_every_device
def test_logits_are_as_accurate_as_bf16(judge, device):
    assert PROMPTS.shape[1] > 3 * TINY_GLM["index_topk"]
    assert judge.ratio(device) <= ALLOWED_RATIOS[device]


@on_every_device
@pytest.mark.parametrize(
    ("tensor", "change"),
    [
        ("eh_proj.weight", lambda weight: weight.roll(TINY_GLM["hidden_size"], dims=1)),
        ("self_attn.indexer.weights_proj.weight", torch.neg),
        ("mlp.experts.1.down_proj.weight", torch.zeros_like),
    ],
    ids=["halves swapped", "selection reversed", "expert lost"],
)
def test_a_planted_fault_exceeds_the_bound(judge, tensor, change, device, tmp_path):
    faulty = shutil.copytree(judge.folder, tmp_path / "faulty")
    edit_tensors(faulty, f"{MTP}.{tensor}", change)
    assert judge.ratio(device, faulty) > ALLOWED_RATIOS[device]


@on_every_device
@pytest.mark.parametrize("quantise", [to_fp8, to_nvfp4])
@pytest.mark.parametrize("kept", [(), ("eh_proj.weight",)])
def test_a_quantised_layer_gives_the_bits_of_what_pytorch_widens_it_to(
    judge, quantise, kept, device, tmp_path
):
    narrow, wide = write_quantised(judge.folder, tmp_path, quantise, kept)
    logits = our_logits(narrow, device)
    assert logits.tobytes() == our_logits(wide, device).tobytes()
    assert np.corrcoef(logits.ravel(), judge.truth.ravel())[0, 1] > 0.5


@pytest.mark.parametrize(
    ("removed", "draft", "complaint"),
    [
        ("", "mtp", "--draft is mtp, and this model has no MTP layer"),
        ("", "auto", None),
        ("hnorm", "auto", f"the weights lack {MTP}.hnorm.weight"),
        ("hnorm", "ngram", None),
    ],
)
def test_a_missing_layer_matters_only_where_it_is_needed(
    judge, removed, draft, complaint, launch, tmp_path
):
    folder = shutil.copytree(judge.folder, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    kept = {name: t for name, t in tensors.items() if not name.startswith(f"{MTP}.{removed}")}
    save_file(kept, folder / "model.safetensors")
    if complaint:
        result = run("reprise-worker", f"--model={folder}", f"--draft={draft}", "--grpc-port=0")
        assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr
    else:
        assert "no use for" not in launch.worker(folder, f"--draft={draft}").log


# The trained model counts through these ids in a shuffled order. A reply repeats none of them, so
# n-grams could draft nothing.
CYCLE = 10 + torch.randperm(128, generator=torch.Generator().manual_seed(0))
PROMPT_TOKENS, REPLY_TOKENS = 65, 60


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = GlmWithMtp(num_hidden_layers=1, initializer_range=0.02)
    # The layer is not shown the token, so it is right only if it gets the right state.
    blind = torch.arange(model.eh_proj.in_features) >= model.eh_proj.out_features
    model.eh_proj.weight.data *= blind
    model.eh_proj.weight.register_hook(lambda gradient: gradient * blind)
    # Attention stays as it is, and small, so that short texts teach what holds for long ones.
    for name, parameter in model.named_parameters():
        parameter.requires_grad = "self_attn" not in name
        if "o_proj" in name:
            parameter.data *= 0.1
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    texts = CYCLE[(torch.arange(0, len(CYCLE), 2)[:, None] + torch.arange(7)) % len(CYCLE)]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, more would only wait for each other.
    for _ in range(40):
        states, loss = model.states(texts[:, :2]), 0
        for depth in range(4):
            if depth > 0:
                states = model.mtp_states(states, texts[:, depth : depth + 2])
            targets = texts[:, depth + 1 : depth + 3]
            loss += torch.nn.functional.cross_entropy(model.logits(states).mT, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.set_num_threads(threads)
    return model.round_to_bf16().write(tmp_path_factory.mktemp("trained"))


class Service:
    def __init__(self, launch, worker):
        self.worker = worker.wait_ready()
        self.client = launch.scheduler([worker]).client()

    def ask(self, temperature=0):
        """The reply, and how many drafts it ran and kept."""
        before = Peer(self.worker).metrics()
        reply = self.client.generate(
            tokens={"ids": CYCLE[:PROMPT_TOKENS].tolist()},
            max_tokens=REPLY_TOKENS,
            sampling={"temperature": temperature, "seed": 3},
            ignore_eos=True,
        )
        after = Peer(self.worker).metrics()
        names = ("drafted_tokens_total", "accepted_tokens_total")
        return reply, tuple(after[name] - before[name] for name in names)


def start(launch, model, device, *flags):
    flags = [f"--device={device}", "--threads=1", "--slots=4", "--metrics-port=0", *flags]
    shared = ["--share-gpu"] if device == "cuda" else []
    return launch.worker(model, *flags, *shared, wait=False)


@on_every_device
def test_drafts_are_accepted_and_change_no_answer(trained, device, launch):
    leader = f"--leader=127.0.0.1:{free_port()}"
    start(launch, trained, device, "--tp=2", leader, "--rank=1")
    settings = [["--draft=off"], [], ["--draft=mtp", "--tp=4"], ["--tp=2", leader]]
    workers = [start(launch, trained, device, "--tp=1", *flags) for flags in settings]
    plain, *drafting = (Service(launch, worker) for worker in workers)
    for temperature in (0, 1):
        expected, _ = plain.ask(temperature)
        counts = set()
        for service in drafting:
            reply, drafts = service.ask(temperature)
            assert reply.start.cached_tokens == (64 if temperature else 0)
            assert reply.start.fingerprint == expected.start.fingerprint
            assert reply.digest == expected.digest
            counts.add(drafts)
        ((drafted, accepted),) = counts
        print(f"temperature {temperature}: {accepted:.0f} of {drafted:.0f} drafts kept")
        assert accepted > REPLY_TOKENS / 2


@on_every_device
def test_drafting_resumes_from_the_disk_on_other_ranks(trained, device, launch, tmp_path):
    answers = []
    for ranks, cached_tokens in [(1, 0), (4, 64)]:
        flags = [f"--tp={ranks}", f"--kv-dir={tmp_path}", "--kv-disk-gb=1"]
        service = Service(launch, start(launch, trained, device, *flags))
        reply, drafts = service.ask()
        assert reply.start.cached_tokens == cached_tokens
        assert service.worker.stop() == 0
        answers.append((reply.digest, drafts))
    assert answers[0] == answers[1]


def test_ranks_must_agree_on_the_layer(trained, launch):
    flags = ["--tp=2", f"--leader=127.0.0.1:{free_port()}"]
    start(launch, trained, "cpu", *flags)
    result = run(
        "reprise-worker", f"--model={trained}", "--device=cpu", *flags, "--rank=1", "--draft=off"
    )
    assert result.returncode == 1
    assert "rank 1 has a --draft that loads no MTP layer" in result.stderr
