"""Reads tensors' labels from a trace, and writes traces that have them."""

from collections import namedtuple

from harness import read_events
from traces import MIB, Trace

Tensor = namedtuple("Tensor", "root path dtype sizes backward exact")


def read_tensors(trace, kind="tensor_alloc"):
    """Those that have a label, in order. `exact` is the shape where `sizes` has a None."""
    events = read_events(trace)
    modules, labels = (
        {event["id"]: event for event in events if event["ev"] == table}
        for table in ("nn_module", "label")
    )

    def root_of(module):
        return root_of(modules[module["parent"]]) if module["parent"] else module["name"]

    def tensor(event):
        label = labels[event["label"]]
        return Tensor(
            root_of(modules[label["nn_module"]]) if "nn_module" in label else None,
            label.get("path"),
            label.get("dtype"),
            tuple(label.get("sizes", ())),
            event.get("backward", False),
            tuple(labels[event.get("shape", event["label"])].get("sizes", ())),
        )

    return [tensor(event) for event in events if event["ev"] == kind and "label" in event]


class LabelledTrace(Trace):
    def labelled(self, mebibytes, path):
        """A tensor in the module at `path`, which starts with its root."""
        module = 0
        for name in path.split("."):
            module = self.define("nn_module", name=name, parent=module, **{"class": "Part"})
        sizes = [mebibytes, MIB // 2]
        label = self.define("label", nn_module=module, dtype="bfloat16", sizes=sizes)
        return self.tensor(mebibytes * MIB, "model.py:9", label=label)


def uneven_model(wide=96):
    trace = LabelledTrace()
    trace.tensor(10 * MIB, "train.py:3")
    for layer in range(5):
        trace.labelled(wide if layer == 2 else 3, f"Net.layers.{layer}.up")
        trace.labelled(8, f"Net.layers.{layer}.down")
    return trace
