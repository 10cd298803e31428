"""The IPython extension behind `%load_ext mempool`. The command does the analyses."""

import ctypes
import html
import json
import os
import re
import shlex
import subprocess
import sys
from typing import Any, NamedTuple

from IPython.core.error import UsageError
from IPython.display import publish_display_data

import mempool
from mempool._command import find_command

WITHOUT_SHIM = (
    "this kernel doesn't run under mempool, which has to be loaded as Python starts. Run\n"
    f"    !{shlex.quote(sys.executable)} -m mempool.kernel\n"
    'and change to the kernel "Python 3 (mempool)". In a terminal: mempool run ipython'
)
WITHOUT_TRACE = "there is no trace: this kernel hasn't used CUDA yet, or can't write MEMPOOL_TRACE"
READ_TRACES = ("report", "stats", "peak", "added", "spikes", "leaks", "check", "export", "replay")
ASK_THE_PROCESS = ("holders", "top")
CELL_MAGIC = re.compile(r"\s*%%mempool(?:[ \t]+(.*))?$", re.MULTILINE)
OUT_OF_MEMORY = re.compile("out.?of.?memory|alloc_?failed|bad_alloc|resource_?exhausted", re.I)
PATH_MAX = 4096


class Cell(NamedTuple):
    """One that is running. `flags` is None without %%mempool."""

    flags: str | None
    began_ns: int


def trace_path() -> bytes:
    """Empty if there is no trace."""
    path = ctypes.create_string_buffer(PATH_MAX)
    if mempool.is_loaded():
        ctypes.CDLL(None).mempool_locate_trace_v1(path, ctypes.byref(ctypes.c_uint64()))
    return path.value


def trace_time_ns() -> int:
    now_ns = ctypes.c_uint64()
    if mempool.is_loaded():
        ctypes.PyDLL(None).mempool_locate_trace_v1(None, ctypes.byref(now_ns))
    return now_ns.value


def name_cell(file: str, number: int) -> None:
    ctypes.PyDLL(None).mempool_name_cell_v1(file.encode("utf-8", "surrogateescape"), number)


def split_words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise UsageError(f"{error}: {line}") from None


def run_command(words: list[str]) -> str:
    """Runs the command on this process or its trace. Passes on stderr, and returns stdout."""
    asks = words[0] in ASK_THE_PROCESS and mempool.is_loaded()
    operand, command = b"%d" % os.getpid() if asks else trace_path(), find_command()
    if not operand:
        raise UsageError(WITHOUT_TRACE if mempool.is_loaded() else WITHOUT_SHIM)
    if not command:
        raise UsageError("the mempool command is neither beside the shim nor on the PATH")
    done = subprocess.run([command, *words, operand], capture_output=True, check=False)
    output, errors = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
    if done.returncode:
        print(output, end="")
        raise UsageError(errors.strip() or f"mempool {words[0]} exited with {done.returncode}")
    print(errors, end="", file=sys.stderr)
    return output


def show_report(flags: list[str]) -> None:
    """In a sandboxed frame, so that the page and the notebook can't reach each other."""
    page = html.escape(run_command(["report", *flags, "-o", "-"]))
    frame = (
        '<iframe title="mempool report" sandbox="allow-scripts" '
        f'style="width: 100%; height: 80vh; min-height: 600px; border: 0" srcdoc="{page}"></iframe>'
    )
    text = "mempool's report needs a browser; `%mempool report -o FILE` saves it."
    publish_display_data({"text/html": frame, "text/plain": text})


def hide_cell_magic(lines: list[str]) -> list[str]:
    """Lets the cell run as any other, with its own line numbers, `await`, result and errors."""
    if not lines or not CELL_MAGIC.match(lines[0]):
        return lines
    return lines[1:] if "".join(lines[1:]).startswith("%%") else [f"# {lines[0]}", *lines[1:]]


class Extension:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.running: list[Cell] = []  # a cell may run another

    def name_cells(self) -> None:
        """IPython has no event between naming a cell's file and running it."""
        compiler = self.shell.compile
        for file, number in getattr(compiler, "_filename_map", {}).items():
            name_cell(file, number)
        cache = compiler.cache

        def cache_and_name(code: str, number: int = 0, *more: Any, **named: Any) -> str:
            file: str = cache(code, number, *more, **named)
            name_cell(file, number or 0)
            return file

        compiler.cache = cache_and_name

    def begin_cell(self, info: Any) -> None:
        magic = CELL_MAGIC.match(info.raw_cell)
        self.running.append(Cell(magic and (magic[1] or ""), trace_time_ns()))

    def end_cell(self, result: Any) -> None:
        if not self.running:  # the cell that loaded the extension
            return
        cell = self.running.pop()
        error = getattr(result, "error_in_exec", None)
        try:
            if error and not self.running and self.ran_out_of_memory(error, cell):
                print(run_command(["peak", "--at", "failure"]), end="")
            if cell.flags is not None:
                words = ["added", f"--since={cell.began_ns}ns", *split_words(cell.flags)]
                print(run_command(words), end="")
        except UsageError as refusal:
            print(f"mempool: {str(refusal).removeprefix('mempool: ')}", file=sys.stderr)

    def ran_out_of_memory(self, error: BaseException, cell: Cell) -> bool:
        """Whether the error reads like one, and the trace has a failure in this cell."""
        text = f"{type(error).__name__} {error.args!r}"
        if not OUT_OF_MEMORY.search(text):
            return False
        failure = trace_path() and json.loads(run_command(["peak", "--json"]))["failure"]
        return bool(failure and failure["t_ns"] >= cell.began_ns)

    def magic(self, line: str, cell: str | None = None) -> None:
        """Shows this kernel's GPU memory.

        %%mempool [--top N]     what the cell added, its peak, and its lines
        %mempool                the report, inline
        %mempool holders        which variables keep the tensors alive
        %mempool peak --at now  that command on this kernel; also top, stats, added, spikes,
                                leaks, check, export, replay, and report -o FILE
        """
        if cell is not None:  # under another cell magic, or from run_cell_magic()
            self.shell.run_cell(f"%%mempool {line}\n{cell}").raise_error()
            return
        command, *flags = split_words(line) or ["report"]
        if command not in (known := READ_TRACES + ASK_THE_PROCESS):
            raise UsageError(f"%mempool takes one of {', '.join(known)}; not {command}")
        if command == "report" and not any(re.match("-o|--output|-h|--help", f) for f in flags):
            show_report(flags)
        else:
            print(run_command([command, *flags]), end="")


def load(shell: Any) -> None:
    if hide_cell_magic in shell.input_transformers_cleanup:  # %reload_ext
        return
    extension = Extension(shell)
    shell.register_magic_function(extension.magic, "line_cell", "mempool")
    if mempool.is_loaded():
        extension.name_cells()
    else:
        print(f"mempool: {WITHOUT_SHIM}", file=sys.stderr)
    shell.input_transformers_cleanup.append(hide_cell_magic)
    shell.events.register("pre_run_cell", extension.begin_cell)
    shell.events.register("post_run_cell", extension.end_cell)
