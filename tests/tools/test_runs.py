"""Which traces a command reads, and how it compares ranks."""

import gzip
import json

import pytest
from harness import MEMPOOL, mempool, mempool_json, run
from traces import GIB, MIB, Trace

SECOND = 10**9
EPOCH = 1798761600 * SECOND


def process(pid, begin_s=0, end_s=1, size=MIB, **start):
    trace = Trace(pid=pid, unix_ns=EPOCH + begin_s * SECOND, **start)
    block = trace.alloc(size, "train.py:1")
    trace.t = (end_s - begin_s) * SECOND
    trace.free(block)
    return trace


def save(folder, *traces):
    return [trace.save(folder / f"{trace.lines[0]['pid']}.jsonl") for trace in traces]


def pids(*arguments, **settings):
    return [each["pid"] for each in mempool_json("stats", *arguments, **settings)["processes"]]


def compress(path):
    path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    return path


def test_the_default_folder_gives_its_newest_run_and_says_so(tmp_path):
    save(tmp_path / "mempool-traces", process(1, 20, 21), process(2, 0, 1), process(3, 10, 11))
    done = mempool("stats", "--json", cwd=tmp_path, TZ="UTC")
    assert [each["pid"] for each in json.loads(done.stdout)["processes"]] == [1]
    assert done.stderr.startswith(
        "mempool: reading the newest of 3 runs, begun 2027-01-01 00:00:20"
    )


@pytest.mark.parametrize("compressed", [False, True])
def test_processes_that_overlap_are_one_run(tmp_path, compressed):
    spans = [(0, 5), (10, 40), (12, 14), (30, 50), (45, 46)]
    for path in save(tmp_path, *(process(pid, *span) for pid, span in enumerate(spans, 1))):
        if compressed:
            compress(path).unlink()
    assert pids(tmp_path) == [2, 3, 4, 5]


def test_processes_that_share_a_job_id_are_one_run(tmp_path):
    save(
        tmp_path,
        process(1, 0, 5, job="a"),
        process(2, 3, 4),
        process(3, 10, 11, job="b"),
        process(4, 20, 21, job="a"),
    )
    assert pids(tmp_path) == [1, 2, 4]


def test_named_files_are_all_read_and_clocks_are_aligned(tmp_path):
    stats = mempool_json("stats", *save(tmp_path, process(1, 7, 8), process(2, 2, 3)))
    assert [each["offset_ns"] for each in stats["processes"]] == [5 * SECOND, 0]


def test_a_folder_may_hold_subfolders_copies_and_other_files(tmp_path):
    compress(*save(tmp_path / "node1", process(1)))
    process(2).save(tmp_path / "node2/trace.log")
    (tmp_path / "report.html").write_text("<html>")
    (tmp_path / "just-begun.jsonl").touch()
    (tmp_path / "._1.jsonl").write_bytes(b"\0\5")
    assert pids(tmp_path) == pids(tmp_path / "node1", tmp_path / "node2") == [1, 2]


def test_standard_input_and_pipes_read_like_files(tmp_path):
    (path,) = save(tmp_path, process(1))
    expected = mempool("peak", path).stdout
    assert mempool("peak", "-", input=path.read_text()).stdout == expected
    assert (
        run(["bash", "-c", '"$0" peak <(gzip <"$1")', MEMPOOL, path], shim=False).stdout == expected
    )


def test_bad_input_gets_one_line_that_names_it(tmp_path):
    def error(*arguments, **settings):
        done = mempool("stats", *arguments, cwd=tmp_path, status=2, **settings)
        assert done.stdout == "" and done.stderr.count("\n") == 1
        return done.stderr

    assert "no folder mempool-traces here" in error()
    assert "absent: No such file" in error("absent")
    assert ". has no traces" in error(".")
    assert "standard input:3: " in error("-", input=Trace().text(None) + "{oops}\n{}\n")
    save(tmp_path, process(1, rank=0), process(2, rank=1))
    assert "no process of the run has that --rank" in error(".", "--rank", 5)
    (tmp_path / "2.jsonl").write_text(Trace(pid=2).text(None) + "{oops}\n{}\n")
    assert "./2.jsonl:3: " in error(".")
    (tmp_path / "2.jsonl").write_text("damaged\n")
    assert "./2.jsonl" in error(".")


def test_missing_lines_are_not_passed_over_in_silence(tmp_path):
    trace = process(1)
    trace.lines = [line for line in trace.lines if line["ev"] != "alloc"]
    assert "totals may be wrong" in mempool("stats", *save(tmp_path, trace)).stderr


def test_rank_and_pid_pick_processes(tmp_path):
    save(tmp_path, process(1, rank=0), process(2, rank=1), process(3, rank=1))
    assert pids(tmp_path, "--rank", 1) == [2, 3]
    assert pids(tmp_path, "--pid", 3) == [3]
    labels = [each["label"] for each in mempool_json("stats", tmp_path)["processes"]]
    assert labels == ["rank 0", "rank 1 (pid 2)", "rank 1 (pid 3)"]


def rank(number, role, *sizes):
    trace = Trace(host=f"node{number}", pid=100 + number, rank=number, role=role, job="j")
    for line, size in enumerate(sizes, 1):
        trace.alloc(size, f"train.py:{line}")
    return trace


def test_each_role_has_its_own_outlier_with_the_lines_in_which_it_differs(tmp_path):
    servers = [rank(number, "server", 30 * GIB + number * MIB) for number in (0, 1)]
    workers = [rank(number, "worker", 8 * GIB, GIB) for number in (2, 3, 5)]
    save(tmp_path, *servers, *workers, rank(4, "worker", 8 * GIB, 2 * GIB, 3 * GIB))
    server, worker = mempool_json("stats", tmp_path)["ranks"]["groups"]
    assert (server["role"], server["processes"], server["outlier"]) == ("server", 2, None)
    assert worker["outlier"]["label"] == "worker 4"
    assert [
        (line["number"], line["outlier_bytes"], line["typical_bytes"])
        for line in worker["differing_lines"]
    ] == [(3, 3 * GIB, 0), (2, 2 * GIB, GIB)]
    for command in ("stats", "peak"):
        text = mempool(command, tmp_path).stdout
        assert "The outlier is worker 4" in text and "server 1 has the highest peak" in text


def test_a_ranks_helper_processes_are_not_outliers(tmp_path):
    helpers = [process(pid, rank=0, role="worker", job="j") for pid in (1, 2, 3)]
    save(tmp_path, *helpers, rank(0, "worker", GIB), rank(1, "worker", GIB))
    assert mempool_json("stats", tmp_path)["ranks"]["groups"][0]["outlier"] is None


def test_processes_on_one_gpu_are_summed_at_the_same_time(tmp_path):
    spans = [(0, 40, 3 * GIB), (10, 100, 4 * GIB), (60, 90, 2 * GIB)]
    save(
        tmp_path,
        *(process(pid, *span) for pid, span in enumerate(spans, 1)),
        process(9, host="other"),
    )
    (gpu,) = mempool_json("stats", tmp_path)["ranks"]["shared_gpus"]
    assert (gpu["uuid"], gpu["peak_bytes"], len(gpu["processes"])) == ("GPU-node7-0", 7 * GIB, 3)


def test_a_stray_context_is_flagged_with_its_line(tmp_path):
    ranks = [Trace(devices=2, pid=number + 1, rank=number) for number in (0, 1)]
    ranks[1].begin("context", 500 * MIB, "train.py:12 in load", addr=7)
    for number, trace in enumerate(ranks):
        trace.begin("context", 500 * MIB, "train.py:30", addr=8, dev=number)
        trace.alloc(GIB, dev=number)
    save(tmp_path, *ranks)
    (stray,) = mempool_json("stats", tmp_path)["ranks"]["stray_contexts"]
    assert (stray["label"], stray["on_gpu_of"], stray["bytes"]) == ("rank 1", "rank 0", 500 * MIB)
    assert stray["line"] == "train.py:12 in load"
    assert "train.py:12 in load" in mempool("stats", tmp_path).stdout


def test_peak_shows_the_first_rank_to_run_out_by_the_runs_clock(tmp_path):
    for number, (begin_s, failed_s) in enumerate([(5, 6), (0, 8)]):
        trace = Trace(pid=number, rank=number, job="j", unix_ns=EPOCH + begin_s * SECOND)
        trace.t = failed_s * SECOND
        trace.begin("oom", GIB)
        trace.save(tmp_path / f"{number}.jsonl", status=1)
    assert mempool_json("peak", tmp_path)["process"]["rank"] == 1


def test_more_ranks_than_open_files_make_a_short_answer(tmp_path):
    save(
        tmp_path,
        *(rank(number, "worker", GIB * (2 if number == 777 else 1)) for number in range(1024)),
    )
    text = run(
        ["bash", "-c", 'ulimit -n 200; "$0" stats "$1"', MEMPOOL, tmp_path], shim=False
    ).stdout
    assert "A run of 1,024 processes" in text and "The outlier is worker 777" in text
    assert text.count("\n") < 60


@pytest.mark.parametrize(
    "command", [["stats"], ["peak"], ["spikes"], ["leaks"], ["check", "--peak", "9G"], ["diff"]]
)
def test_every_analysis_names_the_outlier_of_its_role(command, tmp_path):
    for rank, role in enumerate(["server", "worker", "worker", "worker"]):
        trace = Trace(rank=rank, pid=rank + 1, role=role, host=f"node{rank}")
        trace.alloc((900 if role == "server" else 100) * MIB, "train.py:1")
        if rank == 2:
            trace.alloc(50 * MIB, "train.py:77 in evaluate")
        trace.save(tmp_path / f"{rank}.jsonl")
    arguments = [*command, tmp_path, *[tmp_path] * (command == ["diff"])]
    _, outlier = mempool(*arguments).stdout.rsplit("The outlier is ", 1)
    assert outlier.startswith("worker 2") and "train.py:77 in evaluate" in outlier
    _, workers = mempool_json(*arguments)["ranks_after" if "diff" in command else "ranks"]["groups"]
    assert [line["number"] for line in workers["differing_lines"]] == [77]


def test_runs_that_reuse_a_job_id_are_told_apart(tmp_path):
    for hour, (ranks, size) in enumerate([(2, 900 * MIB), (3, 100 * MIB)]):
        for rank in range(ranks):
            pid = 10 * hour + rank + 1
            trace = Trace(rank=rank, pid=pid, job="456", unix_ns=(500_000 + hour) * 3600 * 10**9)
            trace.alloc(size, "train.py:1")
            trace.save(tmp_path / f"{pid}.jsonl")
    stats = mempool_json("stats", tmp_path)
    assert (len(stats["processes"]), stats["peak_live_bytes"]) == (3, 100 * MIB)
