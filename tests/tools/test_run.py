"""`mempool run`, `path` and `doctor`, over the simulated driver."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, MEMPOOL, SHIM, environment, mempool, mempool_json, read_events, run

USES_CUDA = [MEMPOOL, "doctor", "--probe"]
HOST_LIBRARY = BUILD / "libmempool-host.so"


def install(command_folder, library_folder):
    for folder, file in ((command_folder, MEMPOOL), (library_folder, SHIM)):
        folder.mkdir(exist_ok=True)
        shutil.copy(file, folder)
    return command_folder / "mempool"


def test_flags_reach_the_shim_and_override_variables(tmp_path):
    mempool("run", "--pool", "Round", *USES_CUDA, cwd=tmp_path, MEMPOOL_POOL="naive")
    assert read_events(tmp_path, "start")[0]["pool"] == "round"
    assert mempool_json("stats", cwd=tmp_path)["peak_live_bytes"] == 1234567


def test_a_switch_needs_no_value():
    done = mempool("run", "--nvtx-scopes", "--audit=off", "env", MEMPOOL_AUDIT="on")
    assert {"MEMPOOL_NVTX_SCOPES=on", "MEMPOOL_AUDIT=off"} <= set(done.stdout.splitlines())


def test_flags_after_the_program_are_its_own():
    assert mempool("run", "echo", "--pool", "x", "--help").stdout == "--pool x --help\n"


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--pool", "rund"], {}, "mempool: --pool=rund is not a pool; use auto, "),
        ([], {"MEMPOOL_LIMIT": "lots"}, "mempool: MEMPOOL_LIMIT=lots is not a limit; use "),
    ],
)
def test_a_bad_setting_is_refused_before_the_program_starts(flags, variables, message):
    done = mempool("run", *flags, "echo", "started", status=2, **variables)
    assert done.stdout == ""
    assert done.stderr.startswith(message) and done.stderr.count("\n") == 1


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -TERM $$", -signal.SIGTERM)])
def test_the_exit_status_is_the_programs(script, status):
    mempool("run", "sh", "-c", script, status=status)


def test_the_program_has_our_pid_our_signals_and_nothing_extra():
    script = """if True:
        import os, signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        try: children = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError: children = "none"
        print(os.getpid(), children, len(os.listdir("/proc/self/fd")), flush=True)
        sys.exit(signal.sigwait([signal.SIGUSR1]))"""
    command = [MEMPOOL, "run", sys.executable, "-c", script]
    with subprocess.Popen(command, env=environment(shim=False), stdout=subprocess.PIPE) as program:
        first_line = program.stdout.readline().decode()
        program.send_signal(signal.SIGUSR1)
        assert program.wait() == signal.SIGUSR1
    assert first_line == f"{program.pid} none 4\n"  # the standard three, and the listing's own


def test_a_program_that_cannot_start_gets_the_shells_status(tmp_path):
    for program, status in ((tmp_path / "absent", 127), (tmp_path, 126)):
        done = mempool("run", program, status=status)
        assert done.stderr.startswith("mempool: can't run") and done.stderr.count("\n") == 1


def test_an_existing_preload_is_kept_and_nothing_is_added_twice():
    command = ["run", "--host", MEMPOOL, "run", "--host", "--trace=off", "printenv", "LD_PRELOAD"]
    done = mempool(*command, LD_PRELOAD="libm.so.6", MEMPOOL_TRACE="off")
    assert done.stdout == f"{HOST_LIBRARY.resolve()}:libm.so.6:{SHIM.resolve()}\n"


def test_a_program_that_never_uses_cuda_leaves_nothing_and_the_commands_say_why(tmp_path):
    assert mempool("run", "true", cwd=tmp_path).stderr == ""
    assert list(tmp_path.iterdir()) == []
    assert "mempool doctor" in mempool("stats", cwd=tmp_path, status=2).stderr


def test_nothing_of_ours_holds_stderr_open():
    command = [MEMPOOL, "run", "sh", "-c", "exec 2>&-; read line"]
    pipes = dict(stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen(command, env=environment(shim=False), **pipes) as program:
        assert select.select([program.stderr], [], [], 30)[0] and program.stderr.read() == b""


def test_processes_that_follow_each_other_in_one_run_are_all_checked(tmp_path):
    mempool("run", *USES_CUDA, cwd=tmp_path)
    mempool("run", "sh", "-c", '"$@"; "$1" run "$@"; "$@"', "sh", *USES_CUDA, cwd=tmp_path)
    assert len(mempool_json("check", "--peak", "1G", cwd=tmp_path)["run"]["traces"]) == 3


def test_a_run_without_a_trace_does_not_pass_as_an_older_one(tmp_path):
    mempool("run", *USES_CUDA, cwd=tmp_path)
    (older,) = (tmp_path / "mempool-traces").iterdir()
    mempool("run", "false", cwd=tmp_path, status=1)
    said = mempool("check", "--peak", "1G", "--partial", cwd=tmp_path, status=2).stderr
    assert "wrote no trace" in said and " ago: " in said and older.name in said
    assert "mempool doctor" in mempool("stats", cwd=tmp_path).stderr
    mempool("check", "--peak", "1G", older)

    run(USES_CUDA, cwd=tmp_path)
    mempool("check", "--peak", "1G", cwd=tmp_path)
    assert len(list(older.parent.iterdir())) == 2


def test_a_folder_that_cannot_be_made_is_reported_with_the_cause(tmp_path):
    (tmp_path / "locked").mkdir(mode=0o555)
    with pytest.raises(OSError) as refusal:  # root may write anywhere but in /sys
        (folder := Path("/sys" if os.getuid() == 0 else tmp_path / "locked") / "traces").mkdir()
    said = mempool("run", "--trace", folder / "a/t.jsonl", *USES_CUDA).stderr
    assert f"t.jsonl: {refusal.value.strerror};" in said


def test_path_is_a_working_preload(tmp_path):
    run(USES_CUDA, cwd=tmp_path, LD_PRELOAD=mempool("path").stdout.strip())
    assert len(read_events(tmp_path, "alloc")) == 1
    assert mempool("path", "--host").stdout == f"{HOST_LIBRARY.resolve()}:{SHIM.resolve()}\n"


def test_an_installed_command_finds_lib_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(install(tmp_path / "bin", tmp_path / "lib"))
    assert run([tmp_path / "link", "path"], shim=False).stdout == f"{tmp_path}/lib/libmempool.so\n"


def test_a_folder_with_a_space_works(tmp_path):
    command = install(tmp_path / "my tools", tmp_path / "my tools")
    run([command, "run", *USES_CUDA], cwd=tmp_path, shim=False)
    assert len(read_events(tmp_path, "alloc")) == 1


def test_a_missing_library_is_named(tmp_path):
    command = install(tmp_path / "bin", tmp_path / "elsewhere")
    assert "libmempool.so is not in" in run([command, "run", "true"], shim=False, status=2).stderr


def doctor(*flags, **settings):
    checks = json.loads(mempool("doctor", "--json", *flags, **settings).stdout)["checks"]
    return {check["check"]: check for check in checks}


def test_doctor_tries_the_hook_and_python_and_leaves_nothing(tmp_path):
    checks = doctor("--python", sys.executable, cwd=tmp_path, TMPDIR=tmp_path)
    assert [checks[name]["verdict"] for name in ("driver", "hook", "python")] == ["ok"] * 3
    assert {"pytorch", "cupti", "nsys"} <= set(checks)
    assert list(tmp_path.iterdir()) == []


def test_doctor_says_what_to_do_about_each_problem(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    checks = doctor(status=1, sim=False, LD_LIBRARY_PATH=tmp_path, MEMPOOL_POOL="rund")
    assert "MEMPOOL_POOL=rund" in checks["settings"]["detail"]
    assert checks["driver"]["verdict"] == "problem" and "nvidia-smi" in checks["driver"]["remedy"]
    assert checks["hook"]["verdict"] == "skipped"


def test_doctor_notices_a_shim_that_is_missing(tmp_path):
    command = install(tmp_path / "bin", tmp_path / "elsewhere")
    assert (
        "problem  hook      mempool: libmempool.so is"
        in run([command, "doctor"], shim=False, status=1).stdout
    )
