"""libmempool-host.so, with no GPU, over each allocator."""

import pytest
from harness import BUILD, SANITIZED, SHIM, mempool_json, read_events, run

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer must be the first malloc")

HOST = BUILD / "libmempool-host.so"
LARGE = 100_000
JEMALLOC = "libjemalloc.so.2"


@pytest.fixture(params=["", JEMALLOC, "libtcmalloc_minimal.so.4"], ids=lambda a: a or "glibc")
def play(stage, request):
    def play(scene, **settings):
        settings = {"LD_PRELOAD": f"{HOST} {SHIM} {request.param}"} | settings
        command = [stage.programs / "host_actor", scene]
        done = run(command, cwd=stage.folder, sim=False, MEMPOOL_TRACE="t.jsonl", **settings)
        assert "cannot be preloaded" not in done.stderr
        return done

    return play


def changes(path):
    """Sizes, negative for frees, after checking that each free follows its own allocation."""
    live, found = {}, []
    for event in read_events(path, "alloc", "free"):
        assert event["mem"] == "host"
        if event["ev"] == "alloc":
            assert live.setdefault(event["addr"], event) is event
            found.append(event["size"])
        else:
            assert live.pop(event["addr"])["size"] == event["size"]
            found.append(-event["size"])
    return found


def test_every_call_is_traced_once(stage, play):
    play("every-call")
    sizes = [LARGE + extra for extra in (1, 2, 3, 4, 5, 6, 8, 32)]
    assert sorted(changes(stage.trace)) == sorted(sizes + [-size for size in sizes])
    assert all(event["stack"] for event in stage.events("alloc"))
    assert mempool_json("stats", stage.trace)["allocs"] == 0  # that figure is the devices'


def test_small_blocks_start_nothing(stage, play):
    assert play("small-only").stderr == ""
    assert list(stage.folder.iterdir()) == []


def test_threshold_can_be_set(stage, play):
    play("every-call", MEMPOOL_HOST_MIN=LARGE + 8)
    assert sorted(changes(stage.trace)) == [-LARGE - 32, -LARGE - 8, LARGE + 8, LARGE + 32]


def test_realloc_is_followed_across_the_threshold_and_through_failure(stage, play):
    play("resize")
    assert changes(stage.trace) == [LARGE, -LARGE, *[50 * LARGE, -50 * LARGE] * 2]
    assert [event["mem"] for event in stage.events("oom")] == ["host"]


def test_our_own_memory_is_not_traced(stage, play):
    play("many-blocks")
    assert changes(stage.trace) == [LARGE] * 5000 + [-LARGE] * 5000


def test_children_forked_under_load_start_with_an_empty_ledger(stage, play):
    assert len(play("fork-under-load").stderr.splitlines()) == 1
    # On a busy machine, a child may claim t.jsonl before its parent does.
    *children, parent = sorted(map(changes, stage.folder.glob("t*.jsonl")), key=len)
    assert len(parent) > 40_000
    assert children == [[2 * LARGE, -2 * LARGE]] * 40


def test_our_threads_do_not_keep_a_finished_program_alive(stage, play):
    assert play("pthread-exit").stdout == "flushed at exit"
    assert stage.events()[-1]["ev"] == "end"


def test_allocator_that_comes_first_is_pointed_out(stage):
    command = [stage.programs / "host_actor", "every-call"]
    done = run(command, cwd=stage.folder, sim=False, LD_PRELOAD=f"{JEMALLOC} {HOST} {SHIM}")
    (line,) = done.stderr.splitlines()
    assert "another malloc comes first" in line
