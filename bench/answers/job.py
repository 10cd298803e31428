"""A made-up program that writes its own trace, and knows how much it leaks."""

import itertools
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 2**10, 2**20
LEAK = 99  # the line that leaks, in every shape
PLACE = '"dev":0,"mem":"device"'
SUMMARY_SPACING = 32  # as in the shim, summaries are this fraction of the gap's length apart


@dataclass(frozen=True)
class Setting:
    """What surrounds a shape."""

    marks: bool = False
    threads: bool = False  # another thread allocates and frees all along
    phases: bool = False  # other loops run before and after
    summaries: bool = False  # the trace reaches its limit early in the loop


@dataclass(frozen=True)
class Block:
    addr: int
    size: int
    site: tuple[str, int]  # level and stack
    serial: int = 0  # as in the shim, tensors are numbered apart from other blocks


def site_name(level: str, stack: int) -> str:
    name = '"live","owner":"torch","framework":true' if level == "segment" else f'"{level}"'
    return f'"level":{name},"stack":{stack}'


class Job:
    def __init__(self, seed: int, setting: Setting):
        self.dice, self.setting = random.Random(seed), setting
        self.lines = [
            '{"ev":"start","format":1,"host":"h","pid":1,"unix_ns":1,"argv":["job"],"pool":"fine"}',
            '{"ev":"device","dev":0,"uuid":"GPU-0","name":"Made up","total":1099511627776}',
            '{"ev":"function","id":1,"file":"job.py","name":"main"}',
        ]
        self.t = self.steps = self.addr = self.code_bytes = self.used = self.peak = 0
        self.stacks: dict[tuple[int, ...], int] = {}
        self.sites: dict[tuple[str, int], list[int]] = {}  # bytes, count, allocations, largest
        self.serials = {False: itertools.count(), True: itertools.count()}  # True: of tensors
        self.live: dict[Block, None] = {}
        self.other_thread: list[Block] = []
        self.gap_ns: int | None = None
        self.summarised_ns = self.spacing_ns = 0
        self.lost: list[tuple[int, int]] = []  # step and bytes
        self.step_ns = [0]
        self.loop_steps = range(0)  # of the latest loop
        self.leaky_steps = range(0)  # over which the true rate is taken

    def stack(self, *lines: int) -> int:
        if lines not in self.stacks:
            self.stacks[lines] = number = len(self.stacks) + 1
            frames = [[1, line] for line in lines]
            self.lines.append(json.dumps({"ev": "python", "id": number, "frames": frames}))
            self.lines.append(f'{{"ev":"stack","id":{number},"python":{number},"native":0}}')
        return self.stacks[lines]

    def event(self, kind: str, fields: str = PLACE) -> None:
        self.t += self.dice.randrange(50_000, 150_000)
        waits_for_a_mark = self.setting.marks and kind != "step"  # as the shim does
        if self.gap_ns is None:
            self.lines.append(f'{{"ev":"{kind}","t":{self.t},{fields}}}')
        elif self.t >= self.summarised_ns + self.spacing_ns * (1 + waits_for_a_mark):
            self.summarise()

    def summarise(self, kind: str = "totals") -> None:
        totals = {"held": 0, "live": 0, "tensor": 0, "used": 0, "driver": 0}
        lines, place = [], f'"t":{self.t},{PLACE}'
        for (level, stack), (size, count, allocs, largest) in self.sites.items():
            totals["live" if level == "segment" else level] += size
            totals["used"] += size if level in ("live", "tensor") else 0
            lines.append(
                f'{{"ev":"site",{place},{site_name(level, stack)},"bytes":{size},'
                f'"count":{count},"allocs":{allocs},"frees":{allocs - count},"max":{largest}}}'
            )
        for block in self.live if kind == "snapshot" else ():
            lines.append(
                f'{{"ev":"block",{place},{site_name(*block.site)},"addr":{block.addr},'
                f'"size":{block.size},"serial":{block.serial}}}'
            )
        head = [f'{{"ev":"account",{place},"code":{self.code_bytes},{json.dumps(totals)[1:]}']
        has_tensors = any(level == "tensor" for level, _ in self.sites)
        most = {"live": 2**39, "driver": 2**39, "used": self.peak}
        peaks = json.dumps(most | {"held": 0, "tensor": has_tensors << 39})
        for level in ("live", "tensor", "used", "driver", "process"):
            head.append(f'{{"ev":"moment","of":"{level}_peak",{place},{peaks[1:]}')
        marks = self.steps if self.setting.marks else 0
        closing = {"t": self.t, "kind": kind, "lines": len(head + lines), "steps": marks}
        self.lines += [*head, *lines, json.dumps({"ev": "summary"} | closing)]
        self.summarised_ns = self.t
        self.spacing_ns = max(2_000_000, (self.t - (self.gap_ns or 0)) // SUMMARY_SPACING)

    def _count(self, block: Block, sign: int) -> None:
        site = self.sites.setdefault(block.site, [0, 0, 0, 0])
        site[:3] = site[0] + sign * block.size, site[1] + sign, site[2] + (sign > 0)
        site[3] = max(site[3], block.size)
        self.used += sign * block.size * (block.site[0] in ("live", "tensor"))
        self.peak = max(self.peak, self.used)

    def alloc(self, size: float, *lines: int, level: str = "live") -> Block:
        """`level` is live, tensor, or segment: a block that PyTorch carves tensors from."""
        self.addr += 2**32
        serial = next(self.serials[level == "tensor"])
        block = Block(self.addr, int(size), (level, self.stack(*lines)), serial)
        self._count(block, 1)
        self.live[block] = None
        owner = ',"owner":"torch","framework":true' if level == "segment" else ""
        fields = f'{PLACE},"addr":{block.addr},"size":{block.size},"stack":{block.site[1]}{owner}'
        self.event("tensor_alloc" if level == "tensor" else "alloc", fields)
        return block

    def free(self, *blocks: Block) -> None:
        for block in blocks:
            self._count(block, -1)
            del self.live[block]
            kind = "tensor_free" if block.site[0] == "tensor" else "free"
            self.event(kind, f'{PLACE},"addr":{block.addr},"size":{block.size}')

    def code(self, size: int, line: int) -> None:
        self.code_bytes += size
        self._count(Block(0, size, ("driver", self.stack(line))), 1)
        self.event("code", f'{PLACE},"addr":1,"size":{size},"stack":{self.stack(line)}')

    def lose(self, size: float) -> None:
        """Counts bytes as leaked."""
        self.lost.append((self.steps, int(size)))
        self.leaky_steps = self.leaky_steps or self.loop_steps

    def leak(self, size: float, *callers: int) -> Block:
        self.lose(size)
        return self.alloc(size, LEAK, *callers)

    def work(self, line: int) -> None:
        sizes = [self.dice.randint(1, 8) * MIB, 2 * MIB, 64 * KIB]
        self.free(*[self.alloc(size, line + i) for i, size in enumerate(sizes)])
        while self.setting.threads and self.dice.random() < 0.5:
            self.other_thread.append(self.alloc(self.dice.randint(1, 64) * MIB, 5))
            while len(self.other_thread) > self.dice.randint(0, 6):
                self.free(self.other_thread.pop(self.dice.randrange(len(self.other_thread))))

    def step(self) -> None:
        self.steps += 1
        if self.setting.marks:
            self.event("step", '"tid":1')
        self.step_ns.append(self.t)

    def loop(self, steps: int = 0, line: int = 10) -> Iterator[int]:
        """Steps that each do some healthy work, and then whatever the caller does."""
        steps = steps or self.dice.randint(200, 400)
        self.loop_steps = range(self.steps, self.steps + steps)
        self.step_ns[-1] = self.t
        for index in range(steps):
            if self.setting.summaries and self.gap_ns is None and index == steps // 5:
                self.event("gap", '"why":"limit"')
                self.gap_ns = self.t
            self.work(line)
            yield index
            self.step()

    def other_phase(self, line: int) -> None:
        for _ in range(self.dice.randint(10, 200) if self.setting.phases else 0):
            self.work(line)

    def true_rates(self) -> tuple[float, float]:
        """Bytes a step and a second."""
        steps = self.leaky_steps
        lost = sum(size for step, size in self.lost if step in steps)
        seconds = (self.step_ns[steps.stop] - self.step_ns[steps.start]) / 1e9
        return lost / len(steps), lost / seconds

    def save(self, path: Path) -> None:
        if self.gap_ns is not None:
            self.summarise("snapshot")
        path.write_text("\n".join([*self.lines, f'{{"ev":"end","t":{self.t},"status":0}}\n']))
