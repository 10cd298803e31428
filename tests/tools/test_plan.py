"""`mempool plan`, on CSV files and traces."""

import csv
import gzip
import itertools
import random
import resource
import signal
import subprocess

import pytest
from harness import MEMPOOL, mempool, mempool_json
from traces import MIB, Trace

HEADER = "id,lower,upper,size\n"
BLOCKS = HEADER + "input,0,2,4096\nhidden,1,3,8192\noutput,2,4,4096\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def given(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text(BLOCKS)
    return path


def planned(path, *flags, **settings):
    """The summary and the rows of a plan, after checking them against each other."""
    summary = mempool_json("plan", path, "-o", "out.csv", *flags, **settings)
    with open("out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    boxes = [[int(row[name]) for name in ("lower", "upper", "offset", "size")] for row in rows]
    for (t0, t1, a, a_size), (u0, u1, b, b_size) in itertools.combinations(boxes, 2):
        assert max(t0, u0) >= min(t1, u1) or max(a, b) >= min(a + a_size, b + b_size)
    assert all(offset + size <= summary["total_bytes"] for _, _, offset, size in boxes)
    assert summary["blocks"] == len(rows)
    return summary, rows


def lifetimes(rows):
    return [(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]


def refusal(*arguments):
    (line,) = mempool("plan", *arguments, status=2).stderr.splitlines()
    return line


def test_total_is_printed_beside_the_lower_bound(given, tmp_path):
    assert mempool("plan", given).stdout.count("12288 bytes") == 2
    assert list(tmp_path.iterdir()) == [given]


@pytest.mark.parametrize("seed", range(5))
def test_seeded_rows_keep_their_order_and_never_overlap(given, seed):
    rng = random.Random(seed)
    starts = [rng.randrange(100) for _ in range(200)]
    blocks = [(t, t + rng.randrange(1, 30), rng.randrange(1 << 34)) for t in starts]
    given.write_text(HEADER + "".join(f"b{a},{a},{b},{size}\n" for a, b, size in blocks))
    summary, rows = planned(given, "--effort", 2)
    assert lifetimes(rows) == blocks
    peak = max(sum(size for a, b, size in blocks if a <= t < b) for t in starts)
    assert summary["lower_bound_bytes"] == peak


def test_alignment_rounds_offsets_and_leaves_sizes(given):
    given.write_text(HEADER + "a,0,2,1\nb,1,2,1025\n")
    summary, rows = planned(given, "--align", "1K")
    assert summary["total_bytes"] == 3072
    assert [(row["size"], int(row["offset"]) % 1024) for row in rows] == [("1", 0), ("1025", 0)]


def test_other_columns_are_copied_as_text_and_an_old_offset_is_replaced(given):
    given.write_text('offset,note,id,size,lower,upper\n7,"a, ""b""\nc",=1+1,8,0,1\n7,,-3,8,1,2\n')
    assert mempool("plan", given, "-o", "-").stdout == (
        'note,id,size,lower,upper,offset\n"a, ""b""\nc",\'=1+1,8,0,1,0\n,-3,8,1,2,0\n'
    )


def test_spreadsheet_compressed_and_piped_files_give_the_same_plan(given):
    expected = planned(given)
    assert planned("-", input=BLOCKS) == expected
    saved = BLOCKS.replace(",", ";").replace("4096", "4.096").replace("\n", "\r\n")
    given.write_bytes(f"\ufeffMy blocks;;;\r\n{saved};;;\r\n".encode())
    assert planned(given) == expected
    given.write_bytes(gzip.compress(BLOCKS.encode()))
    assert planned(given) == expected


def test_no_rows_make_an_empty_plan(given):
    given.write_text(HEADER)
    assert planned(given)[0]["total_bytes"] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "in.csv: no header"),
        (HEADER + "a,0,1,1\nb,3,3,1\n", "in.csv:3: upper (3) is not after lower (3)"),
        (BLOCKS + "Total,3,9,16384\n", "in.csv:5: this looks like a row of totals"),
        (HEADER + "a,0,1,-1\n", 'in.csv:2: size is "-1"'),
        (HEADER + "a,0,1\n", 'in.csv:2: size is ""'),
        (HEADER + f"a,0,1,{2**63}\nb,0,1,{2**63}\n", "more than 2^62"),
    ],
)
def test_bad_rows_name_their_cause_and_leave_the_old_output(given, tmp_path, text, cause):
    given.write_text(text)
    (tmp_path / "out.csv").write_text("old")
    assert cause in refusal(given, "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--align", "3"], "power of two"),
        (["--effort", 2**32], "too much"),
        (["--json", "-o", "-"], "standard output"),
        (["-o", "missing/out.csv"], "can't write missing/out.csv"),
    ],
)
def test_bad_flags_name_their_cause(given, flags, cause):
    assert cause in refusal(given, *flags)


def test_input_is_never_replaced(given, tmp_path):
    (tmp_path / "link.csv").symlink_to(given)
    assert "is the input" in refusal(given, "-o", "link.csv")
    assert given.read_text() == BLOCKS
    assert "is a trace" in refusal(tmp_path, "-o", Trace().save(tmp_path / "run.jsonl"))


def test_failed_write_leaves_the_old_output_and_no_draft(given, tmp_path):
    def allow_only_tiny_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    out = tmp_path / "out.csv"
    out.write_text("old")
    command = [MEMPOOL, "plan", given, "-o", out]
    done = subprocess.run(command, preexec_fn=allow_only_tiny_files, capture_output=True)
    assert (done.returncode, done.stdout, out.read_text()) == (2, b"", "old")
    assert sorted(tmp_path.iterdir()) == [given, out]


def test_trace_is_planned_in_file_order_with_aligned_offsets():
    trace = Trace()
    first = trace.alloc(1000)
    trace.alloc(100)
    trace.alloc(MIB, mem="pinned")
    trace.free(first)
    trace.alloc(700, addr=first[0]["addr"])
    summary, rows = planned(trace.save("run.jsonl"))
    assert lifetimes(rows) == [(0, 2, 1000), (1, 4, 100), (3, 4, 700)]
    assert summary["total_bytes"] == 1536
    assert planned("-", "--align", 1, input=trace.text())[0]["total_bytes"] == 1100


def test_tensors_take_the_place_of_their_segment():
    trace = Trace()
    segment, _ = trace.alloc(2 * MIB, owner="torch", framework=True)
    summary, _ = planned(trace.save("run.jsonl"))
    assert (summary["tensors"], summary["total_bytes"]) == (False, 2 * MIB)
    trace.tensor(512, addr=segment["addr"])
    trace.tensor(1024, addr=segment["addr"] + 512)
    summary, _ = planned(trace.save("run.jsonl"))
    assert (summary["tensors"], summary["total_bytes"]) == (True, 1536)


def test_highest_peak_is_planned_unless_another_is_named():
    for rank, sizes in enumerate([[512], [1024, 2048]]):
        trace = Trace(devices=2, rank=rank, pid=100 + rank)
        for dev, size in enumerate(sizes):
            trace.alloc(size, dev=dev)
        trace.save(f"run/{rank}.jsonl")
    summary, _ = planned("run")
    assert (summary["process"], summary["device"], summary["total_bytes"]) == ("rank 1", 1, 2048)
    assert planned("run", "--device", 0)[0]["total_bytes"] == 1024
    assert planned("run", "--rank", 0)[0]["total_bytes"] == 512
    assert "nothing on device 5" in refusal("run", "--device", 5)
