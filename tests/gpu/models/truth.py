"""What PyTorch itself says of a job's memory: the most bytes that each category had."""

import collections
import contextlib

import torch
from jobs import DEVICE
from torch.multiprocessing.reductions import StorageWeakRef
from torch.optim.optimizer import register_optimizer_step_post_hook


def storages(tensors):
    """Those on the job's device, by address; of a sharded tensor, this rank's part."""
    parts = (getattr(each, "_local_tensor", each) for each in tensors if torch.is_tensor(each))
    found = (part.untyped_storage() for part in parts if part.device.type == DEVICE)
    return {storage.data_ptr(): storage for storage in found}


def bytes_alive(references):
    return sum(size for reference, size in references.values() if not reference.expired())


class Truth(contextlib.ExitStack):
    """From parameters(), .grad, optimizer.state, saved-tensor hooks and the model's cache."""

    def __init__(self):
        super().__init__()
        self.peaks = collections.Counter()
        self.saved, self.cached = {}, {}

    def note(self, category, tensors):
        size = sum(storage.nbytes() for storage in storages(tensors).values())
        self.peaks[category] = max(self.peaks[category], size)

    def watch(self, model):
        self.model = model
        if hasattr(model, "generate"):
            from transformers.cache_utils import CacheLayerMixin

            model.register_forward_hook(self.after_forward)
            CacheLayerMixin.__setattr__ = lambda *arguments: self.store_in_cache(*arguments)
            self.callback(delattr, CacheLayerMixin, "__setattr__")
        return model

    def store_in_cache(self, layer, name, value):
        """The cache is largest here, when a tensor and its longer replacement both exist."""
        if not torch.is_grad_enabled():
            for address, storage in storages([value]).items():
                self.cached[address] = StorageWeakRef(storage), storage.nbytes()
            self.peaks["kv_cache"] = max(self.peaks["kv_cache"], bytes_alive(self.cached))
        object.__setattr__(layer, name, value)

    def after_forward(self, model, *_):
        if not torch.is_grad_enabled():
            self.note("parameters", [*model.parameters(), *model.buffers()])

    def pack(self, tensor):
        """Keeps only weak references, so that every tensor lives as long as it would have."""
        base = tensor if tensor._base is None else tensor._base
        if not isinstance(base, torch.nn.Parameter):
            for address, storage in storages([tensor]).items():
                self.saved[address] = StorageWeakRef(storage), storage.nbytes()
        return tensor.detach()

    def before_backward(self):
        for address in storages([*self.model.parameters(), *self.model.buffers()]):
            self.saved.pop(address, None)
        self.peaks["activations"] = max(self.peaks["activations"], bytes_alive(self.saved))
        self.saved.clear()

    def after_step(self, optimizer, *_):
        self.note("parameters", [*self.model.parameters(), *self.model.buffers()])
        self.note("gradients", [each.grad for each in self.model.parameters()])
        states = optimizer.state.values()
        self.note("optimizer_state", [each for state in states for each in state.values()])

    def __enter__(self):
        original = torch.autograd.backward

        def backward(*arguments, **options):
            self.before_backward()
            original(*arguments, **options)

        torch.autograd.backward = backward
        self.callback(setattr, torch.autograd, "backward", original)
        self.callback(register_optimizer_step_post_hook(self.after_step).remove)
        self.enter_context(torch.autograd.graph.saved_tensors_hooks(self.pack, lambda kept: kept))
        return self


class Tracker(contextlib.ExitStack):
    """The same from PyTorch's MemTracker, read after each forward pass and each step."""

    NAMES = {
        "parameters": ["Parameter", "Buffer"],
        "gradients": ["Gradient"],
        "optimizer_state": ["Optstate"],
        "activations": ["Activation"],
    }

    def __init__(self):
        from torch.distributed._tools.mem_tracker import MemTracker

        super().__init__()
        self.peaks = collections.Counter()
        self.tracker = MemTracker()

    def watch(self, model):
        self.tracker.track_external(model)
        self.enter_context(self.tracker)
        model.register_forward_hook(self.read)
        self.callback(register_optimizer_step_post_hook(self.after_step).remove)
        return model

    def after_step(self, *_):
        self.read()
        self.tracker.reset_mod_stats()

    def read(self, *_):
        for device, sizes in self.tracker.get_tracker_snapshot().items():
            if device.type == DEVICE:
                for category, names in self.NAMES.items():
                    size = sum(sizes[name] for name in names)
                    self.peaks[category] = max(self.peaks[category], size)
