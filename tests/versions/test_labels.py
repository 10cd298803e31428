"""Tensors' nn.Modules, dtypes and shapes on each release."""

import pytest
from harness import mempool_json, read_events
from labels import read_tensors
from origins import TRACE, place, read_origins
from versions.real_torch import HERE, PYTHON

pytestmark = pytest.mark.column("Modules and shapes")
WIDTHS = {600: "layers.0", 700: "layers.1", 800: "layers.2"}


def tensors_of(torch, function, folder, kind="tensor_alloc", **variables):
    outcome = torch.call("modules", function, folder, **variables)
    assert "mempool:" not in outcome.stderr
    return read_tensors(outcome.trace, kind)


def paths(tensors, *sizes, backward=False):
    return {each.path for each in tensors if each.sizes == sizes and each.backward == backward}


def assert_layers_are_right(tensors, rows):
    for width, layer in WIDTHS.items():
        assert paths(tensors, rows, width) == {f"{layer}.up", layer}
        assert {f"{layer}.down", layer} <= paths(tensors, rows, width, backward=True)
        assert paths(tensors, 512, width, backward=True) <= {f"{layer}.down", f"{layer}.up"}
        mine = {each.path for each in tensors if width in each.sizes}
        assert mine == {layer, f"{layer}.up", f"{layer}.down"}


def test_parameters_activations_and_gradients_have_their_module(torch, tmp_path):
    tensors = tensors_of(torch, "training", tmp_path)
    assert tensors[0][:4] == ("Net", "layers.0.up", "float32", (600, 512))
    assert_layers_are_right(tensors, 1024)
    assert paths(tensors, 700, 512, backward=True) >= {"layers.1.up"}


def test_so_do_those_after_a_backward_pass_has_failed(torch, tmp_path):
    assert_layers_are_right(tensors_of(torch, "failing_backward", tmp_path), 1024)


def test_so_do_those_of_the_replaced_allocator(torch, tmp_path):
    torch.needs(5, "yes")
    settings = {"MEMPOOL_POOL": "arena", "MEMPOOL_REPLACE_TORCH_ALLOCATOR": "on"}
    assert_layers_are_right(tensors_of(torch, "training", tmp_path, "alloc", **settings), 1024)


def test_and_those_that_pytorch_does_not_cache(torch, tmp_path):
    # Autograd's thread aborts the process if it is still at work when Python finalises.
    source = "import time; from programs import modules; modules.training(); time.sleep(1)"
    command = [PYTHON, "-c", source]
    torch.run(command, tmp_path, PYTORCH_NO_CUDA_MEMORY_CACHING=1)
    assert_layers_are_right(read_tensors(tmp_path / TRACE, "alloc"), 1024)


def test_a_model_that_is_wrapped_after_it_has_allocated_is_one_tree(torch, tmp_path):
    trace = torch.call("modules", "wrapped_late", tmp_path).trace
    rows = mempool_json("peak", trace)["peaks"][0]["modules"]
    assert {each.root for each in read_tensors(trace)} >= {"Net", "Sequential"}
    assert [row["name"] for row in rows if row["depth"] == 0] == [
        "Sequential.0.layers",
        "(no module)",
    ]


def test_checkpointing_keeps_each_layers_module(torch, tmp_path):
    tensors = tensors_of(torch, "checkpointed", tmp_path)
    assert_layers_are_right(tensors, 1025)
    assert_layers_are_right(tensors, 1026)


def test_a_shape_is_the_tensors_own_or_absent(torch, tmp_path):
    assert [(each.dtype, each.sizes) for each in tensors_of(torch, "shapes", tmp_path)] == [
        ("bfloat16", (3, 7, 1 << 15)),
        ("int64", (7, 1 << 16)),
        ("int32", (9, 1 << 15)),
        ("16-bit", (11, 1 << 16)),
        *[("float32", (13, 1 << 15))] * 2,
        (None, ()),
    ]


def test_every_dtype_has_pytorchs_name(torch, tmp_path):
    outcome = torch.call("modules", "dtypes", tmp_path)
    found = {each.sizes[0]: each.dtype for each in read_tensors(outcome.trace)}
    expected = dict(enumerate(outcome.stdout.split(), 1))
    unknown = {number for number, name in found.items() if name.endswith("-bit")}
    assert len(expected) >= 12 and len(unknown) <= 2
    assert all(found[number] == expected[number] for number in expected.keys() - unknown)


def test_odd_trees_are_named_without_running_the_programs_code(torch, tmp_path):
    found = {each.sizes[0]: each[:2] for each in tensors_of(torch, "odd_trees", tmp_path)}
    assert found == {
        300: ("Odd", "steps.0"),
        301: ("Odd", "steps.1"),
        302: ("Odd", "<Fill>"),
        303: ("Odd#2", "steps.1"),
        304: ("Fill", ""),
        305: ("Odd", "late"),
        306: ("Sequential", "0"),
    }


def test_no_module_is_kept_alive_or_leaves_its_name_to_another(torch, tmp_path):
    found = [each[:2] for each in tensors_of(torch, "short_lives", tmp_path)]
    assert found == [("Sequential", f"child{i}") for i in range(40)]


def test_threads_do_not_take_each_others_modules(torch, tmp_path):
    tensors = tensors_of(torch, "threads", tmp_path)
    for width in WIDTHS:
        assert {each.root for each in tensors if width in each.sizes} == {f"Net{width}"}


def test_shapes_that_keep_varying_share_a_label(torch, tmp_path):
    tensors = tensors_of(torch, "varying", tmp_path)
    assert [each.exact for each in tensors] == [(300 + i * 7919 % 3001, 1024) for i in range(3000)]
    shapes = {each.sizes for each in tensors}
    assert (None, 1024) in shapes and len(shapes) < 20
    assert {each.path for each in tensors} == {"0"}


def test_a_release_that_calls_modules_in_another_way_gets_a_notice(torch, tmp_path):
    outcome = torch.call("modules", "unknown_module_call", tmp_path)
    assert [each["name"] for each in read_events(outcome.trace, "notice")] == ["nn_modules"]
    assert {each.path for each in read_tensors(outcome.trace)} == {None}


def test_without_python_frames_there_are_shapes_only(torch, tmp_path):
    tensors = tensors_of(torch, "training", tmp_path, MEMPOOL_STACKS="native")
    assert paths(tensors, 1024, 700) == {None}
    assert read_events(tmp_path / TRACE, "nn_module") == []


@pytest.mark.column("Modules under torch.compile")
def test_compiled_buffers_have_their_operator_module_and_line(torch, tmp_path):
    if torch.minor == 2:  # its Dynamo needs NumPy
        pytest.skip("not tested")
    torch.call("modules", "compiled", tmp_path)
    origins = read_origins(tmp_path / TRACE, "tensor_alloc")
    sine = next(each for each in origins if ("<inductor>", "buf4: sin", 0) in each.python)
    torch.needs(5, "operators only")
    assert read_events(tmp_path / TRACE, "notice") == []
    tensors = read_tensors(tmp_path / TRACE, "tensor_alloc")
    for width, layer in WIDTHS.items():
        assert paths(tensors, 1024, width) == {f"{layer}.up", layer}
    one_graph_for_all = [each.path for each in tensors if each.sizes == (2048, 600)]
    assert one_graph_for_all == [layer + end for layer in WIDTHS.values() for end in (".up", "")]
    assert sine.line == place(HERE / "programs/modules.py", "hidden")


@pytest.mark.column("Modules under torch.compile")
@pytest.mark.parametrize("program", ["compiled_under_ddp", "compiled_while_kernels_load"])
def test_so_do_those_of_the_pieces_that_ddp_cuts_a_graph_into(torch, tmp_path, program):
    torch.needs(5, "operators only")
    tensors = tensors_of(torch, program, tmp_path)
    wide = [each.path for each in tensors if each.sizes == (1024, 600)]
    assert read_events(tmp_path / TRACE, "notice") == []
    assert wide == [f"layers.{i}{end}" for i in range(4) for end in (".up", "")]
    assert any(
        "compiled_submod_2" in each["name"] for each in read_events(tmp_path / TRACE, "nn_module")
    )


@pytest.mark.column("Modules under torch.compile")
def test_a_compiled_backward_pass_has_the_modules_that_its_gradients_tell(torch, tmp_path):
    torch.needs(5, "operators only")
    tensors = tensors_of(torch, "compiled_training", tmp_path)

    def in_order(*sizes):
        return [each.path for each in tensors if each.backward and each.sizes == sizes]

    for width in 600, 700:
        layer = WIDTHS[width]
        assert in_order(512, width) == [f"{layer}.down"]
        assert in_order(width, 512) == [f"{layer}.up"]
        assert in_order(1024, width) == [f"{layer}.down", layer, layer]  # then sin's two
    # The sum's gradient, then the products of the frozen `up` and of the others.
    assert in_order(1024, 512)[:4] == ["", "layers", "layers.1.up", "layers.0.up"]
    assert in_order(900, 512) == ["layers.1.up", "layers.0.up"]


def test_a_tied_weights_products_do_not_go_to_the_next_gradients_module(torch, tmp_path):
    torch.needs(5, "operators only")
    tensors = [
        each for each in tensors_of(torch, "compiled_with_a_tied_weight", tmp_path) if each.backward
    ]
    assert [each.path for each in tensors if each.sizes == (512, 600)] == ["1"]
    assert next(each.path for each in tensors if each.sizes == (600, 512)) == ""
