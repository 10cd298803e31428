"""The code has the shape that docs/architecture.md describes."""

import ctypes
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from harness import BUILD, ROOT, SANITIZED, run

MAY_USE = {
    "base": set(),
    "pool": {"base"},
    "trace": {"base"},
    "tools": {"pool", "trace", "base"},
    "interpose": {"pool", "trace", "base"},
}
INCLUDES = {
    path.relative_to(ROOT): set(map(Path, re.findall(r'#include "(.*)"', path.read_text())))
    for top in MAY_USE
    for path in (ROOT / top).rglob("*.[ch]")
}


def part_of(path):
    if path == Path("tools/main.c"):
        return "main"  # above the folders that use its neighbours
    return str(path.parent)


def test_each_folder_uses_only_those_below_it():
    assert not [
        f"{path} includes {header}"
        for path, headers in INCLUDES.items()
        for header in headers
        if header.parts[0] not in {path.parts[0], *MAY_USE[path.parts[0]]}
    ]


@pytest.mark.parametrize(
    "top, other_half", [("interpose", "trace/read"), ("tools", "trace/record")]
)
def test_the_shim_and_the_command_keep_to_their_halves_of_trace(top, other_half):
    reached = {path for path in INCLUDES if path.parts[0] == top}
    while more := set().union(*(INCLUDES.get(path, ()) for path in reached)) - reached:
        reached |= more | {path.with_suffix(".c") for path in more}
    assert Path("trace/event.h") in reached
    assert not [path for path in reached if path.is_relative_to(other_half)]


@pytest.mark.parametrize("group", [part_of, str], ids=["folders", "headers"])
def test_includes_make_no_cycle(group):
    uses = defaultdict(set)
    for path, headers in INCLUDES.items():
        uses[group(path)] |= set(map(group, headers)) - {group(path)}
    assert list(TopologicalSorter(uses).static_order())  # a CycleError names the cycle


@pytest.mark.parametrize("top", ["base", "trace", "interpose"])
def test_calls_between_files_make_no_cycle(top):
    """A header can hide a cycle from the includes, but not from the linker."""
    sources = [path for path in INCLUDES if path.parts[0] == top and path.suffix == ".c"]
    objects = [BUILD / "obj" / path.with_suffix(".o") for path in sources]
    table = run(["nm", "--print-file-name", "--extern-only", *objects], shim=False).stdout
    symbols = re.findall(r"^(.*):\w* +(\w) (\S+)$", table, re.MULTILINE)
    libc = ctypes.CDLL("libc.so.6")  # the shim stands in for some of its functions
    homes = {name: file for file, kind, name in symbols if kind != "U" and not hasattr(libc, name)}
    uses = defaultdict(set)
    for file, kind, name in symbols:
        if kind == "U" and name in homes:
            uses[file].add(homes[name])
    assert list(TopologicalSorter(uses).static_order())


@pytest.mark.skipif(SANITIZED, reason="the sanitizers add symbols of their own")
def test_pools_have_no_globals_input_output_or_clock():
    sources = [path for path in INCLUDES if path.parts[0] == "pool" and path.suffix == ".c"]
    objects = [BUILD / "obj" / path.with_suffix(".o") for path in sources]
    table = run(["nm", "--format=sysv", *objects], shim=False).stdout
    sections = re.findall(r"^([^|\s]+) *\|.*\|(\S+)$", table, re.MULTILINE)
    writable = re.compile(r"\.t?(bss|data)(?!\.rel\.ro)")
    assert not [name for name, section in sections if writable.match(section)]

    needed = {name for name, section in sections if section == "*UND*"}
    needed -= {name for name, section in sections if section != "*UND*"}
    pure = re.compile(
        r"__(?!.*printf)|_GLOBAL_|addr_map_|mem|qsort|free$|.*alloc"
    )  # and the compiler's
    assert "calloc" in needed
    assert not [name for name in needed if not pure.match(name)]
