"""Workers whose device holds a single history, so that every other one lies in a lower tier."""

from support.programs import free_port
from support.protos import worker as pb
from support.worker_peer import Peer, request

CRAMPED = ["--threads=1", "--kv-cache-tokens=256", "--metrics-port=0"]
# A penalty reads the tokens that a page carries, so they must come back with it.
PENALISED = pb.ResolvedSampling(temperature=1, top_p=1, repetition_penalty=3, seed=1)


def history(first, **fields):
    """Three chunks and a little: as much as the workers here hold on their device."""
    return request(200, first, sampling=PENALISED, top_logprobs=1, **fields)


def cramped_worker(launch, model, *flags, processes=1):
    """With several `processes`, each is one rank."""
    if processes == 1:
        return Peer(launch.worker(model, *CRAMPED, *flags))
    group = [*CRAMPED, f"--tp={processes}", f"--leader=127.0.0.1:{free_port()}", *flags]
    for rank in range(1, processes):
        launch.worker(model, *group, f"--rank={rank}", wait=False)
    return Peer(launch.worker(model, *group))


def stop(peer):
    peer.channel.close()  # The worker would give an open one time to end.
    assert peer.server.stop() == 0
