"""The commands read PyTorch's snapshots. Real ones are in tests/versions/test_snapshots.py."""

import collections
import gzip
import io
import json
import lzma
import os
import pickle
import random
import tarfile
import zipfile

import pytest
from harness import MEMPOOL, mempool, mempool_json, run
from snapshots import MIB, START_US, Allocator, at_line, frames, snapshot_of, training, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "snapshot.pickle"


def peak_of(path):
    return mempool_json("peak", path)["peaks"][0]


def accounts_of(path):
    (process,) = mempool_json("stats", path)["processes"]
    return process["memory"]


def error_of(path, command="peak"):
    done = mempool(command, path, status=2)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"mempool: {path}")
    return line


def random_device(rng, device):
    gpu, live = Allocator(device, next_address=(device + 1) << 40), []
    for _ in range(150):
        if live and rng.random() < 0.45:
            gpu.free(live.pop(rng.randrange(len(live))))
        elif rng.random() < 0.05:
            gpu.empty_cache()
        else:
            size = rng.randint(1, rng.choice([MIB, 4 * MIB, 30 * MIB]))
            live.append(gpu.alloc(size, at_line(rng.randint(2, 9)), rng.choice([0, 7])))
    return gpu


@pytest.mark.parametrize("seed", range(12))
def test_peaks_and_final_bytes_are_the_allocators_own(seed, path):
    rng = random.Random(seed)
    gpus = [random_device(rng, device) for device in range(rng.randint(1, 3))]
    kept = rng.choice([None, None, rng.randint(0, 200)])
    write(path, snapshot_of(*gpus, max_entries=kept), rng.randint(2, 5))
    done = mempool("stats", "--json", path)
    assert "final state" not in done.stderr and "pair up" not in done.stderr
    accounts = json.loads(done.stdout)["processes"][0]["memory"]
    for gpu, account in zip(gpus, accounts, strict=True):
        shown = gpu.levels if kept is None else gpu.levels[-kept - 1 :]
        allocated, reserved = map(max, zip(*shown, strict=True))
        assert (account["tensor"]["end_bytes"], account["held"]["end_bytes"]) == gpu.levels[-1]
        assert account["held"]["peak_bytes"] == reserved
        # A cut history doesn't always show the unsplit rest of an earlier block.
        shortfall = allocated - account["tensor"]["peak_bytes"]
        assert 0 <= shortfall <= (0 if kept is None else allocated // 20)


@pytest.mark.parametrize("max_entries", [None, 150, 157, 164])
def test_training_has_its_categories_and_lines_wherever_the_history_is_cut(max_entries, path):
    peak = peak_of(write(path, snapshot_of(training(12), max_entries=max_entries)))
    found = {name: size // MIB for name, size in peak["categories"].items() if size >= MIB}
    assert found == {"parameters": 16, "gradients": 4, "optimizer_state": 32, "activations": 40}
    lines = {line["number"]: line["bytes"] // MIB for line in peak["lines"]}
    assert lines == {10: 16, 20: 40, 21: 4, 22: 32}


def test_every_command_takes_one(path, tmp_path):
    write(path, snapshot_of(training(12)))
    for command in ("stats", "peak", "spikes", "leaks", "replay"):
        assert "a snapshot has only PyTorch's allocator" in mempool(command, path).stderr
    assert "lacks the CUDA context" in mempool("fit", "--size", "8G", path, status=2).stderr
    assert mempool("diff", path, path).stdout
    outputs = [["report"], ["plan"], *(["export", "-f", each] for each in ("perfetto", "events"))]
    for number, words in enumerate(outputs):
        mempool(*words, path, "-o", tmp_path / str(number))
        assert (tmp_path / str(number)).stat().st_size


def test_an_exported_snapshot_reads_back_with_its_streams(path, tmp_path):
    gpu = random_device(random.Random(1), 0)
    mempool("export", "-f", "torch", write(path, snapshot_of(gpu)), "-o", tmp_path / "again")
    history = pickle.loads((tmp_path / "again").read_bytes())["device_traces"][0]

    def allocs(entries):
        return [(each["addr"], each["stream"]) for each in entries if each["action"] == "alloc"]

    assert allocs(history) == allocs(gpu.history)
    assert peak_of(tmp_path / "again")["used_bytes"] == max(gpu.levels)[0]


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, bytes])
def test_compressed_and_piped_give_the_same_peak(compress, path):
    expected = peak_of(write(path, snapshot_of(training(3))))["used_bytes"]
    path.write_bytes(compress(path.read_bytes()))
    piped = run(["sh", "-c", 'cat "$1" | "$0" peak --json -', MEMPOOL, path], shim=False)
    assert json.loads(piped.stdout)["peaks"][0]["used_bytes"] == expected
    assert peak_of(path)["used_bytes"] == expected


def test_a_folder_of_snapshots_is_a_run_with_ranks(tmp_path):
    for name in ("rank0_memory.pickle", "memory_rank_1.pickle", "a.pkl", "b.pkl"):
        write(tmp_path / name, snapshot_of(training(2)))
    labels = [each["label"] for each in mempool_json("stats", tmp_path)["processes"]]
    assert labels == ["rank 0", "rank 1", f"{tmp_path}/a.pkl", f"{tmp_path}/b.pkl"]


@pytest.mark.parametrize("max_entries", [None, 900])
def test_a_leak_is_found_with_its_line_and_rate(max_entries, path):
    write(path, snapshot_of(training(60, leak_bytes=MIB // 2), max_entries=max_entries))
    assert "grows by 512.00 KiB a step, at /job/train.py:24" in mempool("leaks", path).stdout
    mempool("check", "--growth", "0", path, status=1)


@pytest.mark.parametrize("max_entries", [None, 900, 333, 1, 0])
def test_a_healthy_snapshot_is_neither_a_leak_nor_an_all_clear(max_entries, path):
    write(path, snapshot_of(training(60, layers=24), max_entries=max_entries))
    assert mempool("leaks", path).stdout.startswith("Can't tell")
    assert "stranded" not in mempool("peak", path).stdout
    for budget in ("--growth", "--peak", "--held", "--process"):
        assert "is a snapshot" in mempool("check", budget, "80G", path, status=2).stderr
    mempool("check", "--partial", "--peak", "80G", path)
    mempool("check", "--partial", "--process", "80G", path, status=2)
    mempool("check", "--peak", "1M", path, status=1)


def test_what_a_snapshot_lacks_is_said(path):
    def notices(snapshot):
        return mempool("peak", write(path, snapshot)).stderr

    gpu = training(5)
    assert notices(snapshot_of(gpu)).count("\n") == 1
    assert "max_entries" in notices(snapshot_of(gpu, max_entries=50))
    assert "no history" in notices(snapshot_of(gpu, max_entries=0))
    assert "no history" in notices(gpu.segments)  # from torch.cuda.memory_snapshot()
    for entry in gpu.history:
        del entry["time_us"]
    assert "no times" in notices(snapshot_of(gpu))


@pytest.mark.parametrize(
    "skipped",
    [{"free_requested"}, {"free_requested", "free_completed"}, {"alloc"}, {"segment_alloc"}],
)
def test_skipped_actions_leave_the_end_right(skipped, path):
    gpu = training(5)
    gpu.history = [entry for entry in gpu.history if entry["action"] not in skipped]
    (account,) = accounts_of(write(path, snapshot_of(gpu)))
    assert (account["tensor"]["end_bytes"], account["held"]["end_bytes"]) == gpu.levels[-1]
    lacks_tensors = skipped & {"alloc", "free_completed"}
    assert ("skip_actions" in mempool("stats", path).stderr) == bool(lacks_tensors)


def test_expandable_segments_may_be_unmapped_in_part(path):
    def entry(action, start, size):
        return {"action": action, "addr": (1 << 40) + start * MIB, "size": size * MIB}

    history = [entry("segment_map", 60, 100), entry("segment_unmap", 20, 120)]
    segments = [
        {"address": (1 << 40) + start * MIB, "total_size": 20 * MIB, "is_expandable": True}
        | {"blocks": [{"size": 20 * MIB, "state": "active_allocated"}]}
        for start in (0, 140)
    ]
    (account,) = accounts_of(write(path, {"segments": segments, "device_traces": [history]}))
    assert (account["held"]["peak_bytes"], account["held"]["end_bytes"]) == (160 * MIB, 40 * MIB)


@pytest.mark.parametrize(
    "free_bytes, cause",
    [(10 * MIB, "live data"), (40_000 * MIB, "set_per_process_memory_fraction")],
)
def test_a_failure_has_its_line_and_cause(free_bytes, cause, path):
    gpu = Allocator()
    gpu.alloc(900 * MIB, at_line(5))
    gpu.note("oom", free_bytes, 2 * MIB, at_line(6))
    text = mempool("peak", write(path, snapshot_of(gpu))).stdout
    assert "a tensor of 2.00 MiB didn't fit" in text and "Line:  /job/train.py:6" in text
    assert cause in text
    mempool("check", "--partial", "--peak", "80G", path, status=2)


def test_a_failure_is_not_called_the_programs_own_if_another_may_have_caused_it(path):
    def failure(earlier_mib):
        gpu = Allocator()
        gpu.free(gpu.alloc(earlier_mib * MIB, at_line(4)))
        gpu.empty_cache()
        gpu.alloc(900 * MIB, at_line(5))
        gpu.note("oom", 10 * MIB, 50 * MIB, at_line(6))
        return mempool_json("peak", write(path, snapshot_of(gpu)))["failure"]

    taken = failure(1410)
    assert taken["cause"] == "other_process" and "at least 500.00 MiB" in taken["explanation"]
    unsure = failure(912)
    assert unsure["cause"] == "live_data" and "well over the 910.00 MiB" in unsure["advice"]


@pytest.mark.parametrize("command", ["report", "plan", "export -f torch"])
def test_no_output_replaces_a_snapshot(command, path, tmp_path):
    before = write(path, snapshot_of(training(12))).read_bytes()
    (tmp_path / "other").mkdir()
    for operand in (path, tmp_path, write(tmp_path / "other/a.pickle", snapshot_of(training(12)))):
        done = mempool(*command.split(), operand, "-o", path, status=2)
        assert "give -o another name" in done.stderr and path.read_bytes() == before


def test_an_export_is_replaced_unless_it_is_the_input(path, tmp_path):
    write(path, snapshot_of(training(2)))
    (folder := tmp_path / "exports").mkdir()
    for _ in range(2):
        mempool("export", "-f", "torch", path, "-o", folder / "a.pickle")
    assert "is the input" in mempool("report", folder, "-o", folder / "a.pickle", status=2).stderr


def test_a_full_disk_gives_one_error_and_leaves_no_file(path, tmp_path):
    write(path, snapshot_of(training(60)))
    (folder := tmp_path / "temporary").mkdir()
    script = 'trap "" XFSZ; ulimit -f 16; exec "$0" peak "$1"'
    done = run(["sh", "-c", script, MEMPOOL, path], shim=False, status=2, TMPDIR=folder)
    assert "File too large; set TMPDIR" in done.stderr and done.stderr.count("\n") == 1
    assert (done.stdout, list(folder.iterdir())) == ("", [])


def test_a_cpp_program_has_its_own_lines(path):
    gpu = Allocator()
    inner = [("??", 0, "torch::unwind::unwind()"), ("Alloc.cpp", 9, "c10::cuda::malloc(long)")]
    gpu.alloc(MIB, frames(*inner, ("/job/main.cpp", 31, "load()"), ("??", 0, "_start")))
    assert "/job/main.cpp:31 in load()" in mempool("peak", write(path, snapshot_of(gpu))).stdout


class Command:
    def __init__(self, text):
        self.text = text

    def __reduce__(self):
        return os.system, (self.text,)


@pytest.mark.parametrize("protocol", [2, 5])
def test_nothing_in_the_file_is_run(protocol, path, tmp_path):
    write(path, snapshot_of(training(1)) | {"more": Command(f"touch {tmp_path}/ran")}, protocol)
    assert "nothing was run" in error_of(path)
    assert not (tmp_path / "ran").exists()


def one_entry(**fields):
    entry = {"action": "alloc", "addr": 512, "size": 512, "time_us": START_US}
    return {"segments": [], "device_traces": [[entry | fields]]}


def repeated(count, **fields):
    """A small file that names one entry `count` times on each of 64 devices."""
    return {"segments": [], "device_traces": [one_entry(**fields)["device_traces"][0] * count] * 64}


def mapped(count, stride):
    """Ranges of 1 TiB on each of two devices."""
    entry = {"action": "segment_map", "size": 1 << 40}
    histories = [[entry | {"addr": n * stride} for n in range(count)] for _ in range(2)]
    return {"segments": [], "device_traces": histories}


def long_names_in_pairs():
    names = [f"{number:4000}" for number in range(185)]
    stacks = [frames(*((file, 1, name) for name in names)) for file in names]
    entries = [one_entry(frames=stack)["device_traces"][0][0] for stack in stacks]
    return {"segments": [], "device_traces": [entries]}


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: {"weights": [1.5, b"x", {2}]}, "no memory snapshot"),
        (lambda: collections.OrderedDict(), "names a Python class"),
        (lambda: one_entry(size=-1), '"size" is missing, out of range'),
        (lambda: one_entry(addr=1 << 80), '"addr"'),
        (lambda: one_entry(frames="x"), '"frames" is no list'),
        (lambda: {"segments": [{"address": 0, "total_size": 512}]}, "not the sum"),
        (lambda: {"segments": [], "device_traces": [[]] * 65}, "limit of 64 devices"),
        (lambda: repeated(1_100_000), "limit of 67108864 entries"),
        (lambda: repeated(1000), "repeats entries"),
        (lambda: {"segments": [], "host_traces": repeated(1000)["device_traces"][0]}, "repeats"),
        (lambda: mapped(200, 0), "limit of 16777216 pages"),
        (lambda: mapped(9, 1 << 40), "16 TiB"),
        (long_names_in_pairs, "256.00 MiB of them and their names"),
    ],
)
def test_a_wrong_pickle_is_refused_with_the_cause(make, cause, path):
    assert cause in error_of(write(path, make()))


def test_a_cut_doubled_or_oversized_file_is_refused(path):
    whole = pickle.dumps(snapshot_of(training(3)))
    for data, cause in [
        (whole[:-1], "cut short"),
        (gzip.compress(whole)[:-20], "cut short"),
        (whole * 2, "a file of its own"),
        (b"\x80\x04" + b"(" * 1001, "limit of 1,000"),
    ]:
        path.write_bytes(data)
        assert cause in error_of(path)
    os.truncate(path, 9 << 30)
    assert "limit of 8.00 GiB" in error_of(path)


@pytest.mark.parametrize(
    "unit, count", [(b"}", 8 << 20), (b"N0", 32 << 20)], ids=["objects", "bytes"]
)
def test_a_small_file_that_expands_without_end_is_refused_early(unit, count, path):
    path.write_bytes(gzip.compress(b"\x80\x04(") + gzip.compress(unit * (1 << 20)) * (count >> 20))
    error = error_of(path)
    assert "300 times its compressed size" in error
    assert int(error.rpartition("at byte ")[2]) < len(unit) * count


def test_damage_anywhere_gives_an_answer_or_one_error(path):
    rng = random.Random(0)
    whole = pickle.dumps(snapshot_of(training(2, layers=2)))
    for _ in range(60):
        data = bytearray(whole)
        at = rng.randrange(2, len(data))
        data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        path.write_bytes(data)
        done = mempool("stats", "--json", path, status=None)
        if done.returncode:
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        else:
            assert json.loads(done.stdout) and "pair up" not in done.stderr


def zipped(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, "")
    return data.getvalue()


@pytest.mark.parametrize(
    "data, name",
    [
        (b"NVIDIA Tegra Profiler Report 2026@4@1@191v0.\n\x0b", ".nsys-rep"),
        (b"NVR\0\x02\0\0\0", ".ncu-rep"),
        (b"SQLite format 3\0", "SQLite"),
        (gzip.compress(b"\x0a\x04\x08\x01\x10\x02\x0a\x04\x08\x03\x10\x04", mtime=0), "pprof"),
        (b'{\n "schemaVersion": 1,\n "traceEvents": []}', "torch.profiler"),
        (zipped("model/data.pkl"), "torch.save"),
        (tarfile.TarInfo("rank0.pickle").tobuf(), "tar archive"),
        (pickle.dumps({"segments": []}, 0), "protocol 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named(data, name, path):
    path.write_bytes(data)
    assert name in error_of(path) and name in error_of(path, "replay")
