"""A trace's allocations with their stacks and scopes spelled out."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, ROOT, mempool_json, read_events, run

PROGRAMS = BUILD / "tests/shim/origin"
SOURCES = ROOT / "tests/shim/origin"
TRACE = "trace.jsonl"
PYTHON = os.environ.get("TEST_PYTHON", sys.executable)  # of the shim's processor


@dataclass
class Origin:
    event: dict
    owner: str
    line: tuple  # the user's own: (file, line)
    python: list  # of (file, function, line), innermost first
    native: list  # of (path, offset)
    scope: list  # of names, outermost first


def read_origins(path, *kinds):
    events = read_events(path)
    tables = {}
    for event in events:
        if "id" in event:
            tables[event["ev"], event["id"]] = event

    def entry(kind, number):
        return tables[kind, number] if number else {}

    def python_frame(function, line):
        return entry("function", function)["file"], entry("function", function)["name"], line

    def scope_names(number):
        scope = entry("scope", number)
        return [*scope_names(scope["parent"]), scope["name"]] if scope else []

    def origin(event):
        stack = entry("stack", event.get("stack"))
        python = entry("python", stack.get("python")).get("frames", [])
        native = entry("native", stack.get("native")).get("frames", [])
        return Origin(
            event,
            event.get("owner", "program"),
            (stack.get("file"), stack.get("line")),
            [python_frame(*frame) for frame in python],
            [(entry("module", module).get("path"), offset) for module, offset in native],
            scope_names(event.get("scope")),
        )

    return [origin(event) for event in events if event["ev"] in kinds]


def by_size(path, kind="alloc"):
    return {origin.event["size"]: origin for origin in read_origins(path, kind)}


def run_traced(command, folder, **settings):
    """Leaves the trace at folder / TRACE."""
    python_path = f"{SOURCES}:{ROOT / 'tools/python'}"
    return run(
        command, cwd=folder, **{"MEMPOOL_TRACE": TRACE, "PYTHONPATH": python_path} | settings
    )


def marked_line(path, comment):
    """The number of the line that ends with the comment."""
    lines = Path(path).read_text().splitlines()
    endings = (f"# {comment}", f"// {comment}")
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(endings)]
    return number


def place(path, comment):
    return str(path), marked_line(path, comment)


def first_line(answer):
    """The first source line anywhere in a command's JSON."""
    if isinstance(answer, dict) and "number" in answer:
        return answer["file"], answer["number"]
    parts = answer.values() if isinstance(answer, dict) else answer
    found = (first_line(part) for part in parts if isinstance(part, dict | list))
    return next(filter(None, found), None)


def leaks_of(folder):
    (process,) = mempool_json("leaks", folder / TRACE)["processes"]
    return process
