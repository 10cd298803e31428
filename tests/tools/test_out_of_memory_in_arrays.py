"""A failure in or beside the cache of CuPy, JAX or TensorFlow is worded for that framework."""

import pytest
from harness import mempool, mempool_json
from traces import GIB, Trace


def preallocated(owner, *arrays):
    """12 of 16 GiB are the framework's, with `arrays` as (offset, size) in GiB."""
    job = Trace(total=16 * GIB)
    start = job.alloc(12 * GIB, owner=owner, framework=True, segment=True)[1]["addr"]
    for offset, size in arrays:
        job.tensor(size * GIB, "job.py:3", addr=start + offset * GIB, owner=owner)
    return job


def diagnose(job, folder, size, **fields):
    job.begin("oom", size, "job.py:9", block=4 * GIB, **fields)
    return mempool_json("peak", job.save(folder / "job.jsonl", status=1))["failure"]


@pytest.mark.parametrize(
    ("owner", "title", "way_out"),
    [
        ("jax", "JAX's cache", "XLA_PYTHON_CLIENT_PREALLOCATE"),
        ("cupy", "CuPy's cache", "free_all_blocks"),
        ("tensorflow", "TensorFlow's cache", "TF_FORCE_GPU_ALLOW_GROWTH"),
    ],
)
@pytest.mark.parametrize("for_torch", [False, True])
def test_anothers_failure_is_put_down_to_the_cache(owner, title, way_out, for_torch, tmp_path):
    job, asker = preallocated(owner, (0, 1)), {"owner": "nccl"}
    if for_torch:
        job.begin("oom", 6 * GIB, "job.py:9", block=4 * GIB, owner="torch", framework=True)
        asker = {"owner": "torch", "for_tensor": True}
    failure = diagnose(job, tmp_path, 6 * GIB, **asker)
    assert failure["cause"] == "framework_cache"
    assert failure["explanation"].startswith(f"{title}: it keeps 11.00 GiB")
    assert way_out in failure["advice"]


def test_free_bytes_between_arrays_are_fragmentation(tmp_path):
    job = preallocated("jax", (3, 1), (7, 1))
    failure = diagnose(job, tmp_path, 5 * GIB, owner="jax", for_tensor=True)
    assert (failure["cause"], failure["also"]) == ("framework_limit", "fragmentation")
    assert "expandable" not in failure["advice"]


def test_fit_refuses_arrays(tmp_path):
    paths = [preallocated("jax", (0, n)).save(tmp_path / f"{n}.jsonl") for n in (1, 2)]
    done = mempool("fit", "--size", "24G", "--batch", "1,2", *paths, status=2)
    assert "models only PyTorch's allocator" in done.stderr


@pytest.mark.parametrize("owner", ["torch", "jax", "rmm"])
def test_traced_arrays_give_no_all_clear_for_another_cache(owner, tmp_path):
    job = preallocated("cupy", (0, 1))
    job.alloc(GIB, owner=owner, framework=True)
    assert "only the blocks" in mempool("leaks", job.save(tmp_path / "job.jsonl")).stdout
