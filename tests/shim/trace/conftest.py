"""Runs actor.c under the shim, in the test's own folder."""

import subprocess

import pytest
from harness import BUILD, environment, read_events, run


class Stage:
    programs = BUILD / "tests/shim/trace"

    def __init__(self, folder):
        self.folder = folder
        self.trace = folder / "t.jsonl"
        self.started = []

    def _command(self, script):
        return [self.programs / "actor", *(script.split() if isinstance(script, str) else script)]

    def run(self, script, **settings):
        settings = {"MEMPOOL_TRACE": "t.jsonl"} | settings
        return run(self._command(script), cwd=self.folder, **settings)

    def start(self, script, **settings):
        actor = subprocess.Popen(
            self._command(script),
            cwd=self.folder,
            env=environment(**{"MEMPOOL_TRACE": "t.jsonl"} | settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(actor)
        return actor

    def events(self, *kinds):
        return read_events(self.trace, *kinds)


@pytest.fixture
def stage(tmp_path):
    stage = Stage(tmp_path)
    yield stage
    for actor in stage.started:
        actor.kill()
        actor.wait()
