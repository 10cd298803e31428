"""Writes the trace of a made-up PyTorch training job, whose categories are known."""

from traces import MIB, Trace

TORCH = "/venv/lib/python3.12/site-packages/torch/"
CALL = TORCH + "nn/modules/module.py:1 in Module._call_impl"
MOVE = TORCH + "nn/modules/module.py:2 in Module._apply"
STEP = TORCH + "optim/optimizer.py:3 in Optimizer.profile_hook_step.<locals>.wrapper"
MAIN, AUTOGRAD = 1, 2


class Job(Trace):
    """Each layer has one weight, saves one tensor and makes one temporary. `sizes` gives the bytes
    of those two for a batch; `stop_after` tensors, the next one fails."""

    def __init__(self, layers=6, weight=4 * MIB, sizes=lambda n: (n * MIB, n * MIB // 2), **start):
        super().__init__(**start)
        self.sizes, self.weight, self.tid = sizes, weight, MAIN
        self.autograd_tid, self.stop_after = AUTOGRAD, -1
        self.weights = [self.make(weight, MOVE, "train.py:5") for _ in range(layers)]
        self.gradients, self.state = [], []

    def make(self, size, *frames, **fields):
        self.stop_after -= 1
        if self.stop_after == -1:
            self.begin("oom", size, *frames, tid=self.tid, owner="torch", for_tensor=True)
            raise MemoryError
        return self.tensor(size, *frames, tid=self.tid, **fields)

    def drop(self, *tensors):
        for tensor in tensors:
            self.free(tensor)
            self.lines[-1]["tid"] = self.tid

    def forward(self, batch):
        kept, passing = self.sizes(batch)
        saved = []
        for _ in self.weights:
            temporary = self.make(passing, "model.py:10 in Layer.forward", CALL, "train.py:21")
            saved.append(self.make(kept, "model.py:11 in Layer.forward", CALL, "train.py:21"))
            self.drop(temporary)
        return saved

    def backward(self, saved, free_saved=True):
        """One stack makes both the gradients of weights and those that are passed on."""
        self.tid, node = self.autograd_tid, ("<autograd>:0 in MmBackward0", "train.py:22")
        is_first, passed = not self.gradients, []
        for tensor in reversed(saved):
            earlier, passed = passed, [self.make(tensor[0]["size"], *node, backward=True)]
            gradient = self.make(self.weight, *node, backward=True)
            self.gradients += [gradient] * is_first
            self.drop(*earlier, *[tensor] * free_saved, *[gradient] * (not is_first))
        self.drop(*passed)
        self.tid = MAIN

    def update(self):
        """As a foreach Adam does, and then zero_grad()."""
        init = (TORCH + "optim/adam.py:4 in Adam._init_group", STEP, "train.py:23")
        self.state = self.state or [self.make(self.weight, *init) for _ in self.weights * 2]
        roots = [self.make(self.weight, STEP, "train.py:23") for _ in self.weights]
        self.drop(*roots, *self.gradients)
        self.gradients = []

    def train(self, *batches, accumulation=1):
        for batch in batches:
            for _ in range(accumulation):
                inputs = self.make(batch * 1024, "train.py:20")
                self.backward(self.forward(batch))
                self.drop(inputs)
            self.update()
        return self
