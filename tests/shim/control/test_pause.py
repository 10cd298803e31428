"""`mempool pause` and `resume`, the API's, and MEMPOOL_SLEEP_AFTER: nothing is ever lost."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from harness import (
    BUILD,
    MEMPOOL,
    ROOT,
    SANITIZED,
    SHIM,
    SIM,
    environment,
    mempool,
    read_events,
    run,
)
from shim.control.test_control import MIB, await_true, start  # noqa: F401 - a fixture

JOB = BUILD / "tests/shim/control/job"
GPU = {"PATH": f"{SIM}:{os.environ['PATH']}", "SIMGPU_CONTEXT_BYTES": "20M"}
SHARED = GPU | {"SIMGPU_SHARED": "gpu", "SIMGPU_MEMORY": "1G"}


@pytest.fixture
def puppet(start):  # noqa: F811
    """Starts a process with 8 MiB that it can check, on a shared GPU of 1 GiB."""

    def puppet(**settings):
        paths = {"PYTHONPATH": ROOT / "tools/python", "PYTHONDONTWRITEBYTECODE": 1}
        job = start(**GPU | paths | {"MEMPOOL_POOL": "arena"} | settings)
        job.block = job("__import__('pausable').keep(8)")
        return job

    return puppet


def ask(command, *words, status=0):
    """The one process's answer, or a list of them."""
    words = [getattr(word, "pid", word) for word in words]
    answers = json.loads(mempool(command, *words, "--json", status=status).stdout)["processes"]
    return answers[0] if len(answers) == 1 else answers


def refusal(*words):
    words = [getattr(word, "pid", word) for word in words]
    return mempool("pause", *words, status=2).stderr


def limit_host(folder, spare_mib):
    """Gives the processes that preload fake_cgroups.so a cgroup with this much to spare."""
    for name, text in [
        ("proc/self/cgroup", "0::/job"),
        ("sys/fs/cgroup/job/memory.max", 1000 * MIB),
        ("sys/fs/cgroup/job/memory.current", (900 - spare_mib) * MIB),
    ]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return {"LD_PRELOAD": f"{SHIM} {BUILD}/tests/shim/control/fake_cgroups.so"}


def launch(command, folder, **settings):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, env=environment(**SHARED | settings), **pipes)


@pytest.mark.parametrize("pool", ["arena", "auto", "off"])
def test_a_pause_leaves_nothing_on_the_gpu_and_a_resume_brings_all_back(pool, puppet):
    job = puppet(MEMPOOL_POOL=pool)
    job("fill_cache(64)")
    paused = ask("pause", job)
    assert job("used_mib()") == paused["left_bytes"] == 0
    assert paused["moved_bytes"] >= 28 * MIB
    assert (paused["cache_bytes"] > 0) == (pool != "off")
    assert ask("pause", job) == paused
    assert '"paused"' in mempool("top", "--once", "--json", job.pid).stdout

    job("pausable.in_thread()")
    mempool("trim", job.pid)
    assert job("pausable.is_waiting(), used_mib()") == (True, 0)
    assert ask("resume", job)["moved_bytes"] == paused["moved_bytes"]
    assert job("pausable.result()")
    assert "brought back nothing" in mempool("resume", job.pid).stdout


def test_commands_at_random_moments_change_no_byte(tmp_path):
    delays = random.Random(1)
    with launch([JOB], tmp_path, MEMPOOL_POOL="arena", MEMPOOL_LOG="quiet") as job:
        try:
            assert job.stdout.readline() == "ready\n"
            for number in range(10):
                time.sleep(delays.random() / 500)
                options = ["--keep-context"] * (number % 2)
                assert ask("pause", job, *options)["moved_bytes"] > 0
                ask("resume", job)
            assert int(job.communicate(timeout=60)[0]) > 0
        finally:
            job.kill()
    kinds = [event["ev"] for event in read_events(tmp_path, "pause", "resume")]
    assert kinds == ["pause", "resume"] * 10


@pytest.mark.parametrize(
    ("pool", "free", "count"),
    [("arena", "sync", 100), ("auto", "sync", 10), ("arena", "barrier", 10)],
)
def test_pauses_at_random_moments_of_other_threads_change_no_byte(pool, free, count, tmp_path):
    count = min(count, 10) if SANITIZED else count
    settings = SHARED | {"MEMPOOL_POOL": pool, "MEMPOOL_FREE": free}
    run([JOB, "pauses", count], cwd=tmp_path, timeout=None, **settings)
    assert len(read_events(tmp_path, "resume")) == count


def test_threads_that_wake_as_it_falls_asleep_lose_nothing(tmp_path):
    settings = {"MEMPOOL_SLEEP_AFTER": "1ms", "MEMPOOL_IDLE": "1ms", "MEMPOOL_CONTROL": "off"}
    assert run([JOB, "naps", 20], cwd=tmp_path, **settings).stdout == "ready\n60\n"


def test_a_launchers_ranks_pause_together(tmp_path):
    script = f"exec 3<&0; {JOB} <&3 & first=$!; (exec {JOB} <&3) && wait $first"
    with launch(["sh", "-c", script], tmp_path, MEMPOOL_TRACE="off") as launcher:
        assert [launcher.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
        try:
            paused = ask("pause", launcher)
            assert [rank["left_bytes"] for rank in paused] == [0, 0]
            assert len(ask("pause", launcher, paused[0]["pid"])) == 2
        finally:
            resumed = ask("resume", launcher)
        assert [rank["state"] for rank in resumed] == ["running"] * 2
        launcher.communicate(timeout=60)
    assert launcher.returncode == 0


def test_an_endless_kernel_in_one_process_leaves_all_running(puppet):
    # The first by pid is named, and on a slow machine an idle process can be late too.
    busy, idle = sorted([puppet(), puppet()], key=lambda job: job.pid)
    busy("(flag := start_kernel()).value")
    assert f"process {busy.pid} can't pause, and the job goes on: its work" in refusal(
        idle, busy, "--timeout", "1ms"
    )
    assert idle("pausable.is_intact()")
    assert busy("setattr(flag, 'value', 1) or pausable.is_intact()")
    assert [answer["left_bytes"] for answer in ask("pause", idle, busy)] == [0, 0]


def test_an_open_capture_is_left_intact(puppet):
    job = puppet()
    stream = job("pausable.begin_capture()")
    assert "it is capturing a CUDA graph" in refusal(job, "--timeout", "1ms")
    assert job(f"pausable.end_capture({stream}), pausable.is_intact()") == (0, True)


def test_a_cgroups_limit_gives_a_refusal_or_a_partial_pause(puppet, tmp_path):
    job = puppet(**limit_host(tmp_path, 4))
    assert "too little memory (8.00 MiB needed, 4.00 MiB available)" in refusal(job)
    assert job("pausable.is_intact()")

    limit_host(tmp_path, 10)
    paused = ask("pause", job, status=1)
    assert (paused["reason"], paused["left_bytes"]) == ("host_memory", 20 * MIB)
    ask("resume", job)
    assert job("pausable.is_intact()")


def test_if_one_process_doesnt_fit_the_host_the_others_go_on_too(puppet, tmp_path):
    first, second = puppet(), puppet(**limit_host(tmp_path, 4), MEMPOOL_POOL="fine")
    assert "too little memory" in refusal(first, second)
    assert first("pausable.is_intact()")
    assert second("pausable.is_intact()")


def test_memory_that_another_process_maps_stays(puppet):
    job, importer = puppet(), puppet()
    job("pausable.keep(16)")
    assert importer(f"open_handle({job(f'export({job.block})')[1]})") == 0
    job(f"pausable.free({job.block})")
    paused = ask("pause", job, status=1)
    assert (paused["reason"], paused["moved_bytes"]) == ("shared", 16 * MIB)
    assert job("used_mib()") == 28
    assert ask("pause", importer, status=1)["reason"] == "shared"
    ask("resume", job, importer)
    assert job("pausable.is_intact()")


def test_memory_that_a_network_card_may_know_stays(puppet, tmp_path):
    job = puppet()
    job(f"pausable.register({job.block}), pausable.keep(16)")
    paused = ask("pause", job, "--keep-context", status=1)
    assert (paused["reason"], paused["moved_bytes"]) == ("shared", 16 * MIB)
    ask("resume", job)

    (tmp_path / "dev/infiniband").mkdir(parents=True)
    job("os.open('dev/infiniband/uverbs0', os.O_CREAT)")
    for options in [["--keep-context"], []]:
        paused = ask("pause", job, *options, status=1)
        assert (paused["reason"], paused["moved_bytes"]) == ("rdma", 0)


def test_nvidia_smi_may_fail_once_and_answer_in_pieces(puppet, tmp_path):
    job = puppet(PATH=tmp_path)
    smi = tmp_path / "nvidia-smi"
    smi.write_text(f"""#!/bin/sh
        [ -e "$0.ran" ] || {{ echo Unknown Error; : >"$0.ran"; exit 1; }}
        printf 9; {shutil.which("sleep")} 0.1; echo 99999""")
    smi.chmod(0o755)
    ask("pause", job)
    ask("resume", job)


def test_no_checkpoint_is_taken_that_nvidia_smi_would_keep_from_resuming(puppet, tmp_path):
    job = puppet(PATH=tmp_path)
    (smi := tmp_path / "nvidia-smi").symlink_to(shutil.which("false"))
    assert ask("pause", job, status=1)["reason"] == "room_unknown"
    ask("resume", job)

    smi.unlink()
    smi.symlink_to(SIM / "nvidia-smi")
    ask("pause", job)
    smi.unlink()
    assert f"resume --force {job.pid}" in mempool("resume", job.pid, status=1).stderr
    ask("resume", job, "--force")
    assert job("pausable.is_intact()")


@pytest.mark.parametrize(
    ("reason", "settings"),
    [
        ("managed", {}),
        ("no_checkpoint", {"SIMGPU_FAIL": "cuCheckpointProcessLock:1:801"}),
        ("driver_error", {"SIMGPU_FAIL": "cuCheckpointProcessCheckpoint:1:304"}),
        ("room_unknown", {"PATH": "/nowhere"}),
    ],
)
def test_without_the_drivers_checkpoint_the_arena_still_moves(reason, settings, puppet):
    job = puppet(**settings)
    job("pausable.use_managed()" if reason == "managed" else "0")
    paused = ask("pause", job, status=1)
    assert (paused["reason"], paused["moved_bytes"]) == (reason, 8 * MIB)
    assert paused["left_bytes"] == job("used_mib()") * MIB
    ask("resume", job)
    assert job("pausable.is_intact()")


def test_a_process_with_nccl_is_never_checkpointed(puppet, tmp_path):
    shutil.copy(BUILD / "tests/shim/origin/library.so", tmp_path / "libnccl.so.2")
    job = puppet()
    job("ctypes.CDLL('./libnccl.so.2').request(ctypes.c_size_t(1))")
    paused = ask("pause", job, status=1)
    assert (paused["reason"], paused["moved_bytes"]) == ("nccl", 8 * MIB)
    assert job("cuda.simgpu_calls(b'cuCheckpointProcessLock')") == 0


def test_a_driver_that_fails_half_way_loses_nothing(puppet):
    job = puppet()
    job("pausable.keep(8)")

    def fail(call, skip):
        job(f"cuda.simgpu_fail(b'{call}', ctypes.c_uint64({skip}), ctypes.c_uint64(1), 999)")

    fail("cuMemcpyDtoHAsync", 2)
    assert "CUDA error 999" in refusal(job)
    ask("pause", job)
    for call, skip in [("cuCheckpointProcessUnlock", 0), ("cuMemMap", 1), ("cuMemcpyHtoDAsync", 2)]:
        fail(call, skip)
        assert ask("resume", job, status=1)["state"] == "paused"
    assert job("used_mib()") == 20
    fail("cuMemHostAlloc", 0)
    fail("cuStreamCreate", 0)
    ask("resume", job)
    assert job("pausable.is_intact()")


@pytest.mark.parametrize("options", [[], ["--keep-context"]])
def test_on_a_full_gpu_the_job_stays_paused_and_says_so(options, puppet):
    job, other = puppet(), puppet(MEMPOOL_POOL="fine")
    ask("pause", job, *options)
    block = other("try_alloc(pausable.free_mib() - 4)")
    said = mempool("resume", job.pid, status=1).stderr
    assert f"process {job.pid} stays paused: the GPU is too full" in said
    assert "4.00 MiB available" in said
    other(f"cuda.cuMemFree_v2(ctypes.c_void_p({block})), pausable.free_mib()")
    mempool("trim", other.pid)
    ask("resume", job)
    assert job("pausable.is_intact()")


def test_an_allocation_on_its_way_counts_towards_the_room_to_resume(puppet):
    job = puppet(MEMPOOL_POOL="off")
    job("pausable.stall(b'cuMemAlloc', lambda: try_alloc(500), until=b'cuCheckpointProcessLock')")
    assert ask("pause", job)["moved_bytes"] == 528 * MIB


def test_a_call_that_is_caught_in_the_locked_driver_doesnt_stop_a_resume(puppet):
    job = puppet()
    job("(spare := pausable.keep(1))")
    until = "b'cuCheckpointProcessCheckpoint'"
    job(f"pausable.stall(b'cuCtxSynchronize', lambda: pausable.free(spare), {until})")
    ask("pause", job)
    assert job("pausable.is_waiting()")
    ask("resume", job)
    assert job("pausable.result(), pausable.is_intact()") == (0, True)


def test_every_gpu_of_a_process_is_paused(puppet):
    job = puppet(SIMGPU_DEVICES=2)
    job("pausable.keep_on_device(1, 4)")
    assert ask("pause", job, "--keep-context")["moved_bytes"] == 12 * MIB
    assert job("used_mib(0), used_mib(1)") == (20, 20)
    assert ask("pause", job)["moved_bytes"] == 52 * MIB
    ask("resume", job)
    assert job("pausable.is_intact()")


def test_an_old_driver_or_swapping_gives_a_partial_pause(puppet):
    old = puppet(sim=False, LD_LIBRARY_PATH=SIM / "12.0", MEMPOOL_POOL="fine")
    assert "unless the program has synchronised" in refusal(old, "--timeout", "1ms")
    old("cuda.cuCtxSynchronize()")
    swapping = puppet(MEMPOOL_SWAP="auto")
    for job, reason in [(old, "no_checkpoint"), (swapping, "swap")]:
        assert ask("pause", job, status=1)["reason"] == reason
        ask("resume", job)
        assert job("pausable.is_intact()")
    assert ask("pause", swapping, "--keep-context", status=1)["reason"] == "swap"


def test_a_command_that_is_killed_half_way_leaves_nothing_stuck(puppet):
    held, stopped = puppet(), puppet()
    stopped.process.send_signal(signal.SIGSTOP)
    os.waitpid(stopped.pid, os.WUNTRACED)
    with subprocess.Popen([MEMPOOL, "pause", str(held.pid), str(stopped.pid)]) as command:
        await_true(lambda: held("cuda.simgpu_calls(b'cuEventQuery')") > 0 or command.poll())
        command.kill()
    stopped.process.send_signal(signal.SIGCONT)
    assert held("pausable.is_intact()")
    assert stopped("pausable.is_intact()")


def test_a_paused_job_can_fork_and_be_killed(puppet, tmp_path):
    job = puppet(MEMPOOL_TRACE="trace.jsonl")
    ask("pause", job)
    assert job("pausable.fork_and_exit()") == 3
    await_true(lambda: '"ev":"pause"' in (tmp_path / "trace.jsonl").read_text())
    job.process.terminate()
    assert job.process.wait() == -signal.SIGTERM
    assert "there is no process" in mempool("resume", job.pid, status=2).stderr
    (event,) = read_events(tmp_path / "trace.jsonl", "pause")
    assert event["size"] == 28 * MIB


def test_a_paused_job_exits_once_its_context_fits(puppet):
    job, other = puppet(), puppet(MEMPOOL_POOL="off")
    job("try_alloc(64)")
    ask("pause", job)
    other(
        "try_alloc(pausable.free_mib() - 86)"
    )  # the context and its margin fit, the arena doesn't
    block = other("try_alloc(80)")
    job.process.stdin.close()
    assert "needs its context back to exit" in job.process.stderr.readline()
    other(f"cuda.cuMemFree_v2(ctypes.c_void_p({block}))")
    assert job.process.wait(60) == 0


def test_pythons_pause_and_resume(puppet):
    job = puppet()
    assert job("(mempool := __import__('mempool')).pause(), used_mib()") == (True, 0)
    assert job("mempool.resume(), pausable.is_intact()") == (None, True)
    assert job("mempool.pause(keep_context=True), used_mib()") == (True, 20)
    assert job("pausable.is_intact()"), "the thread that paused would otherwise wait for ever"

    ask("pause", job)
    job("mempool.resume(), pausable.use_managed()")
    assert job("mempool.pause()") is False
    job("mempool.resume()")
    (notice,) = [line for line in job.finish().splitlines() if "stays on the GPU" in line]
    assert "managed memory" in notice


def sleeper(puppet, **settings):
    job = puppet(MEMPOOL_POOL="", MEMPOOL_SLEEP_AFTER="10ms", MEMPOOL_IDLE="40ms", **settings)
    job.falls_asleep = lambda: await_true(lambda: job("used_mib()") == 20)
    job.falls_asleep()
    return job


def test_a_sleeper_wakes_at_each_kind_of_use(puppet, tmp_path):
    job = sleeper(puppet, MEMPOOL_TRACE="trace.jsonl")
    for use, answer in [
        ("pausable.is_intact()", True),
        (f"pausable.add_fill_node({job.block})", 0),
        (f"pausable.memory_type({job.block})", (0, 2)),
        ("pausable.end_capture(pausable.begin_capture())", 0),
    ]:
        assert job(use) == answer
        job.falls_asleep()
    assert job("cuda.cuCtxSynchronize(), pausable.free_mib(), used_mib()") == (0, 1024 - 28, 20)
    assert ask("pause", job)["left_bytes"] == 0
    ask("resume", job)
    assert job("pausable.is_intact()")
    job.finish()
    kinds = [event["ev"] for event in read_events(tmp_path / "trace.jsonl", "sleep", "resume")]
    assert kinds[:8] == ["sleep", "resume"] * 4


def test_a_sleeper_waits_for_room_and_can_free_meanwhile(puppet):
    job, other = sleeper(puppet), puppet(MEMPOOL_POOL="off")
    large = job("pausable.keep(16)")
    job.falls_asleep()
    other("try_alloc(pausable.free_mib() - 16)")
    job("pausable.in_thread(lambda: pausable.memory_type(min(pausable.blocks))[0] in (0, 1))")
    assert "the GPU is too full (24.00 MiB needed" in job.process.stderr.readline()
    assert job(f"pausable.is_waiting(), pausable.free({large})") == (True, 0)
    assert job("pausable.result(), pausable.is_intact()") == (True, True)


def test_a_process_whose_arena_cant_move_says_why_it_stays_awake(puppet):
    job = sleeper(puppet)
    assert job(f"pausable.register({job.block})") == 0
    assert "can't sleep: it has shared memory" in job.process.stderr.readline()


def test_a_sleeper_isnt_left_paused_by_a_pause_that_fails(puppet, tmp_path):
    job, other = sleeper(puppet), puppet(**limit_host(tmp_path, 4))
    assert "too little memory" in refusal(job, other)
    assert job("pausable.is_intact()")


def test_sleep_needs_the_arena_and_no_swapping():
    for option, said in [("--pool=fine", "needs the arena"), ("--swap=auto", "can't sleep")]:
        assert said in mempool("run", "--sleep-after=5min", option, "true", status=2).stderr


@pytest.mark.parametrize("command", ["pause", "resume"])
def test_bad_operands_get_an_error(command):
    assert "one or more process ids" in mempool(command, status=2).stderr
    assert "not 12x" in mempool(command, "12x", status=2).stderr


def test_the_report_sums_up_the_pauses(puppet, tmp_path):
    job = puppet(MEMPOOL_TRACE="trace.jsonl")
    for command in ["pause", "resume", "pause"]:
        ask(command, job)
    await_true(lambda: (tmp_path / "trace.jsonl").read_text().count('"ev":"pause"') == 2)
    mempool("report", "trace.jsonl", "-o", "page.html", cwd=tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert f'"pauses":2,"pause_bytes":{28 * MIB},' in page
    assert '"ends_paused":true' in page
