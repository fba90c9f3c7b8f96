"""lm-evaluation-harness, unchanged, on tasks of our own.

The model is a tiny one, or the folder that $REPRISE_EVALUATED_MODEL names.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support.checkpoints import TOKENIZER_SIZE, write_checkpoint
from support.http_client import metric
from support.judge import ALLOWED_RATIO
from support.programs import freeze, wait_until

PAIRS = "hot/cold early/late open/shut light/dark wet/dry first/last high/low full/empty"
OPPOSITES = [pair.split("/") for pair in PAIRS.split()]


def documents(**_):
    import datasets

    rows = [
        {
            "question": f'Question: What is the opposite of "{word}"?\nAnswer:',
            "choices": [
                f"It is {OPPOSITES[(i + shift) % len(OPPOSITES)][1]}." for shift in range(3)
            ],
        }
        for i, (word, _) in enumerate(OPPOSITES)
    ]
    return {"test": datasets.Dataset.from_list(rows)}


def tasks():
    shared = {
        "custom_dataset": documents,
        "test_split": "test",
        "num_fewshot": 0,
        "doc_to_text": "{{question}}",
    }
    choose = {
        "task": "choose",
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    write = {
        "task": "write",
        "output_type": "generate_until",
        "doc_to_target": "{{choices[0]}}",
        "generation_kwargs": {"until": ["\n\n"], "max_gen_toks": 8},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    return [shared | choose, shared | write]


def evaluate(backend, which, batch_size, **arguments):
    """The metrics, and each task's responses in the order of its documents."""
    import lm_eval
    from lm_eval.api.registry import get_model
    from lm_eval.tasks import TaskManager

    # Not simple_evaluate, which takes seconds to describe the machine.
    model = get_model(backend)(**arguments, batch_size=batch_size)
    run = lm_eval.evaluate(
        model, TaskManager(include_defaults=False).load(which), bootstrap_iters=0
    )
    responses = {
        task: [each["filtered_resps"] for each in sorted(samples, key=lambda s: s["doc_id"])]
        for task, samples in run["samples"].items()
    }
    return run["results"], responses


def log_likelihoods(run):
    return np.array([score for document in run[1]["choose"] for score, _ in document])


def test_results_do_not_depend_on_load_or_on_a_lost_worker_and_agree_with_transformers(
    launch, tmp_path
):
    # transformers would give a share of the probability to rows of the head that are no token.
    tiny = write_checkpoint(tmp_path / "tiny", vocab_size=TOKENIZER_SIZE)
    model = os.environ.get("REPRISE_EVALUATED_MODEL", str(tiny))
    victim, survivor = (launch.worker(model, "--model-name=m") for _ in range(2))
    scheduler = launch.scheduler(
        [victim, survivor], "--routing=round-robin", "--worker-timeout=10m"
    )
    service = {
        "base_url": f"{scheduler.url}/v1/completions",
        "model": "m",
        "tokenizer": model,
        "tokenizer_backend": "huggingface",
        "max_retries": 1,
    }
    calm = evaluate("local-completions", tasks(), 1, **service)

    def kill_once_it_has_requests():
        client = scheduler.client()
        wait_until(
            lambda: any(w.in_flight for w in client.workers() if w.address == victim.address),
            "it is busy",
        )
        victim.kill()

    freeze(victim.process.pid)
    with ThreadPoolExecutor() as threads:
        threads.submit(kill_once_it_has_requests)
        stormy = evaluate("local-completions", tasks(), 3, **service, num_concurrent=8)
    assert metric(scheduler, "reprise_scheduler_failovers_total") > 0
    assert stormy == calm
    assert len(calm[1]["write"]) == len(OPPOSITES)

    exact, rounded = (
        log_likelihoods(evaluate("hf", tasks()[:1], 8, pretrained=model, dtype=dtype, device="cpu"))
        for dtype in ("float32", "bfloat16")
    )
    ours, theirs = (
        np.sqrt(np.mean((each - exact) ** 2)) for each in (log_likelihoods(calm), rounded)
    )
    print(f"RMS distance from fp32: Reprise {ours:.4f}, transformers in bf16 {theirs:.4f}")
    assert ours <= ALLOWED_RATIO * theirs
