"""Out-of-memory advice: a job fails, does as it is told, and passes under the same cap."""

import re

import pytest
from harness import mempool, mempool_json
from on_gpu import python, run_on_gpu

# The job, the cause, and the words of the advice that the job's `follow` carries out. Without any,
# the job stays as it is and gets the variable that the advice names.
JOBS = [
    ("kept_losses", "growth", ".item()"),
    ("kept_outputs", "growth", "move it to the host"),
    ("regrown_buffer", "growth", "move it to the host"),
    ("long_batch", "abnormal_step", "cap or split"),
    ("retry_in_handler", "earlier_failure", "after the `except` block"),
    ("large_batch", "live_data", "use a smaller batch"),
    ("optimizer_temporaries", "live_data", "fused=True"),
    ("optimizer_state", "live_data", "SGD"),
    ("large_model", "live_data", "lower precision"),
    ("checkpoint", "mechanism", 'map_location="cpu"'),
    ("autocast", "mechanism", "cache_enabled=False"),
    ("fft_plans", "mechanism", "cufft_plan_cache.max_size = 4"),
    ("blas_workspaces", "mechanism", None),
    ("fragmentation", "fragmentation", None),
    ("library_request", "framework_cache", "empty_cache()"),
    ("memory_fraction", "framework_limit", "set_per_process_memory_fraction"),
]


@pytest.mark.parametrize(("job", "cause", "words"), JOBS, ids=[row[0] for row in JOBS])
def test_following_the_advice_makes_the_job_pass(tmp_path, job, cause, words):
    done = run_on_gpu(python("torch_advice.py", job), tmp_path, status=1, MEMPOOL_LIMIT="2G")
    print(mempool("peak", cwd=tmp_path, sim=False).stdout)
    failure = mempool_json("peak", cwd=tmp_path, sim=False)["failure"]
    assert cause == (failure["also"] if failure["cause"] == "limit" else failure["cause"])
    assert f"try: {failure['advice']}\n" in done.stderr

    settings = {} if words else dict(re.findall(r"([A-Z_]+)=(\S+)", failure["advice"]))
    assert settings or words in failure["advice"]
    command = python("torch_advice.py", job, *["follow"] * bool(words))
    run_on_gpu(command, tmp_path, MEMPOOL_LIMIT="2G", **settings)
