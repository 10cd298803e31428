"""Builds traces for the command's tests, without a driver.

trace = Trace(rank=0)
weights = trace.tensor(64 * MIB, "train.py:10 in main")
trace.free(weights)
path = trace.save(tmp_path / "a.jsonl")
"""

import json
import re
from pathlib import Path

KIB, MIB, GIB = 2**10, 2**20, 2**30
FREES = {"acquire": "release", "alloc": "free", "tensor_alloc": "tensor_free"}


class Trace:
    """Each line takes a microsecond; add to `t` to let more time pass. `lines` is open to edits."""

    def __init__(self, total=80 * GIB, devices=1, **start):
        start = {"host": "node7", "pid": 4242, "unix_ns": 1798761600 * 10**9} | start
        self.lines = [{"ev": "start", "format": 1, "argv": ["python", "train.py"], "pool": "fine"}]
        self.lines[0] |= start
        self.t = 0
        self._next_addr = 0x7F00_0000_0000
        self._ids = {}
        for dev in range(devices):
            uuid = f"GPU-{start['host']}-{dev}"
            self.lines.append(dict(ev="device", dev=dev, uuid=uuid, name="Test", total=total))

    def define(self, kind, **fields):
        """The id of a catalog entry, which is written the first time."""
        ids = self._ids.setdefault(kind, {})
        key = repr(fields)
        if key not in ids:
            ids[key] = len(ids) + 1
            self.lines.append({"ev": kind, "id": ids[key], **fields})
        return ids[key]

    def stack(self, *frames):
        """The id of a stack of frames like "train.py:10 in main", innermost first."""
        pairs = []
        for frame in frames:
            file, line, name = re.fullmatch(r"(.*):(\d+)(?: in (.*))?", frame, re.DOTALL).groups()
            pairs.append([self.define("function", file=file, name=name or "main"), int(line)])
        return self.define("stack", python=self.define("python", frames=pairs), native=0)

    def event(self, kind, /, *frames, **fields):
        if frames:
            fields["stack"] = self.stack(*frames)
        self.t += 1000
        self.lines.append({"ev": kind, "t": self.t, **fields})
        return self.lines[-1]

    def begin(self, kind, size, *frames, addr=None, mem="device", dev=0, **fields):
        if addr is None:
            addr = self._next_addr
            self._next_addr += -(-size // 512) * 512
        dev = -1 if mem in ("pinned", "host") else dev
        return self.event(kind, *frames, dev=dev, mem=mem, addr=addr, size=size, **fields)

    def alloc(self, size, *frames, **fields):
        """A block straight from the driver: held and live."""
        held = self.begin("acquire", size, *frames, **fields)
        return held, self.begin("alloc", size, *frames, **fields | {"addr": held["addr"]})

    def tensor(self, size, *frames, **fields):
        return (self.begin("tensor_alloc", size, *frames, **{"owner": "torch"} | fields),)

    def free(self, *blocks):
        """Ends what `alloc` or `tensor` returned."""
        for block in blocks:
            for line in reversed(block):
                names = [name for name in ("dev", "mem", "addr", "size", "via") if name in line]
                self.event(FREES[line["ev"]], **{name: line[name] for name in names})

    def step(self):
        self.event("step")

    def text(self, status=0):
        """With an end line, unless `status` is None."""
        end = [] if status is None else [{"ev": "end", "t": self.t + 1000, "status": status}]
        return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in self.lines + end)

    def save(self, path, status=0):
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text(status))
        return path
