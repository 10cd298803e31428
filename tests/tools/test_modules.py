"""--by module and --by shape."""

import random

import pytest
from harness import mempool, mempool_json
from labels import LabelledTrace, uneven_model
from traces import MIB, Trace


def peak_of(trace, folder, *flags):
    return mempool_json("peak", *flags, trace.save(folder / "a.jsonl"))["peaks"][0]


def test_the_tree_folds_layers_that_are_alike_and_shows_the_one_that_differs(tmp_path):
    rows = peak_of(uneven_model(), tmp_path)["modules"]
    assert [(row["depth"], row["name"], row["bytes"] // MIB, row["copies"]) for row in rows] == [
        (0, "Net.layers", 148, 1),
        (1, "2", 104, 1),
        (2, "up", 96, 1),
        (2, "down", 8, 1),
        (1, "{0-1,3-4}", 44, 4),
        (2, "down", 32, 4),
        (2, "up", 12, 4),
        (0, "(no module)", 10, 1),
    ]
    assert (rows[1]["usual_bytes"], rows[2]["shape"]) == (11 * MIB, "bfloat16[96, 524288]")
    text = mempool("peak", "--by", "module", tmp_path / "a.jsonl").stdout
    assert "2  <- 9.45x the rest" in text and text.count("<-") == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_rows_of_any_tree_add_up_and_stay_few(seed, tmp_path):
    generator, trace = random.Random(seed), LabelledTrace()
    for _ in range(3000):
        names = generator.choices(["a", "b7", "b8", "0", "1", "2"], k=generator.randrange(5))
        trace.labelled(generator.choice([1, 1, 2, 300]), ".".join(["Net", *names]))
    peak = peak_of(trace, tmp_path)
    rows = peak["modules"]
    assert sum(row["bytes"] for row in rows if row["depth"] == 0) == peak["used_bytes"]
    assert len(rows) < 300
    for i, row in enumerate(rows):
        end = next((j for j in range(i + 1, len(rows)) if rows[j]["depth"] <= row["depth"]), None)
        children = [
            each["bytes"] for each in rows[i + 1 : end] if each["depth"] == row["depth"] + 1
        ]
        assert not children or sum(children) + row["own_bytes"] == row["bytes"]


def test_shapes_are_those_at_the_peak_or_the_failure(tmp_path):
    trace = LabelledTrace()
    trace.free(
        trace.labelled(50, "Net.a"), trace.labelled(50, "Net.b"), trace.tensor(512, "t.py:1")
    )
    trace.labelled(3, "Net.c")
    trace.begin("oom", 900 * MIB, "t.py:2", owner="torch", for_tensor=True)
    path = trace.save(tmp_path / "a.jsonl", status=1)
    found = mempool_json("peak", "--by", "shape", path)
    assert [(each["line"], each["count"]) for each in found["peaks"][0]["lines"]] == [
        ("bfloat16[50, 524288]", 2),
        ("(no shape)", 1),
    ]
    assert [each["line"] for each in found["failure"]["lines"]] == ["bfloat16[3, 524288]"]
    assert [row["path"] for row in found["failure"]["modules"]] == ["Net.c"]


@pytest.mark.parametrize(
    "by, name", [("module", "Net.layers.*.attention"), ("shape", "bfloat16[*, 524288]")]
)
def test_a_leak_is_named_by_what_its_tensors_have_in_common(by, name, tmp_path):
    trace = LabelledTrace()
    for _ in range(40):
        for layer in range(3):
            trace.labelled(2 + layer, f"Net.layers.{layer}.attention")
        trace.step()
    assert name in mempool("leaks", "--by", by, trace.save(tmp_path / "a.jsonl")).stdout


def test_a_compiled_buffer_is_shown_by_its_models_line_or_else_by_its_operators(tmp_path):
    trace, generated = Trace(), f"/tmp/torchinductor_me/c{'a' * 51}.py:90 in call"
    library = "/venv/site-packages/transformers/llama.py:7 in forward"
    trace.tensor(9 * MIB, "<inductor>:0 in buf1: mm", library, generated, "t.py:1")
    trace.tensor(5 * MIB, "<inductor>:0 in buf2: sum", generated, "t.py:2")
    lines = [each["line"] for each in peak_of(trace, tmp_path)["library_lines"]]
    assert lines == ["transformers/llama.py:7 in forward", "buf2: sum"]


def test_diff_names_the_module_that_grew(tmp_path):
    runs = [uneven_model(wide).save(tmp_path / f"{wide}.jsonl") for wide in (3, 96)]
    assert "Net.layers.2.up" in mempool("diff", "--by", "module", *runs).stdout


def test_a_trace_without_labels_says_so(tmp_path):
    trace = Trace()
    trace.tensor(MIB, "t.py:1")
    assert peak_of(trace, tmp_path)["modules"] == []
    text = mempool("peak", "--by", "module", tmp_path / "a.jsonl").stdout
    assert "No tensor has an nn.Module" in text


def test_names_stay_text_and_undefined_ids_count_as_no_module(tmp_path):
    trace = LabelledTrace()
    trace.labelled(4, "Net.\x1b[2J")
    trace.tensor(MIB, "t.py:1", label=77)
    trace.tensor(MIB, "t.py:1", label=trace.define("label", nn_module=99))
    text = mempool("peak", "--by", "module", trace.save(tmp_path / "a.jsonl")).stdout
    assert "\x1b" not in text and "2.00 MiB  33.3%" in text


@pytest.mark.parametrize(
    "kind, fields",
    [
        ("label", {"dtype": "bool", "sizes": [1] * 17}),
        ("label", {"dtype": "bool", "sizes": [[1]]}),
        ("nn_module", {"name": "a", "parent": 1}),
    ],
)
def test_a_damaged_label_is_an_error_with_its_line(kind, fields, tmp_path):
    trace = Trace()
    trace.define(kind, **fields)
    assert "a.jsonl:3" in mempool("peak", trace.save(tmp_path / "a.jsonl"), status=2).stderr
