"""The promises of swapping that hold on both drivers. A test module imports them and gives the
fixture `job`, which runs tests/shim/swap/job.c."""

import pytest
from harness import read_events

LIMIT = 64 << 20
STATUS_FAULT = 3
NCCL_CALL = 3  # the `addr` of its `work` event
SAFE_JOBS = [
    "train",
    "leave_the_pattern",
    "read_through_hidden_table",
    "write_through_hidden_table_once",
    "write_through_uploaded_table",
    "write_out_of_turn",
    "write_from_graph",
]


def peak_held(folder):
    held = peak = 0
    for event in read_events(folder, "acquire", "release"):
        if event["mem"] == "device":
            held += event["size"] if event["ev"] == "acquire" else -event["size"]
            peak = max(peak, held)
    return peak


def moves(folder, *, demand):
    events = read_events(folder, "swap_out", "swap_in")
    return sum(event.get("demand", False) == demand for event in events)


def given_to_nccl_and_moved(folder):
    """How many blocks NCCL was given, and how often they were then evicted in the background. A
    move may still end during the call itself."""
    sizes, given, named, new, count, moved = {}, set(), set(), set(), 0, 0
    for event in read_events(folder, "alloc", "free", "access", "work", "swap_out"):
        kind, addr = event["ev"], event["addr"]
        if kind == "alloc":
            sizes[addr] = event["size"]
        elif kind == "free":
            given, new = given - {addr}, new - {addr}
        elif kind == "access":
            named.add(addr)
        elif kind == "work":
            given |= new
            new = named - given if addr == NCCL_CALL else set()
            count, named = count + len(new), set()
        elif not event.get("demand"):
            moved += any(addr < at + sizes[at] and at < addr + event["size"] for at in given)
    return count, moved


def test_the_job_does_not_fit_without_swap(job):
    assert "out of memory" in job("train", status=1, MEMPOOL_POOL="arena").stderr


@pytest.mark.parametrize("name", ["write_through_hidden_table", "write_from_graph"])
def test_spill_is_right_for_any_access(job, name, tmp_path):
    job(name, MEMPOOL_SWAP="spill")
    assert peak_held(tmp_path) <= LIMIT
    assert not read_events(tmp_path, "swap_out", "work")


@pytest.mark.parametrize("name", SAFE_JOBS)
def test_auto_moves_in_the_background_and_keeps_every_word(job, name, tmp_path):
    job(name, MEMPOOL_SWAP="auto", MEMPOOL_FREE="barrier")
    assert peak_held(tmp_path) <= LIMIT
    assert moves(tmp_path, demand=False) > 0


def test_a_block_that_a_capture_names_stays_on_the_device(job, tmp_path):
    named = int(job("name_in_a_capture", MEMPOOL_SWAP="auto").stdout)
    moved = read_events(tmp_path, "swap_out")
    assert moved
    assert not any(move["addr"] <= named < move["addr"] + move["size"] for move in moved)


def most_uses_on_the_host(folder):
    """Of one block, without a return. An access is recorded before the fetch that it causes."""
    uses, most = {}, 0
    for event in read_events(folder, "swap_out", "swap_in", "access"):
        if event["ev"] == "swap_out":
            uses[event["addr"]] = 0
        elif event["ev"] == "swap_in":
            uses.pop(event["addr"], None)
        elif event["addr"] in uses:
            most = max(most, uses[event["addr"]])
            uses[event["addr"]] += 1
    return most


def test_state_that_is_used_in_place_keeps_every_word(job, tmp_path):
    job("update_lasting_state", MEMPOOL_SWAP="auto")
    assert peak_held(tmp_path) <= LIMIT
    assert most_uses_on_the_host(tmp_path) > 0


def test_other_threads_keep_their_writes(job, tmp_path):
    assert "paused" not in job("share_with_threads", MEMPOOL_SWAP="auto").stderr
    assert moves(tmp_path, demand=True) > 0


@pytest.mark.parametrize(
    ("name", "unseen"),
    [("write_through_hidden_table", "read"), ("read_through_hidden_table", "fault")],
)
def test_an_unseen_access_that_cannot_be_served_faults_and_is_explained(job, name, unseen):
    done = job(name, status=STATUS_FAULT, MEMPOOL_SWAP="auto", MEMPOOL_SWAP_UNSEEN=unseen)
    assert done.stderr.count("swapping may have caused the illegal address") == 1


@pytest.mark.parametrize("name", ["write_through_uploaded_table", "write_out_of_turn"])
def test_seen_accesses_never_fault(job, name, tmp_path):
    job(name, MEMPOOL_SWAP="auto", MEMPOOL_SWAP_UNSEEN="fault")
    assert read_events(tmp_path, "swap_out"), "there was an evicted page to fault on"


@pytest.mark.parametrize("mode", ["spill", "auto"])
def test_past_the_cap_is_an_ordinary_failure(job, mode):
    job("run_out", MEMPOOL_SWAP=mode, MEMPOOL_SWAP_LIMIT="32M")


def test_a_kernel_that_waits_for_the_program_does_not_hang_it(job):
    done = job("outlast_a_waiting_kernel", MEMPOOL_SWAP="auto", MEMPOOL_FREE="barrier")
    assert "swapping is paused" in done.stderr


def test_auto_makes_way_for_the_drivers_own_memory(job, tmp_path):
    job("take_from_the_driver", MEMPOOL_SWAP="auto")
    assert peak_held(tmp_path) <= LIMIT


def test_auto_makes_way_for_the_drivers_pool(job):
    job("take_from_the_drivers_pool", MEMPOOL_SWAP="auto")


def test_memory_on_the_host_is_device_memory_to_the_program(job):
    job("look_like_device_memory", MEMPOOL_SWAP="spill")
