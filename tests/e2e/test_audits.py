"""--audit-rate, against real workers in whose memory one bit of a weight is flipped."""

import re
from pathlib import Path

import grpc
import numpy as np
import pytest
from support.checkpoints import write_checkpoint
from support.http_client import metric
from support.programs import wait_until
from support.protos import admin
from support.protos import worker as pb
from support.stand_in_worker import StandInWorker
from support.tenants import write_tenants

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


RIGHT, WRONG = [5] * 12, [6] * 12
RESET = (grpc.StatusCode.INTERNAL, "Received RST_STREAM with error code 2")
NOT_FINITE = (grpc.StatusCode.INTERNAL, "the model's logits at position 99 are not finite")
REFUSED = (grpc.StatusCode.FAILED_PRECONDITION, "this worker lacks the adapter")


def script_runs(workers, outcomes, before_run=lambda runs: None):
    """Each call gets the next outcome: ids or an error. Returns their workers and requests."""
    runs = []

    def script_of(worker):
        def before_token(request, index, context):
            if index == 0:
                outcome = outcomes[len(runs)]
                runs.append((worker, request))
                before_run(runs)
                if isinstance(outcome, tuple):
                    context.abort(*outcome)
                worker.script = outcome

        return before_token

    for worker in workers:
        worker.before_token = script_of(worker)
    return runs


@pytest.mark.parametrize(
    ("count", "outcomes", "drained"),
    [
        # Of the reply, the second run and the third.
        (3, [WRONG, RIGHT, RIGHT], "author"),
        (3, [RIGHT, WRONG, RIGHT], "checker"),
        (3, [RIGHT, NOT_FINITE, RIGHT], "checker"),
        (2, [WRONG, RIGHT, RIGHT], "author"),
        (2, [RIGHT, WRONG, RIGHT], None),  # One worker's word against another's.
        (1, [WRONG, RIGHT, RIGHT], None),  # The last is kept.
    ],
)
def test_only_proof_drains_a_worker(launch, stand_ins, count, outcomes, drained):
    runs = script_runs(stand_ins, outcomes)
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
    assert ("cached KV is wrong" in scheduler.log) == (drained == "author")
    if drained:
        guilty, _ = runs[["author", "checker"].index(drained)]
        wait_until(lambda: guilty.draining, "it is drained")
        assert sum(worker.draining for worker in stand_ins) == 1


@pytest.mark.parametrize(
    ("count", "outcomes", "verdict"),
    [
        (3, [RIGHT, RESET, RIGHT], "held"),
        (3, [RIGHT, REFUSED, REFUSED, RIGHT], "held"),
        (2, [RIGHT, RESET, RESET], "skipped"),
        (2, [WRONG, REFUSED, RIGHT, RIGHT], "mismatch"),  # The last that is able is kept.
    ],
)
def test_a_run_that_breaks_off_goes_to_another_worker_and_blames_none(
    launch, stand_ins, count, outcomes, verdict
):
    runs = script_runs(stand_ins, outcomes)
    scheduler = launch.scheduler(stand_ins[:count], "--audit-rate=1")
    scheduler.client().generate(**REQUEST)
    wait_until(lambda: audits(scheduler, verdict), "the audit is settled")
    assert len(runs) == len(outcomes) and len({worker for worker, _ in runs}) == count
    assert metric(scheduler, "reprise_scheduler_faulty_workers_total") == 0


@pytest.mark.parametrize(("error", "is_faulty"), [(RESET, False), (NOT_FINITE, True)])
def test_a_lone_worker_fails_its_known_answer_only_by_its_logits(
    launch, model, stand_ins, error, is_faulty
):
    class Lone(StandInWorker):
        def Generate(self, request, context):
            if request.score_from:
                context.abort(*error)
            return super().Generate(request, context)

    known = {"prompt": [3, 4], "logits_hashes": [1]}
    worker = Lone(model, capabilities=[pb.CAPABILITY_SCORING], known_answer=known)
    stand_ins.append(worker)
    scheduler = launch.scheduler([worker], "--audit-rate=1")
    scheduler.client().generate(**REQUEST)
    wait_until(lambda: audits(scheduler, "mismatch" if is_faulty else "held"), "it is settled")
    assert metric(scheduler, "reprise_scheduler_faulty_workers_total") == is_faulty


def test_a_worker_that_drains_during_its_audit_is_still_told_that_it_is_faulty(launch, stand_ins):
    def drain_the_author(runs):
        if len(runs) == 2:
            runs[0][0].draining = True
            wait_until(lambda: draining(scheduler), "the scheduler hears")

    runs = script_runs(stand_ins, [WRONG, RIGHT, RIGHT], drain_the_author)
    scheduler = launch.scheduler(stand_ins, "--audit-rate=1")
    scheduler.client().generate(**REQUEST)
    wait_until(lambda: runs[0][0].faulty, "it is told")


def test_a_verdict_spares_the_process_that_took_the_faulty_ones_address(launch, model, stand_ins):
    def replace_the_author(runs):
        if len(runs) == 3:
            author, _ = runs[0]
            author.stop()
            stand_ins.append(StandInWorker(model, port=author.port, device="new"))
            wait_until(lambda: "new" in [w.device for w in client.workers()], "it joins")

    script_runs(stand_ins, [WRONG, RIGHT, RIGHT], replace_the_author)
    scheduler = launch.scheduler(stand_ins, "--audit-rate=1")
    client = scheduler.client()
    client.generate(**REQUEST)
    wait_until(lambda: audits(scheduler, "mismatch"), "the audit is settled")
    assert "a faulty worker has left" in scheduler.log
    assert metric(scheduler, "reprise_scheduler_faulty_workers_total") == 0


def test_each_workers_part_of_a_moved_reply_is_audited_against_it(launch, stand_ins):
    authors = []

    def script_of(worker):
        def before_token(request, index, context):
            is_first_part = not request.audit and not request.generated
            worker.script = WRONG if is_first_part else RIGHT
            if is_first_part and index == 5:
                authors.append(worker)
                context.abort(grpc.StatusCode.UNAVAILABLE, "lost")

        return before_token

    for worker in stand_ins:
        worker.before_token = script_of(worker)
    scheduler = launch.scheduler(stand_ins, "--audit-rate=1")
    assert scheduler.client().generate(**REQUEST).token_ids == WRONG[:5] + RIGHT[5:]
    wait_until(lambda: audits(scheduler, "held") and audits(scheduler, "mismatch"), "both end")
    assert wait_until(lambda: [w for w in stand_ins if w.faulty], "one is drained") == authors


def test_a_reply_that_paused_on_one_worker_is_audited_whole_and_once(launch, stand_ins, tmp_path):
    def before_token(request, index, context):
        if index == 0 and request.prompt == [4]:
            context.add_callback(hog.cancel)
        if request.prompt == [3] or (index == 256 and not request.generated):
            wait_until(lambda: not context.is_active(), "the scheduler ends the call")

    worker = stand_ins[0]
    worker.before_token = before_token
    tenants = write_tenants(tmp_path / "t", a={"tokens_per_minute": 300})
    scheduler = launch.scheduler([worker], "--audit-rate=1", tenants)
    client = scheduler.client("a-key")
    # Each is granted 256 tokens, and the quota has no more while the first holds its own.
    hog = client.stream(tokens={"ids": [3]}, max_tokens=257)
    next(hog)
    client.generate(tokens={"ids": [4]}, max_tokens=257)
    wait_until(lambda: audits(scheduler, "held"), "it is audited")
    calls = [(r.audit, r.check_from, len(r.generated)) for r in worker.requests[1:]]
    assert calls == [(False, 0, 0), (False, 0, 256), (True, 0, 257)]


def test_the_rate_is_a_share_of_replies(launch, stand_ins):
    scheduler = launch.scheduler(stand_ins[:2], "--audit-rate=0.25")
    client = scheduler.client()
    for _ in range(120):
        client.generate(**REQUEST | {"max_tokens": 1})
    # A fair draw leaves these bounds once in a million times.
    assert 8 <= sum(request.audit for w in stand_ins for request in w.requests) <= 55
