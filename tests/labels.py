"""Reads tensors' labels from a trace."""

from collections import namedtuple

from harness import read_events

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
