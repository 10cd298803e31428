"""Made-up snapshots in PyTorch's layout, from a small model of its caching allocator."""

import pickle
from dataclasses import dataclass, field

MIB = 1 << 20
START_US = 1_790_000_000_000_000
TORCH = "/env/lib/python3.12/site-packages/torch"


def frames(*places):
    """From (file, line, function), innermost first."""
    return [{"filename": file, "line": line, "name": name} for file, line, name in places]


def at_line(line):
    return frames(("/job/train.py", line, "step"), ("/job/train.py", 1, "<module>"))


def round_up(size, unit):
    return -(-size // unit) * unit


@dataclass
class Allocator:
    """One device. `levels` has the allocated and reserved bytes after each entry of `history`."""

    device: int = 0
    segments: list = field(default_factory=list)
    history: list = field(default_factory=list)
    levels: list = field(default_factory=list)
    allocated: int = 0
    reserved: int = 0
    next_address: int = 1 << 40

    def note(self, action, addr, size, stack, stream=0):
        key = "device_free" if action == "oom" else "addr"
        entry = {"action": action, key: addr, "size": size, "stream": stream, "frames": stack}
        self.history.append(entry | {"time_us": START_US + 100 * len(self.history)})
        self.levels.append((self.allocated, self.reserved))

    def add_segment(self, size, stack, stream):
        total = 20 * MIB if MIB < size < 10 * MIB else round_up(size, 2 * MIB)
        block = {"address": self.next_address, "size": total, "state": "inactive", "frames": []}
        segment = {"device": self.device, "address": self.next_address, "total_size": total}
        segment |= {"stream": stream, "segment_type": "large" if size > MIB else "small"}
        self.segments.append(segment | {"blocks": [block], "frames": stack})
        self.reserved += total
        self.note("segment_alloc", self.next_address, total, stack, stream)
        self.next_address += total
        return self.segments[-1], block

    def alloc(self, requested, stack, stream=0):
        size = round_up(requested, 512)
        fitting = [
            (segment, block)
            for segment in self.segments
            if (segment["segment_type"] == "large", segment["stream"]) == (size > MIB, stream)
            for block in segment["blocks"]
            if block["state"] == "inactive" and block["size"] >= size
        ]
        best = min(fitting, key=lambda pair: pair[1]["size"], default=None)
        segment, block = best or self.add_segment(size, stack, stream)
        if block["size"] - size > (MIB if size > MIB else 0):
            rest = block | {"address": block["address"] + size, "size": block["size"] - size}
            segment["blocks"].insert(segment["blocks"].index(block) + 1, rest)
            block["size"] = size
        block |= {"state": "active_allocated", "requested_size": requested, "frames": stack}
        self.allocated += block["size"]
        self.note("alloc", block["address"], requested, stack, stream)
        return segment, block

    def free(self, tensor, stack=()):
        segment, block = tensor
        self.allocated -= block["size"]
        for action in ("free_requested", "free_completed"):
            self.note(action, block["address"], block["requested_size"], stack, segment["stream"])
        block |= {"state": "inactive", "frames": []}
        merged = []
        for each in segment["blocks"]:
            if merged and merged[-1]["state"] == each["state"] == "inactive":
                merged[-1]["size"] += each["size"]
            else:
                merged.append(each)
        segment["blocks"] = merged

    def empty_cache(self):
        for segment in list(self.segments):
            if [block["state"] for block in segment["blocks"]] == ["inactive"]:
                self.segments.remove(segment)
                self.reserved -= segment["total_size"]
                self.note("segment_free", segment["address"], segment["total_size"], [])


def snapshot_of(*allocators, max_entries=None):
    return {
        "segments": [segment for each in allocators for segment in each.segments],
        "device_traces": [
            each.history[
                max(0, len(each.history) - max_entries) if max_entries is not None else 0 :
            ]
            for each in allocators
        ],
    }


def write(path, snapshot, protocol=pickle.DEFAULT_PROTOCOL):
    path.write_bytes(pickle.dumps(snapshot, protocol))
    return path


def training(steps, leak_bytes=0, layers=4, outer=()):
    """As with stacks="python": the backward pass has no frames. `outer` deepens every stack."""

    def stack(line, *inner):
        return frames(*inner) + list(outer) + at_line(line)

    model = stack(10, (f"{TORCH}/nn/modules/module.py", 900, "_apply"))
    forward = stack(20, (f"{TORCH}/nn/modules/linear.py", 130, "forward"))
    seed = stack(21, (f"{TORCH}/autograd/__init__.py", 300, "backward"))
    state = stack(22, (f"{TORCH}/optim/adam.py", 170, "_init_group"))
    gpu = Allocator()
    for _ in range(layers):
        gpu.alloc(4 * MIB, model)
    for step in range(steps):
        activations = [gpu.alloc(10 * MIB, forward) for _ in range(layers)]
        one = gpu.alloc(4, seed)
        gradients = []
        while activations:
            gradients.append(gpu.alloc(4 * MIB, []))
            gpu.free(activations.pop(), [])
        gpu.free(one, seed)
        for _ in range(layers if step == 0 else 0):
            gpu.alloc(8 * MIB, state)
        for gradient in gradients:
            gpu.free(gradient, stack(23))
        if leak_bytes:
            gpu.alloc(leak_bytes, stack(24))
    return gpu
