"""A dump holds a prompt's ids."""

from support.programs import wait_until
from support.worker_peer import Peer, request


def test_a_dump_in_a_folder_that_others_can_read_is_still_private(launch, tiny_model, tmp_path):
    folder = tmp_path / "dumps"
    folder.mkdir(0o755)
    Peer(launch.worker(tiny_model, f"--kv-dump={folder}")).generate(request(request_id="r"))
    (dump,) = wait_until(lambda: list(folder.glob("*.tsv")), "it is written")
    assert dump.stat().st_mode & 0o777 == 0o600
