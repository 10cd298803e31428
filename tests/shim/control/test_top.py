"""`mempool top --once` and `mempool metrics`. tests/monitoring has the terminal and Prometheus."""

import errno
import os
import platform
import re
import shutil
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import BUILD, MEMPOOL, SHIM, SIM, UNDER_TSAN, environment, mempool, mempool_json, run
from live_jobs import MIB, PATIENT, STEADY, STEP, start_fixture, until  # noqa: F401

NOBODYS_PID = 2**31 - 1
REPLY_BYTES = 288  # sizeof(struct control_reply)


def series(text):
    """Each line's value, by its name and labels."""
    pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(pairs) == len(dict(pairs))
    return {name: int(value) for name, value in pairs}


def values(text, metric, pid):
    prefix = f'mempool_{metric}{{pid="{pid}"'
    return [value for name, value in series(text).items() if name.startswith(prefix)]


def needs(*prefix):
    if run([*prefix, "true"], shim=False, status=None).returncode:
        pytest.skip("this user can't make namespaces")
    return prefix


@pytest.mark.parametrize(
    "settings",
    [{}, {"MEMPOOL_TRACE": "t.jsonl", "MEMPOOL_TRACE_LIMIT": "1K"}],
    ids=["no file", "in summary"],
)
def test_figures_are_those_of_this_moment(start, settings):
    job = start(STEADY + "pinned = pin(2 * MIB)\n", SIMGPU_CONTEXT_BYTES="300M", **settings)
    figures = job.figures()
    assert figures["in_use_bytes"] == figures["groups"]["blocks"] == 80 * MIB
    assert figures["pinned_bytes"] == 2 * MIB
    assert figures["groups"]["context"] == 300 * MIB
    assert sum(figures["groups"].values()) == sum(figures["shares"].values())
    assert sum(figures["shares"].values()) == figures["process_bytes"]
    lines = [
        (line["file"], line["line"], line["bytes"], line["count"]) for line in figures["lines"]
    ]
    assert lines == [("job0.py", 2, 64 * MIB, 1), ("job0.py", 3, 16 * MIB, 2)]

    job.do("free(weights); cuda.cuMemAlloc_v2(ctypes.byref(weights), ctypes.c_size_t(1 << 45))")
    figures = job.figures()
    assert (figures["in_use_bytes"], figures["peak_bytes"]) == (16 * MIB, 80 * MIB)
    assert figures["failures"] == 1
    assert re.search(r"16.00 MiB +2 +job0.py:3", mempool("top", job.pid, *PATIENT).stdout)


def test_a_pid_stands_for_the_trace_of_that_process(start, tmp_path):
    job, fileless = start(MEMPOOL_TRACE="deep/t.jsonl"), start()
    assert until(lambda: job.figures()["trace"]) == str(tmp_path.resolve() / "deep/t.jsonl")
    job.do("late = alloc(16 * MIB)")
    until(lambda: mempool_json("stats", job.pid, cwd="/")["peak_live_bytes"] == 96 * MIB)
    until(lambda: "killed" not in mempool("peak", job.pid).stdout)
    assert fileless.figures()["trace"] is None
    assert "has no trace file" in mempool("peak", fileless.pid, status=2).stderr
    (tmp_path / str(job.pid)).write_text("a file of that name comes first\n")
    assert f"{job.pid}:1" in mempool("peak", job.pid, cwd=tmp_path, status=2).stderr


def test_a_leak_is_named_whatever_kind_of_memory_it_is(start):
    """They run side by side, since a verdict takes three seconds."""
    steps = {
        "device": "alloc(4096)",
        "pinned": "pin(4096)",
        "masked": "alloc(4096); free(spare.pop())",  # the total is level
        "none": "pass",
    }
    setup = "spare = [alloc(4096) for _ in range(5000)]\n"
    jobs = {kind: start(setup, STEP + step, wait=False) for kind, step in steps.items()}
    for job in jobs.values():
        job.wait_until_ready()

    def growth_when(job, verdict):
        growth = job.figures()["growth"]
        return growth["verdict"] == verdict and growth["over_ns"] and growth

    assert not until(lambda: growth_when(jobs["none"], "level"))["reason"]
    for kind in ["device", "pinned", "masked"]:
        memory = kind.replace("masked", "device")
        until(
            lambda job=jobs[kind], memory=memory: (
                (growth := growth_when(job, "grows"))
                and growth["rise_bytes"] > 0
                and (6, memory)
                in [(line["line"], line["memory"]) for line in growth["lines"] if line["grows"]]
            )
        )


def test_loading_a_model_rose_and_does_not_grow(start):
    module = "/site-packages/torch/nn/modules/module.py"
    move = f"exec(compile('def _apply(): alloc(4096)', {module!r}, 'exec'))\n"
    job, verdicts = start(move, "_apply(); time.sleep(0.02)"), set()

    def has_risen():
        growth = job.figures()["growth"]
        verdicts.add(growth["verdict"])
        return growth["rise_bytes"]

    until(has_risen)
    assert "rose" in verdicts and "grows" not in verdicts


def test_without_the_trace_nothing_is_claimed_but_what_it_holds(start):
    job = start(MEMPOOL_TRACE="off")
    figures = job.figures()
    assert figures["held_bytes"] == 80 * MIB
    assert "in_use_bytes" not in figures
    assert figures["growth"]["verdict"] == "unknown"
    assert "MEMPOOL_TRACE=off" in mempool("top", job.pid, *PATIENT).stdout
    text = mempool("metrics", job.pid, *PATIENT).stdout
    assert values(text, "held_bytes", job.pid) == [80 * MIB]
    assert not values(text, "in_use_bytes", job.pid)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the hooks are on only for x86-64")
def test_a_process_with_arrays_that_arent_seen_is_never_level(start, tmp_path):
    plugin = shutil.copy(BUILD / "tests/shim/origin/bfc.so", tmp_path / "xla_cuda_plugin.so")
    job = start(
        f"bfc = ctypes.CDLL({str(plugin)!r}); bfc.allocate.restype = ctypes.c_void_p\n"
        "allocate = lambda direct: ctypes.c_void_p(bfc.allocate(ctypes.c_size_t(1), direct))\n"
        "allocate(False); bfc.deallocate(allocate(True), False); bfc.churn(1, 100)\n",
        LD_PRELOAD=f"{SHIM} {plugin}",  # it is hooked as CUDA starts
    )
    assert "arrays aren't seen" in until(lambda: job.figures()["growth"]["reason"])


def test_a_call_that_has_most_of_the_memory_is_shown_by_the_librarys_lines(start):
    call = "exec(compile('alloc({} * MIB)', '/site-packages/{}.py', 'exec'))\n"
    job = start(call.format(64, "trainer") + call.format(2, "logger"))
    assert [line["file"] for line in job.figures()["lines"]] == ["trainer.py", "job0.py"]


def test_each_gpu_has_a_row(start):
    job = start(STEADY + "use(1); alloc(2 * MIB)\n", SIMGPU_DEVICES=2)
    rows = mempool_json("top", job.pid, "--sort", "total", *PATIENT)["processes"]
    assert [(row["device"], row["in_use_bytes"]) for row in rows] == [(0, 80 * MIB), (1, 2 * MIB)]
    assert [row["gpu"][:8] for row in rows] == ["GPU-1111", "GPU-2222"]


def test_a_native_program_has_its_source_lines():
    command = [BUILD / "tests/shim/control/holds_blocks"]
    env = environment(MEMPOOL_TRACE="/dev/null")
    with subprocess.Popen(command, env=env, stdin=-1, stdout=-1) as job:
        assert job.stdout.readline()
        ((line,),) = [row["lines"] for row in mempool_json("top", job.pid, *PATIENT)["processes"]]
    assert (line["function"], line["bytes"], line["count"]) == ("hold", 8 * MIB, 2)
    assert line["file"].endswith("holds_blocks.c")


def test_a_stopped_process_is_shown_as_such_and_not_waited_for(start):
    stopped, running = start(), start()
    stopped.stop()
    rows = mempool_json("top", stopped.pid, running.pid, "--timeout", "1h")["processes"]
    states = {row["pid"]: row["state"] for row in rows}
    assert states == {stopped.pid: "stopped", running.pid: "running"}
    text = mempool("metrics", stopped.pid, "--timeout", "1h").stdout
    assert values(text, "up", stopped.pid) == [0]
    assert not values(text, "held_bytes", stopped.pid)


@pytest.mark.parametrize("trace", ["/dev/null", "off"])
def test_a_paused_process_answers_and_stays_paused(start, trace):
    job = start(MEMPOOL_POOL="arena", MEMPOOL_TRACE=trace, PATH=f"{SIM}:{os.environ['PATH']}")
    (paused,) = mempool_json("pause", job.pid)["processes"]
    for figures in [job.figures(), job.figures()]:
        assert figures["state"] == "paused"
        assert figures["moved_bytes"] == paused["moved_bytes"] >= 80 * MIB
    assert "It is paused" in mempool("top", job.pid, *PATIENT).stdout
    mempool("resume", job.pid)
    assert (job.figures()["state"], job.figures()["moved_bytes"]) == ("running", 0)


@contextmanager
def own_socket():
    """This process, as if it ran under the shim."""
    namespace = os.stat("/proc/self/ns/pid").st_ino
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(
            f"\0mempool/{os.geteuid()}/{namespace}/{os.getpid()}/1/{os.urandom(16).hex()}"
        )
        listener.listen()
        listener.settimeout(60)
        yield listener


def test_a_stuck_process_is_shown_as_such():
    with own_socket():
        text = mempool("top", os.getpid(), "--timeout", "10ms").stdout
    assert "no_answer" in text and "doesn't answer" in text


@pytest.mark.parametrize("reply, state", [(b"", "exited"), (b"rubbish", "other_version")])
def test_a_process_that_dies_or_answers_rubbish_is_shown_as_such(reply, state):
    with own_socket() as listener, ThreadPoolExecutor() as pool:
        asked = pool.submit(mempool_json, "top", os.getpid(), *PATIENT)
        with listener.accept()[0] as connection:
            connection.recv(4096)
            if reply:
                connection.send(reply)
        assert [row["state"] for row in asked.result()["processes"]] == [state]


def test_a_busy_process_is_asked_again():
    with own_socket() as listener, ThreadPoolExecutor() as pool:
        asked = pool.submit(mempool_json, "top", os.getpid(), *PATIENT)
        for error in [errno.EBUSY, 0]:
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.send(struct.pack("i", error).ljust(REPLY_BYTES, b"\0"))
        assert [row["state"] for row in asked.result()["processes"]] == ["running"]


def test_a_users_text_stays_text(start):
    name = 'a"b\\c\n\x1b[2J\udcff é.py'
    job = start(name=name, arguments=["--token", "hunter2", "\x1b]0;title\x07"])
    for command in ["top", "metrics"]:
        text = mempool(command, job.pid, *PATIENT).stdout
        assert not re.search(r"[\x00-\x09\x0b-\x1f\ufffd]|hunter2", text)
    assert r'program="a\"b\\c??[2J\\xff é.py"' in text
    assert values(text, "line_bytes", job.pid) == [64 * MIB, 16 * MIB]


def test_labels_are_bounded_in_number_and_length(start):
    """These names differ only in the part that is cut, and two series may not be the same."""
    job = start(
        "for i in range(30): exec(compile('alloc(MIB)', f'{i}' + 'x' * 200, 'exec'))\n"
        "for i in range(300): exec(compile('alloc(4096)', f'{i}.py', 'exec'))\n"
    )
    text = mempool("metrics", job.pid, "-n", 2, *PATIENT).stdout
    assert values(text, "line_bytes", job.pid) == [30 * MIB, 4096]
    assert max(map(len, re.findall(r'line="(.*?)"', text))) == 120


def test_the_file_is_replaced_whole_and_emptied_at_the_end(start, tmp_path):
    job, path = start(), tmp_path / "mempool.prom"
    command = [MEMPOOL, "metrics", str(job.pid), "-o", path, "--every", "100ms", *PATIENT]
    with subprocess.Popen(command, env=environment(shim=False)) as writer:
        try:
            until(path.exists)
            with path.open() as old:
                before = old.read()
                job.do("free(weights)")
                until(lambda: values(path.read_text(), "in_use_bytes", job.pid) == [16 * MIB])
                old.seek(0)
                assert old.read() == before
            job.stop()
            until(lambda: values(path.read_text(), "up", job.pid) == [0])
            os.kill(job.pid, signal.SIGCONT)
            until(lambda: values(path.read_text(), "up", job.pid) == [1])
            job.process.kill()
            until(lambda: series(path.read_text()) == {"mempool_processes": 0})
        finally:
            writer.terminate()
    assert writer.returncode == 0
    assert [(file.name, file.read_text()) for file in tmp_path.glob("*.prom*")] == [(path.name, "")]


@pytest.mark.skipif(UNDER_TSAN, reason="its thread keeps unshare from making a user namespace")
def test_without_pids_every_process_is_found(start):
    """In a network namespace of their own, where no other test's processes are."""
    alone = needs("unshare", "--map-root-user", "--net")
    assert "No process" in run([*alone, MEMPOOL, "top"], shim=False).stdout
    job = start(prefix=[*alone, "--pid", "--fork", "--kill-child"])
    beside = ["nsenter", f"--target={job.pid}", "--user", "--net", "--preserve-credentials"]
    text = run([*beside, MEMPOOL, "metrics", *PATIENT], shim=False).stdout
    assert series(text)["mempool_processes"] == 1
    assert values(text, "in_use_bytes", job.pid) == [80 * MIB]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["top", "train.py"], "takes process ids"),
        (["top", NOBODYS_PID], "there is no process"),
        (["peak", NOBODYS_PID], "there is no process"),
        (["top", NOBODYS_PID, "--every", "0"], "100ms or more"),
        (["metrics", NOBODYS_PID, "--every", "1s"], "needs a file"),
        (["metrics", NOBODYS_PID, "-o", "missing/m.prom", "--every", "1s"], "can't write"),
        (["metrics", NOBODYS_PID, "-o", "t.jsonl"], "t.jsonl"),
    ],
)
def test_bad_input_is_refused(tmp_path, arguments, message):
    trace = tmp_path / "t.jsonl"
    trace.write_text(start_line := '{"ev":"start","format":1,"host":"h","pid":1}\n')
    assert message in mempool(*arguments, cwd=tmp_path, status=2).stderr
    assert trace.read_text() == start_line
