"""Traces as they reach a user: compressed, edited, cut short or damaged."""

import gzip
import json
import lzma
import os
import pty
import re
import subprocess

import pytest
from harness import BUILD, MEMPOOL, ROOT, mempool, mempool_json, run
from traces import MIB, Trace


def sample():
    trace = Trace()
    trace.alloc(8 * MIB, "train.py:3", hit=True)
    for step in range(1500):  # several chunks of text
        trace.free(trace.alloc((1 + step % 7) * MIB, "train.py:9 in données"))
    return trace.text()


CLEAN = sample()
LINES = CLEAN.splitlines()


def answer(folder, content):
    path = folder / "a.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    stats = mempool_json("stats", path)
    lines = mempool_json("peak", path)["peaks"][0]["lines"]
    return stats["allocs"], stats["peak_live_bytes"], [line["line"] for line in lines]


def refusal(folder, content):
    path = folder / "a.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    done = mempool("stats", path, status=2)
    assert done.stdout == "" and done.stderr.count("\n") == 1
    return done.stderr.replace(f"{folder}/", "")


def each_line(change, end="\n"):
    return "".join(change(json.loads(line)) + end for line in LINES)


def zstd_stored(data):
    """A frame of raw blocks (RFC 8878), so that the tests need no compressor."""
    blocks = [data[i : i + 65536] for i in range(0, len(data), 65536)]
    heads = [(len(block) << 3 | (block is blocks[-1])).to_bytes(3, "little") for block in blocks]
    return b"\x28\xb5\x2f\xfd\x00\x38" + b"".join(map(bytes.__add__, heads, blocks))


def as_pandas_would(line):
    numbers = {key: float(value) for key, value in line.items() if type(value) in (int, bool)}
    return json.dumps({"stream": None, "wait": None} | line | numbers)


VARIANTS = {
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "gzip in parts": lambda: b"".join(gzip.compress(x.encode()) for x in CLEAN.partition("free")),
    "xz": lambda: lzma.compress(CLEAN.encode(), preset=0),
    "zstd": lambda: zstd_stored(CLEAN.encode()),
    "jq": lambda: run(["jq", "-cS", "."], input=CLEAN, shim=False).stdout,
    "spaces and CRLF": lambda: each_line(lambda line: f" {json.dumps(line)}\t", "\r\n"),
    "byte-order mark": lambda: "\ufeff" + CLEAN,
    "blank lines": lambda: "\n \n" + CLEAN.replace("\n", "\n\r\n"),
    "no last newline": lambda: CLEAN.rstrip(),
    "floats and nulls": lambda: each_line(as_pandas_would),
    "unknown fields": lambda: each_line(lambda line: json.dumps(line | {"new": [{"a": 10**30}]})),
    "unknown kinds": lambda: CLEAN.replace("\n", '\n{"ev":"weather","size":"large"}\n'),
    "torn last line": lambda: CLEAN[:-15],
    "zeros after a crash": lambda: CLEAN + "\0" * 4096,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_answer_of_the_clean_trace(variant, tmp_path):
    expected = 1501, 15 * MIB, ["train.py:3 in main", "train.py:9 in données"]
    assert answer(tmp_path, VARIANTS[variant]()) == expected


def test_a_growing_trace_counts_its_whole_lines(tmp_path):
    for cut in (2000, 131072, 200001):
        text = CLEAN[:cut]
        whole = text[: text.rindex("}") + 1]
        assert answer(tmp_path, text)[0] == whole.count('"ev":"alloc"')


DAMAGE = {
    '{"ev":"alloc","t":1,"addr":1,"si': "not one whole JSON object",
    '{"ev":"step","t":1}{"ev":"step","t":2}': "not one whole JSON object",
    '{"t":1}': 'no "ev"',
    '["ev","step"]': 'no "ev"',
    '{"ev":"step","t":1}\0': "NUL",
    '{"ev":"function","id":9,"name":"a\\u0000b"}': "NUL",
    f'{{"ev":"step","t":{2**63}}}': '"t" must be a whole number',
    f'{{"ev":"step","t":{2**64 + 1}}}': '"t" must be a whole number',
    '{"ev":"step","t":0.00000000001e-2147483639,"tid":1e308}': '"tid" must be a whole number',
    '{"ev":"python","id":9,"frames":[[[1],1]]}': '"frames" must be a whole number',
    '{"ev":"alloc","t":1,"addr":1}': 'no "size"',
    '{"ev":"alloc","t":1,"addr":1,"size":-4}': '"size" must be a whole number',
    '{"ev":"alloc","t":1,"addr":1,"size":1.5}': '"size" must be a whole number',
    '{"ev":"alloc","t":1,"addr":1,"size":"4"}': '"size" must be a whole number',
    '{"ev":"alloc","t":1,"addr":1,"size":99999999999999999999}': '"size" must be a whole number',
    '{"ev":"alloc","t":1,"addr":1,"size":1,"dev":64}': '"dev" must be a whole number',
    '{"ev":"alloc","t":1,"addr":1,"size":1,"mem":"tape"}': '"mem" is "tape"',
    '{"ev":"stack","id":1}': "stack 1 is defined twice",
    '{"ev":"scope","id":1,"name":"a","parent":1}': '"parent" must be',
    '{"ev":"summary","t":1,"kind":"totals","lines":3}': "should have 3 lines",
    '{"ev":"summary","t":1,"kind":"totals","lines":0}': "doesn't add up",
    LINES[0]: "a second trace starts here",
    '{"ev":"note","a":"' + "x" * MIB + '"}': "longer than the limit",
    '{"ev":"note","a":' + "[" * 100000: "nests deeper than the limit",
    json.dumps({"ev": "python", "id": 9, "frames": [[1, 1]] * 1025}): "1025 frames",
}


@pytest.mark.parametrize("case", range(len(DAMAGE)))
def test_a_damaged_line_is_named_by_file_and_number(case, tmp_path):
    line, cause = list(DAMAGE.items())[case]
    message = refusal(tmp_path, "\n".join([*LINES[:4000], "", line, *LINES[4000:]]))
    assert "a.jsonl:4002: " in message and cause in message


FILES = {
    "empty": lambda: "",
    "cut short within its start line": lambda: CLEAN[:30],
    'begins with a "start" line': lambda: "\n".join(LINES[1:]),
    "use a newer mempool": lambda: CLEAN.replace('"format":1', '"format":2'),
    "UTF-16": lambda: CLEAN.encode("utf-16"),
    "jq -c .`": lambda: each_line(lambda line: json.dumps(line, indent=2)),
    "jq -c .[]": lambda: "[" + ",\n".join(LINES) + "]",
    "bare CR": lambda: CLEAN.replace("\n", "\r"),
    "compressed data is cut short": lambda: gzip.compress(CLEAN.encode())[:-2000],
    "cut short or damaged": lambda: zstd_stored(CLEAN.encode())[:-2000],
}


@pytest.mark.parametrize("cause", FILES)
def test_a_file_that_cannot_be_read_gets_its_cause(cause, tmp_path):
    assert cause in refusal(tmp_path, FILES[cause]())


def test_scopes_may_not_nest_without_end(tmp_path):
    scopes = [json.dumps({"ev": "scope", "id": i + 1, "parent": i}) for i in range(300)]
    assert "a.jsonl:258: scopes nest deeper" in refusal(tmp_path, "\n".join([LINES[0], *scopes]))


def test_sizes_that_would_overflow_a_total_are_refused(tmp_path):
    trace = Trace()
    for addr in range(3000):
        trace.begin("alloc", 2**53, addr=addr)
    assert "more than any machine has" in refusal(tmp_path, trace.text())


def test_a_long_read_shows_progress_only_on_a_terminal(tmp_path):
    path = tmp_path / "long.jsonl.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()) + gzip.compress(b'{"ev":"x"}\n' * 10**6) * 500)
    ours, theirs = pty.openpty()
    with subprocess.Popen([MEMPOOL, "stats", path], stderr=theirs) as reading:
        os.close(theirs)
        shown = os.read(ours, 100)
        reading.kill()
    os.close(ours)
    assert re.search(rb"reading: \d+% of", shown)
    path.write_text(CLEAN)
    assert mempool("stats", path).stderr == ""


def test_the_docs_name_every_kind_and_field():
    page = (ROOT / "docs/trace-format.md").read_text()
    sources = "".join(
        (ROOT / "trace/format" / name).read_text() for name in ("event_fields.c", "summary_lines.c")
    )
    names = re.findall(r'(?:\b(?:ROW|NEEDED|NUMBER)\(|\] = \{?)"(\w+)",', sources)
    assert len(names) > 60
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_benchmark_trace_is_a_job_with_steps_and_one_leak(tmp_path):
    """Long enough that its history goes to a temporary file."""
    path = tmp_path / "job.jsonl"
    path.write_text(run([BUILD / "bench/make_trace", "training", 150000], shim=False).stdout)
    (process,) = mempool_json("leaks", path)["processes"]
    (leak,) = process["memory"][0]["lines"]
    assert process["steps"]["mean_allocs"] in range(1441, 1460)
    assert (leak["function"], leak["bytes_per_step"]) == ("log", 512)
    assert "TMPDIR" in mempool("leaks", path, status=2, TMPDIR=tmp_path / "missing").stderr


@pytest.mark.parametrize(
    "shape",
    [
        *("devices", "stacks", "deep", "live", "steps", "failures", "summaries"),
        *("segments", "crowded", "long_steps"),
    ],
)
def test_each_shape_of_benchmark_trace_reads_without_complaint(shape, tmp_path):
    text = run([BUILD / "bench/make_trace", shape, 3], shim=False).stdout
    done = mempool("peak", "-", input=text)
    assert done.stderr == ""
    assert "device 0" in done.stdout
