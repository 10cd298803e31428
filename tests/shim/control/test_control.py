"""The control socket: `mempool trim`, requests from neighbours, and clients that misbehave."""

import ast
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import SIM, UNDER_TSAN, environment, mempool, read_events

MIB = 1 << 20
OWN_PIDS = ["unshare", "--map-current-user", "--pid", "--fork", "--kill-child"]
NOBODY = 65534


class Puppet:
    def __init__(self, folder, prefix, settings):
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-S", Path(__file__).with_name("puppet.py")],
            cwd=folder,
            env=environment(**settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.pid = self.process.pid
        assert self("True")
        if prefix:
            self.pid = int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())

    def __call__(self, line):
        print(line, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline() or self.process.stderr.read())

    def finish(self):
        return self.process.communicate()[1]


@pytest.fixture
def start(tmp_path):
    """Starts processes that share a GPU of 1 GiB, and whose caches never age."""
    started = []
    shared = {"SIMGPU_SHARED": "gpu", "SIMGPU_MEMORY": "1G", "MEMPOOL_IDLE": "never"}

    def start(prefix=(), **settings):
        started.append(Puppet(tmp_path, prefix, shared | {"MEMPOOL_TRACE": "off"} | settings))
        return started[-1]

    yield start
    for puppet in started:
        puppet.process.kill()
        puppet.process.__exit__(None, None, None)


def listeners():
    """The name of each listening control socket, by what /proc/PID/fd shows for it."""
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    ours = [row for row in rows if row[-1].startswith("@mempool/") and row[3] == "00010000"]
    return {f"socket:[{row[6]}]": row[-1] for row in ours}


def open_files(pid):
    """Leaves out a descriptor that the process closes while we look."""
    files = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files.add(os.readlink(link))
    return files


def socket_names(pid):
    names = listeners().values()
    namespace = str(os.stat("/proc/self/ns/pid").st_ino)
    return ["\0" + name[1:] for name in names if name.split("/")[2:4] == [namespace, str(pid)]]


def connect(puppet):
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.connect(*socket_names(puppet.pid))
    return client


def trim(puppet, status=0):
    done = mempool("trim", puppet.pid, "--json", status=status)
    (device,) = json.loads(done.stdout)["devices"]
    return device


def await_true(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("pool", ["fine", "round", "arena"])
@pytest.mark.parametrize("free", ["sync", "barrier"])
def test_trim_gives_back_the_cache_and_leaves_live_blocks(pool, free, start):
    job = start(MEMPOOL_POOL=pool, MEMPOOL_FREE=free)
    job("try_alloc(64), fill_cache(512), cache_pinned(8)")
    before = job("used_mib()")
    device = trim(job)
    assert before >= 64 + 512
    assert (job("used_mib()"), job("used_mib(-1)")) == (64, 0)
    assert device == {
        "device": 0,
        "released_bytes": (before - 64) * MIB,
        "held_bytes": 64 * MIB,
        "cached_bytes": 0,
    }


def test_an_arena_is_trimmed_beside_a_persistent_kernel(start):
    arena = start(MEMPOOL_POOL="arena")
    arena("fill_cache(256), bool(start_kernel())")
    assert trim(arena)["released_bytes"] == 256 * MIB


@pytest.mark.parametrize("driver", [SIM, SIM / "12.0"], ids=["13.0", "12.0"])
def test_other_pools_are_trimmed_only_while_no_kernel_runs(driver, start):
    fine = start(MEMPOOL_POOL="fine", LD_LIBRARY_PATH=driver)
    fine("fill_cache(128)")
    assert trim(fine)["released_bytes"] == 128 * MIB
    fine("fill_cache(256), bool(flag := start_kernel())")
    assert "256.00 MiB of that is cache" in mempool("trim", fine.pid, status=1).stdout
    fine("setattr(flag, 'value', 1), cuda.cuCtxSynchronize()")
    assert trim(fine)["released_bytes"] == 256 * MIB


def test_a_kernel_can_not_start_between_the_test_for_idleness_and_the_free(start):
    job = start(MEMPOOL_POOL="fine")
    job("fill_cache(256), bool(first := start_kernel())")
    with ThreadPoolExecutor() as threads:
        trimmed = threads.submit(trim, job, status=1)
        await_true(lambda: job("cuda.simgpu_calls(b'cuCtxRecordEvent')"))
        job("bool(start_kernel()), setattr(first, 'value', 1)")
        assert trimmed.result()["cached_bytes"] == 256 * MIB


@pytest.mark.parametrize("words", [[], ["0"], ["-1"], ["x"], ["1", "2"], ["7%"], [1 << 32]])
def test_trim_needs_one_pid(words):
    assert len(mempool("trim", *words, status=2).stderr.splitlines()) == 1


def test_with_control_off_there_is_no_socket_and_the_cache_still_ages(start):
    job = start(MEMPOOL_CONTROL="off", MEMPOOL_IDLE="50ms")
    job("fill_cache(256), cache_pinned(8)")
    assert not socket_names(job.pid)
    assert "MEMPOOL_CONTROL" in mempool("trim", job.pid, status=2).stderr
    await_true(lambda: job("used_mib() + used_mib(-1)") == 0)


def test_ipc_on_the_arena_says_that_it_needs_the_socket(start):
    job, closed = start(MEMPOOL_POOL="arena"), start(MEMPOOL_POOL="arena", MEMPOOL_CONTROL="off")
    _, handle = job("export(try_alloc(4))")
    assert closed(f"export(try_alloc(4))[0] != 0 != open_handle({handle})")
    assert closed.finish().count("MEMPOOL_POOL=fine") == 2


def test_swapping_refuses_an_export_and_says_so_once(start):
    job = start(MEMPOOL_SWAP="spill")
    assert job("[export(try_alloc(4))[0] != 0 for _ in range(2)]") == [True, True]
    assert job.finish().count("can't be exported for IPC under MEMPOOL_SWAP") == 1


def test_a_request_goes_only_to_the_same_gpu_and_only_if_it_could_help(start):
    same = start(SIMGPU_DEVICES=2, CUDA_VISIBLE_DEVICES="1,0")
    others = [start(SIMGPU_DEVICES=2), start(SIMGPU_DEVICES=2, SIMGPU_SHARED="another-machine")]
    for job in same, *others:
        job("fill_cache(768)")
    second_gpu = {"SIMGPU_DEVICES": 2, "CUDA_VISIBLE_DEVICES": "1"}
    assert not start(**second_gpu, MEMPOOL_LIMIT="64M")("try_alloc(128)")
    assert same("used_mib()") >= 768
    assert start(**second_gpu)("try_alloc(600)")
    assert [job("used_mib()") >= 768 for job in (same, *others)] == [False, True, True]


def test_a_failure_records_what_each_neighbour_holds(start, tmp_path):
    holder, busy = start(), start(MEMPOOL_POOL="fine")
    holder("try_alloc(300), fill_cache(128)")
    busy("fill_cache(256), bool(start_kernel())")
    job = start(MEMPOOL_TRACE="trace.jsonl")
    assert not job("try_alloc(600)")
    *neighbours, failure = read_events(tmp_path / "trace.jsonl", "neighbour", "oom")
    assert failure["ev"] == "oom"
    assert sorted((e["addr"], e["size"], e.get("block", 0)) for e in neighbours) == sorted(
        [(holder.pid, 300 * MIB, 0), (busy.pid, busy("used_mib()") * MIB - 2 * MIB, 256 * MIB)]
    )


def test_a_stopped_neighbour_is_given_up_on_and_trims_when_it_continues(start):
    stopped, job = start(), start()
    stopped("fill_cache(768)")
    os.kill(stopped.pid, signal.SIGSTOP)
    os.waitpid(stopped.pid, os.WUNTRACED)
    assert job("[try_alloc(600) for _ in range(100)]") == [None] * 100  # one wait, not a hundred
    os.kill(stopped.pid, signal.SIGCONT)
    await_true(lambda: stopped("used_mib()") == 0)


def test_clients_that_stall_or_send_rubbish_hold_nothing_up(start):
    job = start()
    job("fill_cache(256)")
    count_fds = "len(os.listdir('/proc/self/fd'))"
    before = job(count_fds)
    stalled = [connect(job) for _ in range(40)]
    version = (0x6D700001).to_bytes(4, sys.byteorder)
    unknown_kinds = [version + b"\xff" * size for size in range(4, 100, 4)]
    for message in [b"", b"trim", version, bytes(100_000), *unknown_kinds]:
        with connect(job) as client, open(os.devnull) as file:
            socket.send_fds(client, [message], [file.fileno()])
            assert client.recv(4) != bytes(4)
    assert trim(job)["released_bytes"] >= 256 * MIB
    for client in stalled:
        client.close()
    await_true(lambda: job(count_fds) <= before)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_no_answer(start):
    job = start()
    (name,) = socket_names(job.pid)
    ask = f"""import os, socket
os.setuid({NOBODY})
client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
client.connect({name!r})
assert client.recv(4) == b''"""
    subprocess.run([sys.executable, "-c", ask], check=True, timeout=5)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_socket_that_another_user_has_named_like_ours_gets_no_request(start):
    job = start()
    (name,) = socket_names(job.pid)
    *head, _token, gpu = name.split("/")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as impostor:
        impostor.bind("/".join([*head, "1", gpu]))
        os.seteuid(NOBODY)  # a client sees who called listen
        try:
            impostor.listen()
        finally:
            os.seteuid(0)
        assert not job("try_alloc(2048)")
        with impostor.accept()[0] as connection:
            assert connection.recv(1) == b""


def test_a_forked_child_has_no_socket_and_a_kill_leaves_none(start):
    job = start()
    child = job("os.fork() or __import__('signal').pause()")
    try:
        await_true(lambda: "socket" not in str(open_files(child)))
        job.process.kill()
        job.process.wait()
        assert not socket_names(job.pid)
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.skipif(UNDER_TSAN, reason="to TSan, closing another thread's descriptor is a race")
def test_the_socket_returns_after_the_program_takes_its_descriptor(start):
    job = start(MEMPOOL_POOL="fine")
    job("fill_cache(256), os.closerange(3, 1000)")
    job("[os.dup2(0, fd) for fd in range(3, 100)]")
    await_true(lambda: open_files(job.pid) & listeners().keys())
    assert trim(job)["released_bytes"] == 256 * MIB
    assert job("all(os.path.sameopenfile(0, fd) for fd in range(3, 100))")


def test_containers_with_the_same_pids_reach_each_other(start):
    if subprocess.run([*OWN_PIDS, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no new pid namespace")
    first, second = (start(OWN_PIDS, MEMPOOL_POOL="arena") for _ in range(2))
    assert first("os.getpid()") == second("os.getpid()")
    first("fill_cache(768)")
    assert second("bool(block := try_alloc(600))")
    assert first(f"open_handle({second('export(block)')[1]})") == 0
    first("fill_cache(128)")
    assert [trim(job)["released_bytes"] for job in (second, first)] == [0, 128 * MIB]
