"""`mempool holders` on each CPython in TEST_PYTHONS, with a stand-in for PyTorch."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import holder_cases
import pytest
from harness import MEMPOOL, environment, mempool, mempool_json, read_events, run
from holder_cases import PROGRAM
from origins import PYTHON, TRACE

HERE = Path(__file__).parent
SETTINGS = holder_cases.SETTINGS | {"PYTHONPATH": HERE / "stand_in", "MEMPOOL_TRACE": TRACE}
SUPPORTED = [each for each in os.environ.get("TEST_PYTHONS", PYTHON).split() if "3.9/" not in each]


@pytest.fixture(params=SUPPORTED)
def python(request):
    return request.param


def is_free_threaded(python):
    return "free-threading" in run([python, "-VV"], shim=False).stdout


@pytest.fixture
def takes_requests(python):
    if is_free_threaded(python):
        pytest.skip("a free-threaded build refuses requests")


class Puppet(subprocess.Popen):
    def send(self, line):
        print(line, file=self.stdin, flush=True)

    def value(self, line):
        self.send(line)
        return self.stdout.readline().strip()

    def first_path(self):
        return mempool_json("holders", self.pid)["groups"][0]["path"]

    def refusal(self, *arguments):
        return mempool("holders", self.pid, *arguments, status=2).stderr

    def finish(self):
        self.stdin.close()
        assert self.wait(60) == 0


@pytest.fixture
def start(python, tmp_path):
    def start(**settings):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        env = environment(**SETTINGS | settings)
        puppet = Puppet([python, HERE / "puppet.py"], env=env, cwd=tmp_path, **pipes)
        stack.enter_context(puppet)
        stack.callback(puppet.kill)
        assert puppet.value("len(kept)") == "8"
        return puppet

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize("case", holder_cases.IN_PYTHON)
@pytest.mark.usefixtures("takes_requests")
def test_the_right_path_comes_first(python, case, tmp_path):
    found = holder_cases.check(case, run([python, PROGRAM, case], cwd=tmp_path, **SETTINGS).stdout)
    *_, line = read_events(tmp_path / TRACE, "holders")
    assert line["groups"] == found["groups"]
    assert "secret" not in (tmp_path / TRACE).read_text()


def test_an_uncaught_failure_is_searched_and_reported(python, tmp_path):
    done = run([python, PROGRAM, "retry_in_handler"], cwd=tmp_path, status=1, **SETTINGS)
    peak = mempool_json("peak", tmp_path / TRACE)
    holder_cases.check_failure(done.stderr, peak)
    assert mempool_json("leaks", tmp_path / TRACE)["processes"][0]["holders"] == peak["holders"]


@pytest.mark.parametrize("case, switch", [("fail", "on"), ("retry_in_handler", "off")])
def test_no_other_ending_is_searched(python, case, switch, tmp_path):
    run([python, PROGRAM, case], cwd=tmp_path, status=1, MEMPOOL_HOLDERS=switch, **SETTINGS)
    assert not read_events(tmp_path / TRACE, "holders")


@pytest.mark.usefixtures("takes_requests")
def test_it_says_why_it_cannot_search(start):
    assert "MEMPOOL_HOLDERS=off" in start(MEMPOOL_HOLDERS="off").refusal()
    puppet = start(MEMPOOL_TRACE="off")
    puppet.value("[each.impl.__setitem__(2, 0) for each in kept]")
    assert "lays out tensors" in puppet.refusal()
    puppet.value("sys.modules.pop('torch._C')")
    assert "hasn't imported PyTorch" in puppet.refusal()
    assert "one process id" in mempool("holders", "me", status=2).stderr


@pytest.mark.usefixtures("takes_requests")
def test_a_storage_that_is_unmapped_under_the_search_is_passed_over(start):
    puppet = start()
    puppet.value("kept[4].impl.__setitem__(2, 4096)")  # as if set_ had just freed it
    assert puppet.first_path() == "__main__.kept[*]"
    assert puppet.value("len(kept)") == "8"


@pytest.mark.usefixtures("takes_requests")
def test_busy_threads_are_unharmed(start, capfd):
    puppet = start()
    puppet.value("start_churning()")
    for _ in range(int(os.environ.get("TEST_SEARCHES", 2))):
        assert puppet.first_path() == "__main__.kept[*]"
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.usefixtures("takes_requests")
def test_a_gil_that_is_never_released_holds_nothing_up(start):
    puppet = start()
    if puppet.value("getattr(sys, '_is_gil_enabled', lambda: True)()") == "False":
        pytest.skip("no GIL")
    read = "ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)"
    assert puppet.value(f"ctypes.PyDLL(None).write(1, b'held\\n', 5) and {read}") == "held"
    for _ in range(2):
        assert "has kept the GIL" in puppet.refusal("--timeout", "50ms")
    mempool("trim", puppet.pid)
    threads = [path.read_text() for path in Path(f"/proc/{puppet.pid}/task").glob("*/comm")]
    assert threads.count("mempool-holders\n") == 1
    assert puppet.value("") == "1"
    assert puppet.first_path() == "__main__.kept[*]"


@pytest.mark.usefixtures("takes_requests")
def test_the_program_may_fork_and_exit_during_a_search(start):
    for _ in range(int(os.environ.get("TEST_SEARCHES", 2))):
        puppet = start(PYTHONWARNINGS="ignore")
        command = [MEMPOOL, "holders", str(puppet.pid), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
            assert puppet.value("os.wait()[1] if os.fork() else sys.exit()") == "0"
            puppet.finish()
            output, errors = client.communicate()
        assert b"exiting" in errors or b"no control socket" in errors or json.loads(output)


@pytest.mark.usefixtures("takes_requests")
def test_a_search_that_is_cut_short_says_so(start):
    puppet = start()
    puppet.value("shared.update(rows=torch.gc.disable() or [[] for _ in range(4_100_000)])")
    assert "The search stopped at its limit" in mempool("holders", puppet.pid).stdout


def test_a_free_threaded_build_refuses_requests(python, start):
    if not is_free_threaded(python):
        pytest.skip("this build has a GIL")
    assert "free-threaded" in mempool("holders", start().pid, status=2).stderr
