"""--audit-rate, against real workers in whose memory one bit of a weight is flipped."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.checkpoints import write_checkpoint
from support.http_client import metric
from support.programs import wait_until
from support.protos import admin
from support.protos import worker as pb
from support.stand_in_worker import StandInWorker

MARK = 0x3CAB  # A weight of about 0.02, in bf16.
REQUEST = {"tokens": {"ids": list(range(3, 103))}, "max_tokens": 12, "sampling": {"seed": 1}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def mark(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][:64] = np.uint32(MARK << 16).view(np.float32)

    return write_checkpoint(tmp_path_factory.mktemp("models") / "tiny", edit=mark)


def places_of_marks(process, memory):
    """Where each long run of marks begins, in the anonymous memory that the process has touched."""
    mark = MARK.to_bytes(2, "little")
    mappings = Path(f"/proc/{process.pid}/smaps").read_text()
    pattern = r"^(\w+)-(\w+) rw-p \S+ \S+ 0 *(?:\[heap\])?\n(?:.*\n)*?Rss: *(\d+)"
    for begin, end, resident_kb in re.findall(pattern, mappings, re.M):
        size = int(end, 16) - int(begin, 16)
        if int(resident_kb) >= 40 and size <= 128 << 20:
            memory.seek(int(begin, 16))
            runs = re.finditer(mark * 512 + b"(?:%s)*" % mark, memory.read(size))
            yield from (int(begin, 16) + run.start() for run in runs)


def flip_a_weight_bit(launch, worker):
    """Loading leaves copies of weights behind, so it flips each back until one matters."""
    client = launch.scheduler([worker]).client()
    sound = client.generate(**REQUEST, bypass_cache=True).digest
    with open(f"/proc/{worker.process.pid}/mem", "r+b", buffering=0) as memory:
        for place in list(places_of_marks(worker.process, memory)):
            for value in (MARK ^ 0x40, MARK):
                memory.seek(place)
                memory.write(value.to_bytes(2, "little"))
                if value != MARK and client.generate(**REQUEST, bypass_cache=True).digest != sound:
                    return
    pytest.fail("no weight was found")


def audits(scheduler, outcome):
    return metric(scheduler, f'reprise_scheduler_audits_total{{outcome="{outcome}"}}')


def draining(scheduler):
    states = scheduler.client().workers()
    return [worker.address for worker in states if worker.state == admin.WORKER_STATE_DRAINING]


@pytest.fixture(scope="module")
def sound(launch_for_module, model):
    return [launch_for_module.worker(model, "--threads=1", "--metrics-port=0") for _ in range(2)]


def test_an_audit_runs_elsewhere_and_is_neither_billed_nor_cached(launch, sound):
    scheduler = launch.scheduler(sound, "--audit-rate=1")
    client = scheduler.client()
    reply = client.generate(**REQUEST, constraint={"regex": "[a-z]{200}"})
    wait_until(lambda: audits(scheduler, "held") == 1, "the reply is audited")
    (other,) = (worker for worker in sound if worker.address != reply.finish.worker)
    assert metric(other, 'reprise_worker_rows_total{phase="prefill"}') == 100 + 11
    assert metric(other, "reprise_worker_prompt_tokens_total") == 0
    assert metric(scheduler, "reprise_scheduler_prompt_tokens_total") == 100
    assert {w.address: w.kv_cached_tokens for w in client.workers()}[other.address] == 0


@pytest.mark.parametrize("peers", [0, 1, 2])
def test_a_worker_with_one_weight_bit_flipped_is_found_and_drained(launch, model, sound, peers):
    faulty = launch.worker(model, "--threads=1", "--kv-cache-tokens=512")
    flip_a_weight_bit(launch, faulty)
    scheduler = launch.scheduler(
        [faulty, *sound[:peers]], "--audit-rate=1", "--routing=round-robin"
    )
    for _ in range(peers + 1):
        scheduler.client().generate(**REQUEST, bypass_cache=True)
    wait_until(
        lambda: sum(audits(scheduler, o) for o in ("held", "mismatch", "skipped")) == peers + 1,
        "all are settled",
    )
    assert wait_until(lambda: draining(scheduler), "a worker is drained") == [faulty.address]
    assert audits(scheduler, "mismatch") and metric(
        scheduler, "reprise_scheduler_faulty_workers_total"
    )
    if peers > 0:
        assert scheduler.client().generate(**REQUEST).finish.worker != faulty.address


@pytest.fixture
def stand_ins(model):
    workers = [StandInWorker(model, capabilities=[pb.CAPABILITY_SCORING]) for _ in range(3)]
    yield workers
    for worker in workers:
        worker.stop()


@pytest.mark.parametrize(
    ("count", "right", "drained"),
    [
        # Whether the reply, the second run and the third give the right answer.
        (3, [False, True, True], "author"),
        (3, [True, False, True], "checker"),
        (2, [False, True, True], "author"),
        (2, [True, False, True], None),  # One worker's word against another's.
        (1, [False, True, True], None),  # The last is kept.
    ],
)
def test_only_proof_drains_a_worker(launch, stand_ins, count, right, drained):
    runs = []

    def script_of(worker):
        def before_token(request, index, context):
            if index == 0:
                worker.script = [5 if right[len(runs)] else 6] * 12
                runs.append((worker, request))

        return before_token

    for worker in stand_ins:
        worker.before_token = script_of(worker)
    scheduler = launch.scheduler(stand_ins[:count], "--audit-rate=1")
    scheduler.client().generate(**REQUEST)
    wait_until(lambda: audits(scheduler, "mismatch"), "the audit is settled")
    assert [(request.audit, request.tenant) for _, request in runs] == [
        (False, "default"),
        (True, ""),
        (True, ""),
    ]
    assert len({worker for worker, _ in runs}) == count
    assert metric(scheduler, "reprise_scheduler_faulty_workers_total") == bool(drained)
    if drained:
        guilty, _ = runs[["author", "checker"].index(drained)]
        wait_until(lambda: guilty.draining, "it is drained")
        assert sum(worker.draining for worker in stand_ins) == 1


def test_the_rate_is_a_share_of_replies(launch, stand_ins):
    scheduler = launch.scheduler(stand_ins[:2], "--audit-rate=0.25")
    client = scheduler.client()
    for _ in range(120):
        client.generate(**REQUEST | {"max_tokens": 1})
    # A fair draw leaves these bounds once in a million times.
    assert 8 <= sum(request.audit for w in stand_ins for request in w.requests) <= 55
