import pytest
from support.stand_in_worker import StandInWorker


@pytest.fixture(scope="module")
def stand_in_for_module(tiny_model):
    yield from _stand_ins(tiny_model)


@pytest.fixture
def stand_in(tiny_model):
    """Makes stand-in workers that last for one test."""
    yield from _stand_ins(tiny_model)


def _stand_ins(default_folder):
    made = []

    def make(folder=default_folder, **options):
        made.append(StandInWorker(folder, **options))
        return made[-1]

    yield make
    for worker in made:
        worker.stop()
