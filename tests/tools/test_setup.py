"""scripts/setup, on a list of our own and with stand-ins for the package managers."""

import os
import shutil

import pytest
from harness import ROOT, run

PACKAGES = """# group source package proof
build apt present-dev stdio.h
build apt absent-dev absent-from-any-machine.h
lint apt absent-tool absent-from-any-machine
"""


@pytest.fixture
def tree(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "scripts/packages").write_text(PACKAGES)
    (tmp_path / "bin").mkdir()
    return tmp_path


def setup(tree, *arguments, status, apt_status=0):
    stand_ins = {
        "apt-get": f'echo "ran apt-get $*" >&2; exit {apt_status}',
        "sudo": '[ "$1" = -n ] || exec "$@"',
    }
    for name, script in stand_ins.items():
        (tree / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tree / "bin" / name).chmod(0o755)
    path = f"{tree / 'bin'}:{os.environ['PATH']}"
    command = [tree / "scripts/setup", *arguments]
    return run(command, shim=False, status=status, PATH=path).stderr.splitlines()


def test_check_names_what_is_missing_and_installs_nothing(tree):
    assert setup(tree, "--check", "build", status=1) == [
        "setup: missing: absent-dev. To install them, run:",
        "    scripts/setup build",
    ]


def test_says_what_it_installs_first_and_installs_only_that(tree):
    assert setup(tree, "build", status=0) == [
        "setup: installing with apt-get: absent-dev",
        "ran apt-get update -qq",
        "ran apt-get install -y --no-install-recommends absent-dev -qq",
    ]


def test_prints_the_command_to_run_when_it_cannot_install(tree):
    assert setup(tree, "build", "lint", status=1, apt_status=100)[-1].endswith(
        "apt-get install -y --no-install-recommends absent-dev absent-tool'"
    )


def test_is_silent_when_nothing_is_missing(tree):
    (tree / "scripts/packages").write_text("build apt present-dev stdio.h\n")
    assert setup(tree, "build", status=0) == []


def test_refuses_an_unknown_group(tree):
    assert setup(tree, "biuld", status=1) == [
        "setup: biuld is not a group; the groups are:",
        "    build lint",
    ]
