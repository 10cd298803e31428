"""What the commands write: never over a trace, and never with a terminal's escape sequences."""

import bz2
import fcntl
import gzip
import json
import lzma
import struct

import pytest
from harness import MEMPOOL, mempool, run
from traces import MIB, Trace

WRITERS = [["report"], ["plan"], ["export", "-f", "events"]]
ESCAPES = "\x1b[2J\x07\x9b2J\u202e"


def job(name="train.py:1", **start):
    trace = Trace(**start)
    trace.free(trace.alloc(MIB, name, scope=trace.define("scope", name=name, parent=0)))
    return trace


TEXT = job().text().encode()
TRACES = {
    "plain.jsonl": TEXT,
    "any-name.html": TEXT,
    "t.jsonl.gz": gzip.compress(TEXT),
    "t.xz": lzma.compress(TEXT),
    "cut.jsonl.xz": lzma.compress(TEXT)[:40],
    "t.jsonl.bz2": bz2.compress(TEXT),
    "utf16.jsonl": TEXT.decode().encode("utf-16"),
    "stdout.log": b"the program's own output\n" * 20 + TEXT,
    "cut.jsonl": TEXT[:20],
    "newer.jsonl": TEXT.replace(b'"format":1', b'"format":9'),
    "sorted.jsonl": json.dumps(job().lines[0], sort_keys=True).encode() + b"\n",
    ".t.jsonl.tail": struct.pack("4Q", 9, 32, 16, 0) + b'{"ev":"summary"}',
}


@pytest.mark.parametrize("command", WRITERS)
def test_no_trace_is_replaced(command, tmp_path):
    source = job().save(tmp_path / "source.jsonl")
    for name, content in TRACES.items():
        (tmp_path / name).write_bytes(content)
        assert "is a trace" in mempool(*command, "-o", tmp_path / name, source, status=2).stderr
        assert (tmp_path / name).read_bytes() == content
    with open(tmp_path / "just-begun", "w") as running:
        fcntl.flock(running, fcntl.LOCK_EX)
        mempool(*command, "-o", running.name, source, status=2)
    for _ in range(2):
        mempool(*command, "-o", tmp_path / "output.jsonl", source)


def test_a_trace_on_standard_input_is_not_replaced(tmp_path):
    path = job().save(tmp_path / "t.jsonl")
    run(["sh", "-c", '"$0" plan - -o "$1" <"$1"', MEMPOOL, path], shim=False, status=2)
    assert path.read_bytes() == TEXT


def test_no_output_has_escape_sequences(tmp_path):
    trace = job(f"{ESCAPES}.py:1", host=ESCAPES, argv=["python", ESCAPES], role=ESCAPES)
    path = trace.save(tmp_path / f"{ESCAPES}.jsonl", status=None)
    (tmp_path / "blocks.csv").write_text(f"id,lower,upper,size\n{ESCAPES},0,1,512\n")
    commands = [["export", "-o", "-", "-f", f, path] for f in ("events", "folded", "perfetto")]
    commands += [[name, *json, path] for name in ("stats", "peak") for json in ([], ["--json"])]
    commands += [["check", "--peak", "1G", path], ["plan", "-o", "-", tmp_path / "blocks.csv"]]
    for command in commands:
        done = mempool(*command, status=None)
        said = done.stdout + done.stderr
        assert "[2J" in said and not set(said) & set("\x1b\x07\x9b\u202e"), command
