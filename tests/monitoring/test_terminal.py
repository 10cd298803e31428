"""`mempool top` in tmux, on a socket of the test's own."""

import os
import re
import shlex
import signal
import tempfile
from pathlib import Path

import pytest
from harness import MEMPOOL, run
from live_jobs import STEADY, STEP, start_fixture, until  # noqa: F401

UTF8 = "LC_ALL=C.UTF-8"


class Terminal:
    def __init__(self, folder):
        self.folder = folder

    def tmux(self, *words, status=0):
        command = ["tmux", "-u", "-S", self.folder / "socket", "-f", "/dev/null", *words]
        return run(command, shim=False, status=status, cwd=self.folder, SHELL="/bin/sh").stdout

    def top(self, *jobs, variables=UTF8, flags="--every 100ms"):
        """Runs it between two looks at the terminal's modes."""
        pids = " ".join(str(job.pid) for job in jobs)
        top = f"env --default-signal {variables} {MEMPOOL} top {flags} --timeout 60s {pids}"
        top = f"echo $$ >pid; exec {top}"
        script = (
            f"trap : INT; stty -g >before; echo earlier output; sh -c {shlex.quote(top)}; "
            "status=$?; stty -g >after; echo ended with $status; read _"
        )
        self.tmux("new-session", "-d", "-x", 110, "-y", 30, script)

    def shows(self, pattern):
        screen = lambda: self.tmux("capture-pane", "-p")  # noqa: E731
        return until(lambda: re.search(pattern, screen(), re.MULTILINE | re.DOTALL)).string

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    def assert_clean(self, status=0):
        screen = self.shows(f"ended with {status}")
        assert "earlier output" in screen and "q quit" not in screen
        assert (self.folder / "after").read_text() == (self.folder / "before").read_text()
        modes = "#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}"
        assert self.tmux("display-message", "-p", modes).split() == ["0", "1", "0"]
        return screen


@pytest.fixture
def terminal():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        terminal = Terminal(Path(folder))
        yield terminal
        terminal.tmux("kill-server", status=None)


def test_sorting_and_picking(start, terminal):
    small, large = sorted([start(), start()], key=lambda job: job.pid)
    large.do("alloc(512 * MIB)")
    terminal.top(small, large)
    terminal.shows(rf"^ *{small.pid} .*^ *{large.pid} .*^Process {small.pid}:.*64.00 MiB +1 +job")
    terminal.press("Right")
    terminal.shows(rf"^ *{large.pid} .*^ *{small.pid} .*^Process {small.pid}:.*sort \(total\)")
    terminal.press("Up")
    terminal.shows(rf"^Process {large.pid}:.*512.00 MiB +1 +<string>:1")
    terminal.press("q")
    terminal.assert_clean()


def test_resizing_and_scrolling(start, terminal):
    """It isn't due to ask again, so only the resize and the keys make it draw."""
    terminal.top(start(), flags="--every 1h")
    terminal.shows("history.*largest line")
    terminal.resize(60, 9)
    terminal.shows(r"total +growth.*Process.*q quit")
    terminal.press("NPage", "NPage", "NPage")
    terminal.shows(r"16.00 MiB +2 +job0.py:3")
    terminal.resize(2, 2)
    terminal.press("Down", "NPage")
    terminal.resize(140, 40)
    terminal.shows("history.*Process.*largest line")


def test_a_process_that_stops_and_ends(start, terminal):
    first, second = sorted([start(), start()], key=lambda job: job.pid)
    terminal.top(first, second)
    terminal.shows("largest line")
    first.stop()
    terminal.shows("it is stopped")
    second.do("alloc(20 * MIB)")
    terminal.shows(rf"^ *{second.pid} [^\n]* 100M ")
    first.process.kill()
    terminal.shows(rf"^Process {second.pid}:.*1 of 1")
    second.process.kill()
    terminal.shows("No process")


@pytest.mark.parametrize("variables, highest", [(UTF8, "█"), ("LC_ALL=C", "#")])
def test_a_leak_shows_in_the_history(start, terminal, variables, highest):
    terminal.top(start(step=STEP + "alloc(65536)"), variables=variables)
    terminal.shows(rf"{highest} +\+[\d.]+[KM]/min.*Growing.*rising line\n[^\n]*job0.py:7")


@pytest.mark.parametrize("ending", ["C-c", signal.SIGTERM, signal.SIGQUIT])
def test_a_signal_leaves_the_terminal_clean(start, terminal, ending):
    terminal.top(start(), flags="--every 1h")
    terminal.shows("largest line")
    if isinstance(ending, str):
        terminal.press(ending)
    else:
        os.kill(terminal.pid, ending)
    terminal.assert_clean()


def test_a_users_text_cannot_command_the_terminal(start, terminal):
    terminal.top(start(STEADY, name="\x1b]2;taken\x07\x1b[2J漢字.py"))
    terminal.shows(r"64.00 MiB +1 +\?\]2;taken\?\?\[2J漢字.py:2")
    assert "taken" not in terminal.tmux("display-message", "-p", "#{pane_title}")


@pytest.mark.parametrize("name", ["dumb", "no-such-terminal"])
def test_a_terminal_that_cannot_draw_is_refused(start, terminal, name):
    terminal.top(start(), variables=f"TERM={name}")
    assert "--once" in terminal.assert_clean(status=2)
