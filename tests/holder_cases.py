"""What `mempool holders` must put first for each function of versions/programs/holders.py."""

import json

from harness import MEMPOOL, ROOT

PROGRAM = ROOT / "tests/versions/programs/holders.py"
SETTINGS = {"TEST_MEMPOOL": str(MEMPOOL)}
MIB = 1 << 20

# The path, where @ is the program's module, and its kind. Each keeps 32 MiB.
IN_PYTHON = {
    "in_list": ("@.kept[*]", "reference"),
    "in_dict": ("@.sessions[*].layers[*].keys", "reference"),
    "in_attribute": ("@.kept[*].history[*]", "reference"),
    "in_attribute_named_by_data": ("@.kept[*][*]", "reference"),
    "in_closure": ("@.kept[*].<closure>.outputs[*]", "closure"),
    "in_lru_cache": ("@.bounded.<lru_cache>[*]", "lru_cache"),
    "in_unbounded_cache": ("@.unbounded.<lru_cache>[*]", "lru_cache"),
    "in_traceback": ("@.kept[*].__traceback__.<fail() in holders.py>.batch", "traceback"),
    "in_handled_exception": (
        "<caught ValueError>.__traceback__.<fail() in holders.py>.batch",
        "traceback",
    ),
    "in_cycle": ("<Layer in a cycle>.keys", "cycle"),
    "in_another_thread": ("<work() in holders.py>.batches[*]", "reference"),
    "in_notebook_cell": ("<work() in In [4]>.batches[*]", "reference"),
    "in_generator": ("@.kept[*].<stream() in holders.py>.state", "reference"),
    "in_linked_list": ("@.kept[*].earlier...value", "reference"),
}
IN_PYTORCH = {
    "in_view": ("@.kept[*]", "reference"),
    "in_graph": ("@.kept[*].grad_fn", "graph"),
    "in_custom_function": ("@.kept[*].grad_fn", "graph"),
    "in_model": ("@.kept[*].parameters()", "reference"),
    "with_traps": ("<with_traps() in holders.py>.sly.history[*]", "reference"),
}
CASES = IN_PYTHON | IN_PYTORCH


def check(case, output, module="__main__"):
    assert "secret" not in output
    found = json.loads(output)
    assert not found["stopped"], output
    first = found["groups"][0]
    path, kind = CASES[case]
    assert (first["path"], first["kind"]) == (path.replace("@", module), kind), output
    assert first["bytes"] // MIB == 32
    assert first["viewed_bytes"] == (8 * 1024 if case == "in_view" else first["bytes"])
    if case == "in_model":
        assert found["groups"][1] == first | {"path": first["path"] + ".grad"}
    return found


def check_failure(stderr, peak):
    """For `retry_in_handler`: the first attempt's frame is told from the one that was running."""
    variable = "<attempt() in holders.py>.activations"
    paths = {group["path"]: group["kind"] for group in peak["holders"]["groups"][:2]}
    assert paths.pop(variable) == "reference"
    ((path, kind),) = paths.items()
    assert path.endswith(f".__context__.__traceback__.{variable}") and kind == "traceback"
    assert f"32.00 MiB  {path}\n" in stderr and peak["holders"]["at_failure"]
