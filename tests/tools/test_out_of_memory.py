"""Each cause of a failure is told apart, in traces shaped as PyTorch leaves them."""

import pytest
from harness import mempool, mempool_json
from traces import GIB, MIB, Trace

SEGMENT = {"owner": "torch", "framework": True}
DEVICE_BYTES = 16 * GIB


class Job(Trace):
    def __init__(self, **start):
        super().__init__(total=DEVICE_BYTES, **start)
        self.held = 0

    def segment(self, size, *tensors, **fields):
        """A segment of PyTorch's with `tensors`, as (size, line), at its start."""
        self.held += size
        addr = self.alloc(size, **SEGMENT, **fields)[1]["addr"]
        for tensor_size, line in tensors:
            self.tensor(tensor_size, line, addr=addr, capture=fields.get("capture", False))
            addr += tensor_size

    def refuse(self, size, free=None, **fields):
        free = DEVICE_BYTES - self.held if free is None else free
        self.begin("oom", size, "train.py:99 in step", block=free, **fields)

    def fail_tensor(self, size, **fields):
        for _ in range(2):
            self.refuse(size, **SEGMENT, **fields)
        self.refuse(size, for_tensor=True, **SEGMENT, **fields)


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(job):
        result = mempool_json("peak", job.save(tmp_path / "job.jsonl", status=1))
        assert result["at"] == "failure"
        return result["failure"]

    return diagnose


def full_of_data():
    job = Job()
    job.segment(12 * GIB, (12 * GIB, "model.py:20"))
    job.segment(3 * GIB + 900 * MIB, (3 * GIB + 700 * MIB, "train.py:5"))
    return job


def test_live_data(diagnose):
    job = full_of_data()
    job.fail_tensor(2 * GIB)
    failure = diagnose(job)
    assert (failure["cause"], failure["also"]) == ("live_data", None)
    assert [line["line"] for line in failure["lines"]] == [
        "model.py:20 in main",
        "train.py:5 in main",
    ]
    assert (failure["request"]["number"], failure["request"]["bytes"]) == (99, 2 * GIB)


def test_a_little_fragmentation_on_a_full_device_comes_second(diagnose):
    job = full_of_data()
    job.fail_tensor(256 * MIB)
    failure = diagnose(job)
    assert (failure["cause"], failure["also"]) == ("live_data", "fragmentation")


def test_fragmentation_blames_the_small_tensors_that_pin_segments(diagnose, tmp_path):
    job = Job()
    job.segment(7 * GIB, (7 * GIB, "model.py:20"))
    for _ in range(8):
        job.segment(GIB, (2 * MIB, "metrics.py:7"))
    job.fail_tensor(2 * GIB)
    failure = diagnose(job)
    assert failure["cause"] == "fragmentation" and "expandable_segments" in failure["advice"]
    assert [(line["file"], line["bytes"]) for line in failure["pinning_lines"]] == [
        ("metrics.py", 8 * (GIB - 2 * MIB))
    ]
    text = mempool("peak", tmp_path).stdout
    assert text.index("metrics.py:7") < text.index("model.py:20")


def test_expandable_segments_are_not_advised_to_those_who_have_them(diagnose):
    job = Job()
    job.segment(15 * GIB, (10 * GIB, "model.py:20"), via="vmm")
    pages = job.alloc(GIB, via="vmm", **SEGMENT)
    job.refuse(20 * MIB, free=0, **SEGMENT)
    job.free(pages)
    job.refuse(2 * GIB, for_tensor=True, **SEGMENT)
    failure = diagnose(job)
    assert (failure["cause"], failure["free_bytes"]) == ("fragmentation", GIB)
    assert "expandable" not in failure["advice"]


def test_in_expandable_segments_scattered_tensors_are_blamed_for_their_pages(diagnose):
    job, base, page = Job(), 2**44, 20 * MIB
    for _ in range(800):
        job.segment(page, via="vmm")
    for i in range(400):
        job.tensor(page, "model.py:20", addr=base + i * page)
        job.tensor(2 * MIB, "metrics.py:7", addr=base + (500 + 3 * i) * page)
    job.fail_tensor(2 * GIB)
    failure = diagnose(job)
    first = failure["pinning_lines"][0]
    assert (failure["cause"], first["file"]) == ("fragmentation", "metrics.py")
    assert first["bytes"] == pytest.approx(400 * 18 * MIB, rel=0.01)


def test_a_cache_that_a_library_could_not_use(diagnose):
    job = Job()
    job.segment(6 * GIB, (6 * GIB, "model.py:20"))
    job.segment(10 * GIB - 100 * MIB)
    job.refuse(512 * MIB, owner="nccl")
    failure = diagnose(job)
    assert (failure["cause"], failure["request"]["owner"]) == ("framework_cache", "nccl")
    assert "empty_cache" in failure["advice"]


def test_graph_pools(diagnose):
    job = Job()
    job.segment(9 * GIB, (9 * GIB, "model.py:20"))
    job.segment(6 * GIB, (MIB, "serve.py:4"), capture=True)
    job.fail_tensor(2 * GIB)
    assert diagnose(job)["cause"] == "graph_pools"


def test_another_process_of_the_run_is_named(tmp_path):
    job, neighbour = Job(rank=0), Job(rank=1, pid=7)
    neighbour.segment(11 * GIB, (11 * GIB, "serve.py:1"))
    job.segment(4 * GIB, (4 * GIB, "model.py:20"))
    job.fail_tensor(2 * GIB, free=GIB)
    job.save(tmp_path / "a.jsonl", status=1)
    neighbour.save(tmp_path / "b.jsonl")
    failure = mempool_json("peak", tmp_path)["failure"]
    assert (failure["cause"], failure["other_processes_bytes"]) == ("other_process", 11 * GIB)
    assert "11.00 GiB  rank 1" in mempool("peak", tmp_path).stdout


def test_pytorchs_own_cap_is_not_mistaken_for_a_full_device(diagnose):
    job = Job()
    job.segment(GIB, (MIB, "model.py:19"))
    job.refuse(20 * GIB, **SEGMENT)  # a retry, long before
    job.segment(4 * GIB, (4 * GIB, "model.py:20"))
    job.refuse(2 * GIB, for_tensor=True, **SEGMENT)
    assert diagnose(job)["cause"] == "framework_limit"


def test_a_request_larger_than_the_device(diagnose):
    job = Job()
    job.fail_tensor(4000 * GIB)
    assert diagnose(job)["cause"] == "too_large"


def test_the_drivers_own_memory(diagnose):
    job = Job()
    for handle in range(1, 31):
        job.begin("context", 512 * MIB, addr=handle)
    job.refuse(2 * GIB, free=GIB)
    assert diagnose(job)["cause"] == "driver"


def test_advice_on_the_drivers_memory_follows_its_largest_part(diagnose):
    job = Job()
    job.begin("context", 512 * MIB, addr=1)
    job.begin("code", 14 * GIB, addr=1, via="local")
    job.refuse(2 * GIB, free=GIB)
    assert "local arrays" in diagnose(job)["advice"]


def test_the_drivers_memory_does_not_fill_mempool_limit(diagnose):
    job = Job(limit=64 * MIB)
    job.begin("context", 512 * MIB, addr=1)
    job.alloc(60 * MIB, "a.py:1")
    job.refuse(8 * MIB, by_limit=True)
    assert diagnose(job)["also"] == "live_data"


def test_under_a_limit_a_device_with_room_means_the_limit(diagnose):
    job = Job(limit=64 * MIB)
    job.refuse(8 * MIB)
    assert diagnose(job)["cause"] == "limit"


def test_a_running_program_that_went_on_after_a_failure_is_shown_at_its_peak(tmp_path):
    job = full_of_data()
    job.fail_tensor(2 * GIB)
    assert mempool_json("peak", job.save(tmp_path / "a", status=None))["at"] == "failure"
    job.t += 60 * 10**9
    job.tensor(MIB)
    assert mempool_json("peak", job.save(tmp_path / "a", status=None))["at"] == "peak"


def test_it_cannot_tell_inside_blocks(diagnose):
    job = Job()
    job.alloc(15 * GIB, owner="jax", framework=True)
    job.refuse(2 * GIB, free=GIB, owner="nccl")
    failure = diagnose(job)
    assert failure["cause"] == "only_blocks" and "can't tell" in failure["explanation"]
    assert "XLA_" in failure["advice"]


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_it_cannot_tell_when_the_device_had_room(diagnose, memory):
    job = Job()
    job.refuse(GIB, mem=memory)
    failure = diagnose(job)
    assert failure["cause"] == "unknown" and "can't tell" in failure["explanation"]


def test_a_retry_that_worked_is_no_failure_even_if_the_program_fails_later(tmp_path):
    job = full_of_data()
    job.refuse(GIB, **SEGMENT)
    job.tensor(MIB)
    job.save(tmp_path / "a.jsonl", status=1)
    assert mempool_json("peak", tmp_path)["at"] == "peak"
    assert "no request failed" in mempool("peak", "--at", "failure", tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("line", "fields", "at"),
    [
        ("train.py:99 in step", {}, "peak"),
        ("train.py:120 in save_and_quit", {}, "failure"),
        ("train.py:99 in step", {"tid": 2}, "failure"),
        ("train.py:99 in step", {"owner": "nccl", "framework": False}, "failure"),
    ],
)
def test_only_its_own_retry_makes_up_for_the_failure_of_a_cache(tmp_path, line, fields, at):
    job, cache = Job(), {"owner": "cupy", "framework": True, "tid": 1}
    job.refuse(GIB, free=0, **cache)
    job.alloc(GIB, line, **cache | fields)
    assert mempool_json("peak", job.save(tmp_path / "a.jsonl", status=1))["at"] == at


def test_under_a_cap_the_advice_also_says_how_to_fit(diagnose):
    job = Job(limit=4 * GIB)
    job.segment(4 * GIB, (4 * GIB, "train.py:1"))
    job.fail_tensor(GIB, by_limit=True)
    assert "to fit under it, reduce the memory" in diagnose(job)["advice"]
