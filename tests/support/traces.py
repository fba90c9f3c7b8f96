"""Made-up traffic, in the format that `reprise simulate` reads."""

import itertools
import json
import random

BLOCK = 512


def _write(path, requests):
    """Each request is its time in seconds, and its prompt's blocks."""
    lines = (
        {
            "timestamp": round(seconds * 1000),
            "input_length": len(blocks) * BLOCK,
            "output_length": 200,
            "hash_ids": blocks,
        }
        for seconds, blocks in sorted(requests)
    )
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def write_chats(path):
    """Half an hour behind one system prompt. Most users ask once, and the rest keep coming back."""
    draw, fresh, requests = random.Random(0), itertools.count(1), []
    for _ in range(3000):
        seconds = draw.uniform(0, 1800)
        blocks = [0, *itertools.islice(fresh, draw.randint(4, 40))]
        requests.append((seconds, blocks))
        chance_of_return = 0.3
        while draw.random() < chance_of_return:
            chance_of_return = 0.7
            seconds += 10 + draw.expovariate(1 / 120)
            blocks = [*blocks, *itertools.islice(fresh, draw.randint(1, 3))]
            requests.append((seconds, blocks))
    return _write(path, requests)


def write_questions_on_documents(path):
    """Single questions, each after one of 800 long documents, of which a few are popular."""
    draw, fresh = random.Random(0), itertools.count()
    documents = [list(itertools.islice(fresh, draw.randint(8, 60))) for _ in range(800)]
    weights = [1 / (rank + 10) for rank in range(len(documents))]
    asked = draw.choices(documents, weights, k=4000)
    return _write(path, [(draw.uniform(0, 1000), [*blocks, next(fresh)]) for blocks in asked])
