"""EAGLE-3 and DFlash drafters against PyTorch, and their drafts through real workers."""

import copy
import functools
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import checkpoints, counting_drafters
from support.checkpoints import TOKENIZER_SIZE
from support.devices import on_every_device
from support.drafter_reference import DFlash, Eagle3, run_model
from support.judge import edit_tensors
from support.programs import run
from support.worker_peer import Peer

PROMPTS = torch.randint(TOKENIZER_SIZE, (6, 72), generator=torch.Generator().manual_seed(0))
UNRUN = 4  # For EAGLE-3, dump_logits keeps the model from this many tokens of each prompt.
# As for the MTP layer. The median of a few rows spreads further than a whole model's error.
ALLOWED_RATIOS = {"cpu": 1.25, "cuda": 1.5}

MODEL = checkpoints.tiny_config(
    "qwen3",
    num_hidden_layers=8,
    hidden_size=64,
    intermediate_size=128,
    num_attention_heads=2,
    num_key_value_heads=1,
)
# It has ids past the tokenizer's last, and the mask is one of those, as Qwen3's is.
REDUCED = torch.randperm(MODEL["vocab_size"], generator=torch.Generator().manual_seed(0))
REDUCED = REDUCED[:192].sort().values
MASK = TOKENIZER_SIZE + 5
# Unlike the model's, so that no setting can be taken from the wrong config.
OWN_SHAPE = {"num_attention_heads": 8, "num_key_value_heads": 2, "intermediate_size": 192}
WIDE_HEADS = {"head_dim": 128, "rms_norm_eps": 0.01}
FULL, SLIDING = "full_attention", "sliding_attention"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def eagle3(*taps, **options):
    return functools.partial(Eagle3, taps=taps or None, drafts=UNRUN, **options)


def dflash(*taps, **options):
    return functools.partial(DFlash, taps=taps, mask_token_id=MASK, **options)


# How each is made, and how it is written.
CASES = {
    "eagle3 pickled": (
        eagle3(vocabulary=REDUCED, **OWN_SHAPE),
        functools.partial(Eagle3.write_as_published, architecture="LlamaForCausalLM", pickled=True),
    ),
    "eagle3 published": (
        eagle3(1, 3, 7, attention_bias=True, rope_scaling=LLAMA3_ROPE, **WIDE_HEADS),
        Eagle3.write_as_published,
    ),
    "eagle3 speculators": (
        eagle3(
            *(1, 4, 6),
            model_type="qwen3",
            vocabulary=REDUCED,
            own_embedding=True,
            norm_before_residual=True,
            norm_before_fc=True,
            layer_types=[SLIDING],
            sliding_window=12,
        ),
        Eagle3.write_for_speculators,
    ),
    "eagle3.1 speculators": (
        eagle3(own_head=True, fc_norm=True, norm_output=True, **OWN_SHAPE),
        Eagle3.write_for_speculators,
    ),
    "dflash published": (dflash(2, 3, 5, 7, block_size=16), DFlash.write_as_published),
    "dflash published, sliding": (
        dflash(
            *(1, 6),
            block_size=4,
            num_hidden_layers=3,
            layer_types=[SLIDING, FULL, SLIDING],
            sliding_window=12,
            attention_bias=True,
            **WIDE_HEADS,
        ),
        DFlash.write_as_published,
    ),
    "dflash speculators": (
        dflash(
            *(2, 4, 5),
            block_size=5,
            model_type="llama",
            vocabulary=REDUCED,
            sample_from_anchor=True,
            layer_types=[FULL, SLIDING],
            sliding_window=12,
            sliding_window_non_causal=True,
            **OWN_SHAPE,
        ),
        DFlash.write_for_speculators,
    ),
}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On a busy machine, more would only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def randomise(parameters):
    """Gains start as ones, which would hide one that is dropped or misplaced."""
    for name, parameter in parameters.items():
        is_gain = parameter.ndim == 1 and not name.endswith("bias")
        torch.nn.init.normal_(parameter, float(is_gain), 0.3 if parameter.ndim == 1 else 0.1)
        parameter.data = parameter.data.bfloat16()


class DrafterJudge:
    """Its logits are [prompt, anchor, draft, id]. EAGLE-3 has one draft to a row."""

    def __init__(self, case, model, model_folder, folder):
        make, write = CASES[case]
        torch.manual_seed(0)
        narrow = make(model)
        randomise(narrow.own_parameters())
        self.model_folder, self.folder = model_folder, write(narrow, folder)
        self.ids = narrow.vocabulary[narrow.vocabulary < TOKENIZER_SIZE].numpy()
        self.truth = self.reference_logits(copy.deepcopy(narrow).float())
        self.bf16_error = self.error(self.reference_logits(narrow))

    @torch.no_grad()
    def reference_logits(self, drafter):
        taps, _ = run_model(drafter.model, PROMPTS, drafter.taps)
        states = drafter(taps, PROMPTS, torch.arange(1, PROMPTS.shape[1]))
        if isinstance(drafter, Eagle3):
            # From the last anchor that has the model's taps, it goes on from its own states.
            states = torch.cat([states[:, :-UNRUN, 0], states[:, -UNRUN]], dim=1)[:, :, None]
        return drafter.logits(states)[..., : len(self.ids)].float().numpy()

    def our_logits(self, device, folder):
        lines = "\n".join(" ".join(map(str, prompt)) for prompt in PROMPTS.tolist())
        output = folder.with_suffix(".logits")
        arguments = [self.model_folder, device, output, f"drafter={folder}"]
        result = run("dump_logits", *arguments, stdin=lines)
        assert (result.returncode, result.stderr) == (0, "")
        logits = np.fromfile(output, np.float32).reshape(*self.truth.shape[:-1], TOKENIZER_SIZE)
        output.unlink()
        assert (np.delete(logits, self.ids, axis=-1) < -1e4).all()
        return logits[..., self.ids]

    def error(self, logits):
        return np.sqrt(np.square(logits - self.truth).mean(axis=-1))

    def ratio(self, device, folder=None):
        """Our median error over bf16's, in whichever kind of row it is worst.

        At the first anchors a stray key would weigh most. EAGLE-3's last are drafts upon drafts.
        """
        error = self.error(self.our_logits(device, folder or self.folder))
        kinds = {
            "all": np.s_[:],
            "first anchors": np.s_[:, :4],
            "last anchors": np.s_[:, 1 - UNRUN :],
            "first draft": np.s_[:, :, 0],
            "last draft": np.s_[:, :, -1],
        }
        ratios = {
            kind: np.median(error[rows]) / np.median(self.bf16_error[rows])
            for kind, rows in kinds.items()
        }
        worst = error.max() / self.bf16_error.max()
        print(device, *(f"{kind}={ratio:.2f}," for kind, ratio in ratios.items()), f"{worst=:.2f}")
        assert np.isfinite(error).all()
        # No median sees a fault in a few rows, such as those at a page's edge.
        return max(*ratios.values(), worst / 2)


@pytest.fixture(scope="module")
def judge_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**MODEL)
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomise(dict(model.named_parameters()))
    model.save_pretrained(folder)
    checkpoints.write_text_files(folder)
    return functools.cache(
        lambda case: DrafterJudge(case, model, folder, tmp_path_factory.mktemp("drafter"))
    )


def altered(folder, scratch, changes):
    """A copy with other values in config.json. A dict is merged into the one that is there."""
    folder = shutil.copytree(folder, scratch / "altered")
    config = json.loads((folder / "config.json").read_bytes())
    for key, value in changes.items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@on_every_device
@pytest.mark.parametrize("case", CASES)
def test_logits_are_as_accurate_as_bf16(judge_of, case, device):
    assert judge_of(case).ratio(device) <= ALLOWED_RATIOS[device]


FAULTS = {
    "a wrong tap": (
        "eagle3 published",
        {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 3, 6]}},
    ),
    "a chain from unnormed states": ("eagle3.1 speculators", {"norm_output": False}),
    "a wrong tap for a block": ("dflash speculators", {"aux_hidden_state_layer_ids": [2, 4, 6]}),
    "a causal block": ("dflash speculators", {"sliding_window_non_causal": False}),
    "a window too wide by one": ("dflash published, sliding", {"sliding_window": 13}),
    "the last token for a mask": (
        "dflash published, sliding",
        {"dflash_config": {"mask_token_id": TOKENIZER_SIZE - 1}},
    ),
}


@on_every_device
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_exceeds_the_bound(judge_of, fault, device, tmp_path):
    case, changes = FAULTS[fault]
    judge = judge_of(case)
    assert judge.ratio(device, altered(judge.folder, tmp_path, changes)) > ALLOWED_RATIOS[device]


def refusal(judge, folder, *flags):
    flags = [f"--model={judge.model_folder}", f"--draft-model={folder}", *flags]
    result = run("reprise-worker", *flags, "--device=cpu", "--grpc-port=0")
    assert result.returncode in (1, 2), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("case", "changes", "complaint"),
    [
        ("eagle3 published", {"num_hidden_layers": 2}, "num_hidden_layers"),
        ("eagle3 published", {"hidden_size": 128}, "hidden_size"),
        ("eagle3 speculators", {"target_hidden_size": 128}, "target_hidden_size"),
        ("dflash published", {"vocab_size": 512}, "vocab_size"),
        ("eagle3 speculators", {"eagle_aux_hidden_state_layer_ids": [1, 4, 9]}, "layer_ids"),
        ("eagle3 speculators", {"eagle_aux_hidden_state_layer_ids": [4, 1, 6]}, "layer_ids"),
        ("dflash speculators", {"aux_hidden_state_layer_ids": [-1, 4, 5]}, "layer_ids"),
        ("dflash published", {"dflash_config": {"target_layer_ids": [1, 2, 4, 8]}}, "layer_ids"),
        ("dflash published", {"dflash_config": {"target_layer_ids": [1, 2, 2, 6]}}, "layer_ids"),
        ("dflash published", {"dflash_config": {"mask_token_id": 416}}, "mask_token_id"),
        ("dflash published", {"dflash_config": {"markov_rank": 8}}, "markov_rank"),
        ("eagle3 speculators", {"speculators_model_type": "peagle"}, "peagle"),
        ("eagle3 speculators", {"transformer_layer_config": {"model_type": "gemma"}}, "gemma"),
    ],
    ids=str,
)
def test_a_config_that_cannot_be_honoured_is_refused(judge_of, case, changes, complaint, tmp_path):
    judge = judge_of(case)
    assert complaint in refusal(judge, altered(judge.folder, tmp_path, changes))


@pytest.mark.parametrize(
    ("case", "name", "change"),
    [
        ("eagle3 published", "midlayer.gate.weight", lambda _: torch.ones(4, 64).bfloat16()),
        ("dflash published", "markov_head.weight", lambda _: torch.ones(4, 64).bfloat16()),
        ("dflash published", "hidden_norm.weight", lambda _: None),
        ("dflash published", "fc.weight", lambda weight: weight[:, 64:].contiguous()),
        ("eagle3 speculators", "d2t", lambda _: None),
        ("eagle3 speculators", "d2t", lambda offsets: offsets + MODEL["vocab_size"]),
    ],
    ids=["unused", "unused in dflash", "missing", "too narrow", "no map", "map out of range"],
)
def test_a_tensor_that_does_not_fit_is_refused(judge_of, case, name, change, tmp_path):
    judge = judge_of(case)
    folder = altered(judge.folder, tmp_path, {})
    tensors = load_file(folder / "model.safetensors")
    if (tensor := change(tensors.pop(name, None))) is not None:
        tensors[name] = tensor
    save_file(tensors, folder / "model.safetensors")
    assert name in refusal(judge, folder)


def test_a_separate_embedding_for_the_mask_is_refused(judge_of, tmp_path):
    judge = judge_of("dflash published")
    folder = altered(judge.folder, tmp_path, {})
    (folder / "mask_embedding.pt").touch()
    assert "mask_embedding.pt is not supported" in refusal(judge, folder)


def test_a_model_is_not_taken_for_a_drafter(judge_of):
    judge = judge_of("dflash published")
    assert "EAGLE-3" in refusal(judge, judge.model_folder)


@pytest.mark.parametrize("draft", ["off", "ngram", "mtp"])
def test_a_drafter_is_refused_beside_another_way_to_draft(judge_of, draft):
    judge = judge_of("dflash published")
    assert "--draft-model" in refusal(judge, judge.folder, f"--draft={draft}")


# One token past a chunk, so that the first drafts rest on rows from the cache.
PROMPT_TOKENS, REPLY_TOKENS = 65, 60
PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.3, "frequency_penalty": 0.2}
NO_DIGITS = {"regex": "[ -/:-~]{400}"}
REQUESTS = {
    "greedy": {"sampling": {"temperature": 0}},
    "sampled": {"sampling": {"temperature": 1.1, "seed": 5} | PENALTIES},
    "constrained": {"sampling": {"temperature": 0}, "constraint": NO_DIGITS},
}
each_kind = pytest.mark.parametrize("kind", ["eagle3", "dflash"])


class Counting:
    """The folders of the model that counts and of its drafters."""

    def __init__(self, folder):
        self.model = folder / "model"
        self.model.mkdir()
        model, self.cycle = counting_drafters.write_model(self.model)
        self.drafters = {
            "eagle3": counting_drafters.eagle3(model, self.cycle).write_for_speculators(
                folder / "eagle3"
            ),
            "dflash": counting_drafters.dflash(model).write_as_published(folder / "dflash"),
        }


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    return Counting(tmp_path_factory.mktemp("counting"))


class Service:
    def __init__(self, launch, counting, device, *flags):
        flags = [f"--device={device}", "--threads=1", "--slots=4", "--metrics-port=0", *flags]
        shared = ["--share-gpu"] if device == "cuda" else []
        self.cycle = counting.cycle
        self.worker = launch.worker(counting.model, "--tp=1", *flags, *shared)
        self.client = launch.scheduler([self.worker]).client()

    def generate(self, request, first=0):
        prompt = {"ids": self.cycle[first : first + PROMPT_TOKENS]}
        return self.client.generate(tokens=prompt, max_tokens=REPLY_TOKENS, **REQUESTS[request])

    def ask(self, *requests):
        """The replies to requests that are sent at once, and how many drafts ran and were kept."""
        before = Peer(self.worker).metrics()
        with ThreadPoolExecutor(len(requests)) as pool:
            replies = list(pool.map(self.generate, requests, range(0, 100, 13)))
        after = Peer(self.worker).metrics()
        names = ("drafted_tokens_total", "accepted_tokens_total")
        return replies, tuple(after[name] - before[name] for name in names)


def answers(replies):
    return [(reply.start.fingerprint, reply.digest, reply.token_ids) for reply in replies]


@on_every_device
@each_kind
def test_drafts_are_kept_and_change_no_answer(counting, kind, device, launch):
    plain = Service(launch, counting, device, "--draft=off")
    drafter = f"--draft-model={counting.drafters[kind]}"
    drafting = [Service(launch, counting, device, drafter, f"--tp={tp}") for tp in (1, 4)]
    counted = counting.cycle[PROMPT_TOKENS:][:REPLY_TOKENS]
    # The last are more than there are slots.
    for requests in [*([name] for name in REQUESTS), [*REQUESTS] * 2]:
        expected, _ = plain.ask(*requests)
        # The draws and the constraint do lead the model astray, so drafts are also rejected.
        assert (expected[0].token_ids == counted) == (requests[0] == "greedy")
        counts = set()
        for service in drafting:
            replies, (drafted, kept) = service.ask(*requests)
            print(f"{requests}: {kept:.0f} of {drafted:.0f} drafts kept")
            assert answers(replies) == answers(expected)
            assert kept > drafted / 2 and kept > len(requests) * REPLY_TOKENS / 3
            assert (kept == drafted) == (requests == ["greedy"])
            counts.add((drafted, kept))
        assert len(counts) == 1 or len(requests) > 1


@on_every_device
@each_kind
def test_drafting_resumes_from_the_disk_only_with_the_same_drafter(
    counting, kind, device, launch, tmp_path
):
    def ask(*flags):
        disk = [f"--kv-dir={tmp_path / 'kv'}", "--kv-disk-gb=1"]
        service = Service(launch, counting, device, *disk, *flags)
        (reply,), drafts = service.ask("greedy")
        assert service.worker.stop() == 0
        return reply.start.cached_tokens, reply.digest, drafts

    own = counting.drafters[kind]
    cached, digest, (drafted, kept) = ask(f"--draft-model={own}")
    assert (cached, kept) == (0, drafted) and kept > REPLY_TOKENS / 2
    # A drafter is known by what it holds, and not by where it lies.
    moved = shutil.copytree(own, tmp_path / "moved")
    assert ask(f"--draft-model={moved}", "--tp=4") == (64, digest, (drafted, kept))
    assert ask("--draft=off") == (64, digest, (0, 0))
    edit_tensors(moved, "v_proj.weight", torch.neg)
    assert ask(f"--draft-model={moved}")[:2] == (0, digest)


@on_every_device
@each_kind
def test_verify_passes_with_a_drafter(counting, kind, device):
    flags = [f"--draft-model={counting.drafters[kind]}", f"--device={device}", "--threads=1"]
    result = run("reprise", "verify", "--model", counting.model, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^ok +trained drafts +[1-9]", result.stdout, re.MULTILINE)
