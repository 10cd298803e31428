"""mempool replay: its totals, its advice, and the files that it takes and refuses."""

import gzip
import json
import lzma
import random

import pytest
from harness import mempool, mempool_json
from traces import GIB, MIB, Trace

POOLS = ["auto", "fine", "arena", "plan", "round", "naive", "off"]
CLEAN = "op,id,bytes\nalloc,1,3000000\nalloc,2,1024\nfree,1,3000000\nalloc,3,3000000\n"


def write_csv(tmp_path, rows):
    path = tmp_path / "job.csv"
    path.write_text("op,id,bytes\n" + "".join(f"{op},{name},{size}\n" for op, name, size in rows))
    return path


def comb(teeth=16, size=64 * MIB):
    """Frees every other block, then asks for all that memory in one piece."""
    rows = [("alloc", i, size) for i in range(2 * teeth)]
    rows += [("free", i, size) for i in range(0, 2 * teeth, 2)]
    return [*rows, ("alloc", "big", teeth * size)]


@pytest.mark.parametrize(
    ("pool", "held", "driver_allocs"),
    [
        ("fine", 4 * MIB + 1024, 2),
        ("round", 4 * MIB + 4096, 2),
        ("naive", 4 * MIB + 4096, 2),
        ("arena", 6 * MIB, 3),
        ("off", 4 * MIB + 1024, 3),
    ],
)
def test_blocks_count_as_the_driver_rounds_them(pool, held, driver_allocs):
    result = mempool_json("replay", "--pool", pool, "-", input=CLEAN)
    assert (result["allocs"], result["peak_live_bytes"]) == (3, 3001024)
    assert (result["peak_held_bytes"], result["driver_allocs"]) == (held, driver_allocs)
    assert result["driver_bytes"] == held + (4 * MIB if pool == "off" else 0)
    assert result["hit_rate"] == pytest.approx(0 if pool == "off" else 1 / 3, abs=1e-3)


def test_a_plan_ends_up_holding_only_the_peak(tmp_path):
    step = [("alloc", "a", 80 * MIB), ("alloc", "b", 60 * MIB), ("free", "a", "")]
    step += [("alloc", "c", 84 * MIB), ("free", "b", ""), ("free", "c", "")]
    result = mempool_json("replay", "--plan", "auto", write_csv(tmp_path, step * 100))
    assert (result["pool"], result["final_held_bytes"]) == ("plan", 144 * MIB)
    assert result["planned_allocs"] > 200


def test_a_plan_with_another_pool_is_refused():
    done = mempool("replay", "--plan", "auto", "--pool", "fine", "-", input=CLEAN, status=2)
    assert "MEMPOOL_PLAN=auto needs the arena" in done.stderr


def test_pool_options_shape_the_replay():
    result = mempool_json("replay", "--pool", "naive", "--page-size", "64K", "-", input=CLEAN)
    assert result["peak_held_bytes"] == 4 * MIB + 65536


def test_every_pool_is_shown_and_the_default_kept_unless_one_is_better(tmp_path):
    text = mempool("replay", "-", input=CLEAN).stdout
    assert [line.split()[0] for line in text.splitlines()[3:10]] == POOLS
    assert "Keep the default" in text.splitlines()[-1]
    assert max(map(len, text.splitlines())) <= 100
    rounded_up = [("alloc", i, MIB + 1) for i in range(200)]
    result = mempool_json("replay", write_csv(tmp_path, rounded_up))
    assert result["recommended"] == "MEMPOOL_POOL=arena"


@pytest.mark.parametrize("pool", POOLS)
def test_least_limit_is_enough_and_less_is_not(tmp_path, pool):
    generator = random.Random(7)
    rows, live = [], []
    for name in range(300):
        live.append((name, generator.randrange(1, 20 * MIB)))
        rows.append(("alloc", *live[-1]))
        if len(live) > 20:
            rows.append(("free", *live.pop(generator.randrange(len(live)))))
    replay = [
        "replay",
        *(["--plan", "auto"] if pool == "plan" else ["--pool", pool]),
        write_csv(tmp_path, rows),
    ]
    least = mempool_json(*replay)["least_limit_bytes"]
    assert mempool_json(*replay, "--limit", least)["peak_held_bytes"] <= least
    refused = mempool(*replay, "--limit", least - MIB, "--json", status=1)
    assert not json.loads(refused.stdout)["finished"]
    assert "doesn't fit under the limit" in refused.stderr


def test_job_larger_than_the_device_has_no_limit(tmp_path):
    done = mempool("replay", write_csv(tmp_path, [("alloc", 1, 81 * GIB)]), status=1)
    assert "No pool fits" in done.stdout
    assert "doesn't fit on the device" in done.stderr


def test_job_that_fills_the_device_may_finish_only_without_a_limit(tmp_path):
    """A limit changes where `auto` puts these blocks, and the last then finds no room."""
    mib = [11, 30985, 23, 85, 121, 783, 421, 259, 15509, 621, 3, 52268, 3, 223, 28352]
    frees_before = {11: [5, 7, 8, 3, 1], 14: [4, 2]}
    rows = []
    for name, size in enumerate(mib):
        rows += [("free", old, "") for old in frees_before.get(name, [])]
        rows.append(("alloc", name, size * MIB))
    replay = ["replay", "--pool", "auto", write_csv(tmp_path, rows)]
    result = mempool_json(*replay)
    assert result["finished"] and result["least_limit_bytes"] is None
    assert mempool(*replay).stdout.split()[-1] == "none"
    assert "doesn't fit on the device" in mempool(*replay, "--limit", "80G", status=1).stderr


SAME_AS_CLEAN = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "semicolons": CLEAN.replace(",", ";").replace("3000000", "3.000.000").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "title and empty rows": ("Job 7,,\n\n" + CLEAN.replace("\n", "\n,,\n\n")).encode(),
    "thousands and decimals": CLEAN.replace("3000000", '"3,000,000"')
    .replace("24", "24.0")
    .encode(),
    "numpy": CLEAN.replace("3000000", "3.000000000000000000e+06").encode(),
    "capitals and spaces": CLEAN.upper().replace(",", " , ").rstrip().encode(),
    "other columns": b'bytes,note,id,op\n3000000,"a\nb",x,alloc\n1024,,y,alloc\n,,x,free\n'
    b"3000000,,x,alloc\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_csv_as_people_save_it_gives_the_same_result(tmp_path, form):
    path = tmp_path / "saved"
    path.write_bytes(SAME_AS_CLEAN[form])
    assert mempool_json("replay", path) == mempool_json("replay", "-", input=CLEAN)


BAD = {
    "no header with the columns op,id,bytes": b"alloc,1,2\n",
    ":1: two columns are named id": b"op,id,id,bytes\n",
    ":1: this is UTF-16": CLEAN.encode("utf-16"),
    ':2: op is "malloc"': b"op,id,bytes\nmalloc,1,2\n",
    ":2: the id is missing": b"op,id,bytes\nalloc,,2\n",
    ':2: bytes is "-5"': b"op,id,bytes\nalloc,1,-5\n",
    ':2: bytes is "1.000"': b"op,id,bytes\nalloc,1,1.000\n",
    ':2: bytes is "1.2E+11"': b"op,id,bytes\nalloc,1,1.2E+11\n",
    ':2: bytes is "18446744073709551616"': b"op,id,bytes\nalloc,1,18446744073709551616\n",
    "more than any device has": b"op,id,bytes\nalloc,1,18446744073709551615\n",
    ":2: 4 fields under a header of 3": b"op,id,bytes\nalloc,1,1,024\n",
    ":3: id 1 is allocated again": b"op,id,bytes\nalloc,1,2\nalloc,1,2\n",
    ":2: id 1 is freed but is not live": b"op,id,bytes\nfree,1,2\n",
    ":3: id 1 has 2 bytes, but 3 are freed": b"op,id,bytes\nalloc,1,2\nfree,1,3\n",
    "a quote is left open": b'op,id,bytes\nalloc,"1,2\nalloc,2,2\n',
    ":2: a row is longer than": b"op,id,bytes\nalloc," + b"x" * 70000 + b",2\n",
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_csv_gets_one_line_with_the_cause(tmp_path, cause):
    path = tmp_path / "bad.csv"
    path.write_bytes(BAD[cause])
    done = mempool("replay", path, status=2)
    (line,) = done.stderr.splitlines()
    assert "bad.csv" in line
    assert cause in line
    assert not done.stdout


def test_compressed_csv_that_is_cut_short_gives_no_total(tmp_path):
    whole = gzip.compress(write_csv(tmp_path, comb(teeth=20000, size=1)).read_bytes())
    (tmp_path / "cut.gz").write_bytes(whole[: len(whole) // 2])
    assert not mempool("replay", tmp_path / "cut.gz", status=2).stdout


def replay_trace(trace, *flags):
    return mempool_json("replay", *flags, "-", input=trace.text())


def test_counts_add_up_and_peaks_are_the_largest_over_devices_and_processes(tmp_path):
    first, second = Trace(devices=2), Trace(pid=2)
    first.alloc(2 * MIB)
    first.alloc(6 * MIB, dev=1)
    second.alloc(4 * MIB)
    second.alloc(GIB, mem="pinned")
    paths = first.save(tmp_path / "a"), second.save(tmp_path / "b")
    result = mempool_json("replay", "--pool", "fine", *paths)
    assert (result["allocs"], result["driver_bytes"]) == (3, 12 * MIB)
    assert result["peak_live_bytes"] == result["peak_held_bytes"] == 6 * MIB


def test_times_in_a_trace_age_the_cache():
    trace = Trace()
    for size in (MIB, 64, MIB):
        trace.free(trace.alloc(size))
        trace.t += 10**10
    assert replay_trace(trace, "--pool", "fine")["driver_allocs"] == 3
    assert replay_trace(trace, "--pool", "fine", "--idle", "never")["driver_allocs"] == 2


@pytest.mark.parametrize(
    ("fields", "pooled_by"),
    [
        ({}, {"fine", "arena", "round", "naive"}),
        ({"framework": True, "owner": "torch"}, {"arena", "round", "naive"}),
        ({"owner": "nccl"}, {"fine", "round", "naive"}),
        ({"capture": True}, set()),
        ({"via": "vmm"}, set()),
    ],
)
def test_requests_go_past_a_pool_where_they_would_in_the_shim(fields, pooled_by):
    trace = Trace()
    for _ in range(2):
        trace.free(trace.alloc(2 * MIB, **fields))
    pools = replay_trace(trace)["pools"]
    assert {pool["pool"] for pool in pools if pool["hit_rate"]} - {"plan"} == pooled_by
    assert {pool["peak_held_bytes"] for pool in pools} == {2 * MIB}


def test_stream_ordered_blocks_hold_what_the_drivers_pool_reserved():
    trace = Trace()
    trace.begin("acquire", 32 * MIB, addr=0, via="pool")
    trace.begin("alloc", MIB, via="pool")
    result = replay_trace(trace, "--pool", "arena")
    assert (result["peak_live_bytes"], result["peak_held_bytes"]) == (MIB, 32 * MIB)


def test_tensors_can_take_the_place_of_their_blocks():
    trace = Trace()
    _, segment = trace.alloc(20 * MIB, framework=True, owner="torch")
    trace.tensor(4 * MIB, addr=segment["addr"])
    trace.alloc(2 * MIB, owner="blas")
    assert replay_trace(trace, "--pool", "arena")["peak_held_bytes"] == 22 * MIB
    assert replay_trace(trace, "--pool", "arena", "--tensors")["peak_held_bytes"] == 6 * MIB
    assert "--tensors" in mempool("replay", "-", input=trace.text()).stdout


def test_tensors_are_recommended_for_the_arena_when_their_cache_held_much_more():
    trace = Trace()
    _, segment = trace.alloc(GIB, framework=True, owner="torch")
    trace.tensor(500 * MIB, addr=segment["addr"])
    assert "--replace-torch-allocator" in replay_trace(trace, "--tensors")["recommended"]
    trace.tensor(500 * MIB, addr=segment["addr"] + 500 * MIB)
    assert replay_trace(trace, "--tensors")["recommended"] == "MEMPOOL_POOL=auto"
