"""--audit-rate, against real workers in whose memory one bit of a weight is flipped."""

import re
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from support import stand_in_worker
from support.checkpoints import write_checkpoint
from support.http_client import metric
from support.programs import DEADLINE, reserved_port, wait_until
from support.protos import admin
from support.protos import worker as pb
from support.stand_in_worker import StandInWorker
from support.tenants import write_tenants
from support.worker_peer import Mirror, Peer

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
    # One at a time, since a reply that a verdict moves has two audits.
    for sent in range(1, peers + 2):
        scheduler.client().generate(**REQUEST, bypass_cache=True)
        wait_until(
            lambda n=sent: sum(audits(scheduler, o) for o in ("held", "mismatch", "skipped")) == n,
            "it is settled",
        )
    assert wait_until(lambda: draining(scheduler), "a worker is drained") == [faulty.address]
    assert audits(scheduler, "mismatch") and metric(
        scheduler, "reprise_scheduler_faulty_workers_total"
    )
    if peers > 0:
        assert scheduler.client().generate(**REQUEST).finish.worker != faulty.address


RESET = (grpc.StatusCode.INTERNAL, "Received RST_STREAM with error code 2")
NO_RESULT = (grpc.StatusCode.INTERNAL, "in any words")
REFUSED = (grpc.StatusCode.FAILED_PRECONDITION, "this worker lacks the adapter")


class NoResultError(Exception):
    pass


def fail(context, error):
    if error is NO_RESULT:
        raise NoResultError
    context.abort(*error)


class Scripted(StandInWorker):
    def Generate(self, request, context):
        try:
            yield from super().Generate(request, context)
        except NoResultError:
            yield pb.WorkerGenerateResponse(no_result={})
            context.abort(*NO_RESULT)


def recalls(scheduler):
    return metric(scheduler, "reprise_scheduler_kv_recalls_total")


def only_on(scheduler, worker, **request):
    """Generates while all other workers drain."""
    client = scheduler.client()
    others = [other.address for other in client.workers() if other.address != worker.address]
    for address in others:
        client.admin.DrainWorker(admin.DrainWorkerRequest(worker=address))
    reply = client.generate(**request)
    for address in others:
        client.admin.UndrainWorker(admin.UndrainWorkerRequest(worker=address))
    return reply


def test_kv_that_a_faulty_worker_gave_away_is_recalled_and_drains_no_other(launch, model, tmp_path):
    def start(name, *flags):
        store = [f"--kv-dir={tmp_path / name}", "--kv-disk-gb=0.1", "--kv-host-gb=0.01"]
        return launch.worker(model, "--threads=1", "--kv-cache-tokens=512", *store, *flags)

    def stored(name):
        return list((tmp_path / name).glob("*.kv"))

    with reserved_port() as port:
        faulty = start("faulty", f"--grpc-port={port}")
        misled, judge = start("misled"), start("judge")
        unaudited = launch.scheduler([faulty, misled, judge])
        right = only_on(unaudited, judge, **REQUEST, bypass_cache=True).digest
        flip_a_weight_bit(launch, faulty)
        only_on(unaudited, faulty, **REQUEST)
        fetched = only_on(unaudited, misled, **REQUEST, conversation_id="c")
        assert fetched.start.cached_tokens == 64 and fetched.digest != right
        wait_until(lambda: stored("faulty") and stored("misled"), "both have stored the chunk")
        faulty.kill()

        auditing = launch.scheduler([misled, judge], "--audit-rate=1")
        assert auditing.client().generate(**REQUEST).digest != right
        wait_until(lambda: audits(auditing, "mismatch"), "the audit is settled")
        wait_until(lambda: not Mirror(Peer(misled)).chunks, "every tier is empty")
        wait_until(lambda: not stored("misled"), "the files are gone")
        assert (draining(auditing), recalls(auditing)) == ([], 1)
        assert Mirror(Peer(misled)).records

        # Its store comes back on sound hardware, to a scheduler that has only heard of the recall.
        auditing.kill()
        mended = start("faulty", f"--grpc-port={port}")
        wait_until(lambda: not stored("faulty"), "it has caught up")
        states = unaudited.client().workers
        wait_until(lambda: {w.state for w in states()} == {admin.WORKER_STATE_READY}, "it serves")
        for worker in (mended, misled):
            cold, warm = (only_on(unaudited, worker, **REQUEST) for _ in range(2))
            assert (cold.start.cached_tokens, warm.start.cached_tokens) == (0, 64)
            assert cold.digest == warm.digest == right


@pytest.fixture
def stand_ins(model):
    workers = [Scripted(model, capabilities=[pb.CAPABILITY_SCORING]) for _ in range(3)]
    yield workers
    for worker in workers:
        worker.stop()


RIGHT, WRONG = [5] * 12, [6] * 12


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
                    fail(context, outcome)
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
        (3, [RIGHT, NO_RESULT, RIGHT], "checker"),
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
    assert ("only KV of its own" in scheduler.log) == (drained == "author")
    assert bool(recalls(scheduler)) == (drained is not None or outcomes[0] == WRONG)
    if drained:
        guilty, _ = runs[["author", "checker"].index(drained)]
        wait_until(lambda: guilty.draining, "it is drained")
        assert sum(worker.draining for worker in stand_ins) == 1


@pytest.mark.parametrize(
    ("count", "outcomes", "is_faulty"),
    [
        (3, [WRONG, RIGHT, RIGHT, RIGHT], False),
        (3, [WRONG, RIGHT, RIGHT, WRONG], True),
        (3, [WRONG, RIGHT, RIGHT, RESET], False),
        (2, [WRONG, RIGHT, RIGHT], False),
    ],
)
def test_a_worker_with_foreign_kv_answers_only_for_a_run_without_the_cache(
    launch, stand_ins, count, outcomes, is_faulty
):
    for worker in stand_ins:
        worker.foreign_kv = True
    runs = script_runs(stand_ins, outcomes)
    scheduler = launch.scheduler(stand_ins[:count], "--audit-rate=1")
    scheduler.client().generate(**REQUEST)
    wait_until(lambda: audits(scheduler, "mismatch"), "the audit is settled")
    author, _ = runs[0]
    assert len(runs) == len(outcomes) and runs[-1][0] is author
    assert [worker for worker in stand_ins if worker.faulty] == [author] * is_faulty
    assert recalls(scheduler) == 1 + is_faulty


def announce_a_recall(worker):
    """As if it had carried out another scheduler's order."""
    recall = {"tenant_tag": 2**64 - 1, "unix_ms": int(time.time() * 1000)}
    worker.publish(pb.CacheEvent(purged=recall))


def publish_and_wait(scheduler, worker, tokens):
    """Has it store the chunks of `tokens`. What it published before has then been heard too."""

    def cached():
        return {w.address: w.kv_cached_tokens for w in scheduler.client().workers()}[worker.address]

    before = cached()
    worker.publish(stand_in_worker.stored(stand_in_worker.chunk_keys(tokens)))
    wait_until(lambda: cached() > before, "the scheduler hears")


def audit_mismatches(scheduler, count, **request):
    for _ in range(count):
        before = audits(scheduler, "mismatch")
        scheduler.client().generate(**REQUEST, **request)
        wait_until(lambda n=before: audits(scheduler, "mismatch") > n, "the audit is settled")


@pytest.mark.parametrize(
    ("count", "outcomes"), [(1, [WRONG, RIGHT, RIGHT]), (2, [WRONG, RIGHT, WRONG])]
)
def test_a_fault_that_drains_nobody_does_not_recall_again_at_once(
    launch, stand_ins, count, outcomes
):
    for worker in stand_ins:
        worker.foreign_kv = count == 2
    script_runs(stand_ins, 3 * outcomes)
    scheduler = launch.scheduler(stand_ins[:count], "--audit-rate=1")
    audit_mismatches(scheduler, 3)
    assert (recalls(scheduler), draining(scheduler)) == (1, [])


def test_foreign_kv_excuses_no_second_wrong_reply_after_a_recall(launch, stand_ins):
    for worker in stand_ins:
        worker.foreign_kv = True
    runs = script_runs(stand_ins, 3 * [WRONG, RIGHT, RIGHT, RIGHT])
    scheduler = launch.scheduler(stand_ins, "--audit-rate=1", "--routing=longest-prefix")
    author = stand_ins[0]
    publish_and_wait(scheduler, author, REQUEST["tokens"]["ids"] + 200 * [3])

    # It has yet to carry out the recall, so the same KV may have misled it both times.
    audit_mismatches(scheduler, 2, conversation_id="c")
    assert not author.faulty
    announce_a_recall(author)
    publish_and_wait(scheduler, author, 100 * [4])
    audit_mismatches(scheduler, 1, conversation_id="c")
    assert [worker for worker, request in runs if not request.audit] == 3 * [author]
    assert [worker for worker in stand_ins if worker.faulty] == [author]


@pytest.mark.parametrize("obeys", [True, False])
def test_many_audits_of_one_faulty_worker_make_one_last_recall(launch, model, stand_ins, obeys):
    class Faulty(StandInWorker):
        def Drain(self, request, context):
            if not obeys:
                context.abort(grpc.StatusCode.UNAVAILABLE, "lost")
            return super().Drain(request, context)

    faulty, verdicts = Faulty(model, capabilities=[pb.CAPABILITY_SCORING]), threading.Event()
    judges = stand_ins[:2]
    stand_ins.append(faulty)
    faulty.script = WRONG
    for judge in judges:
        judge.script = RIGHT
        judge.before_token = lambda request, index, context: verdicts.wait(DEADLINE)
    scheduler = launch.scheduler([faulty, *judges], "--audit-rate=1", "--routing=longest-prefix")
    publish_and_wait(scheduler, faulty, REQUEST["tokens"]["ids"])
    for _ in range(4):
        assert scheduler.client().generate(**REQUEST).token_ids == WRONG
    faulty.draining = True
    wait_until(lambda: draining(scheduler), "every audit will blame it")
    verdicts.set()
    wait_until(lambda: audits(scheduler, "mismatch") == 4, "all are settled")
    assert scheduler.log.count("draining a faulty worker") == 4
    assert recalls(scheduler) == 1 + obeys


@pytest.mark.parametrize("hears_of_recalls", [False, True])
def test_after_a_recall_no_kv_is_fetched_from_a_worker_that_hears_of_none(
    launch, model, stand_ins, hears_of_recalls
):
    holder = StandInWorker(model, capabilities=[pb.CAPABILITY_PURGE_LOG] * hears_of_recalls)
    stand_ins.append(holder)
    other = stand_ins[0]
    scheduler = launch.scheduler([holder, other])
    scheduler.client().admin.DrainWorker(admin.DrainWorkerRequest(worker=holder.address))

    def source_of(tokens):
        publish_and_wait(scheduler, holder, tokens)
        scheduler.client().generate(tokens={"ids": tokens}, max_tokens=1)
        return other.requests[-1].prefix_source.address

    assert source_of(100 * [3]) == holder.address
    announce_a_recall(other)
    publish_and_wait(scheduler, other, 100 * [4])
    assert source_of(100 * [5]) == (holder.address if hears_of_recalls else "")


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


@pytest.mark.parametrize(("error", "is_faulty"), [(RESET, False), (NO_RESULT, True)])
def test_a_lone_worker_fails_its_known_answer_only_by_its_logits(
    launch, model, stand_ins, error, is_faulty
):
    class Lone(Scripted):
        def _generate(self, request, context):
            if request.score_from:
                fail(context, error)
            return super()._generate(request, context)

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
