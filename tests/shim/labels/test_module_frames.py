"""Finding nn.Modules on each Python of TEST_PYTHONS, and reading Inductor's code."""

import ast
import os
import random
import shutil
from pathlib import Path

import pytest
from harness import UNDER_TSAN, read_events, run
from origins import PROGRAMS, PYTHON, TRACE, read_origins, run_traced

PROGRAM = Path(__file__).with_name("modules.py")
# What a tensor that is made on a line should be called follows "=>".
GENERATED = """\
# Topologically Sorted Source Nodes: [early], Original ATen: [aten.early]
triton_poi_0 = async_compile.triton('triton_poi_0', '')
def call(self, args):
    buf0 = empty_strided_cuda((8, 8), (8, 1), torch.float32) => buf0: native_layer_norm
    buf1 = empty_strided_cuda((8, 8), (8, 1), torch.float32) => buf1: addmm, gelu
    buf10 = empty_strided_cuda((8, 8), (8, 1), torch.float32) => buf10: c10d.all_reduce
    assert_size_stride(buf1, (8, 8), (8, 1))
    # Topologically Sorted Source Nodes: [norm], Original ATen: [aten.native_layer_norm]
    triton_poi_0.run(arg0_1, buf0, 64, stream=stream0) => native_layer_norm
    # Source Nodes: [linear], Original ATen: [aten.mm]
    extern_kernels.mm(reinterpret_tensor(buf0, (8, 8), (8, 1), 0), arg1_1, out=buf1) => mm
    # Unsorted Source Nodes: [attention], Original ATen: [aten._flash]
    buf2 = torch.ops.aten._flash.default(buf1, buf1) => buf2: _flash
    buf3 = buf2[0]
    buf4 = reinterpret_tensor(buf1, (64, ), (1, ), 0); del buf1  # reuse
    # Topologically Sorted Source Nodes: [linear_1, h], Original ATen: [aten.addmm, aten.gelu]
    triton_poi_1.run(buf3, buf4, 64, stream=stream0) => addmm, gelu
    buf11 = reinterpret_tensor(buf10, (4, 8), (8, 1), 0)  # alias
    # Topologically Sorted Source Nodes: [], Original ATen: [c10d.all_reduce]
    triton_poi_2.run(buf11) => c10d.all_reduce
    return (buf4, buf3, )
"""


def run_case(interpreter, folder, *arguments):
    done = run_traced([interpreter, PROGRAM, PROGRAMS / "hook_targets.so", *arguments], folder)
    return dict(ast.literal_eval(done.stdout))


def paths_in(events):
    paths = {each["id"]: each.get("path") for each in events if each["ev"] == "label"}
    tensors = (each for each in events if each["ev"] == "tensor_alloc")
    return {each["size"]: paths.get(each.get("label")) for each in tensors}


@pytest.mark.parametrize("interpreter", os.environ.get("TEST_PYTHONS", PYTHON).split())
@pytest.mark.parametrize("case", ["lifetimes", "threads", "odd_callers", "without_the_gil"])
def test_a_tensor_has_its_modules_path_or_none(interpreter, case, tmp_path):
    expected = run_case(interpreter, tmp_path, case)
    is_old = run([interpreter, "-V"], shim=False).stdout.startswith("Python 3.9.")
    found = paths_in(read_events(tmp_path / TRACE))
    assert expected and found == (dict.fromkeys(expected) if is_old else expected)


@pytest.mark.skipif(UNDER_TSAN, reason="one thread, and too slow")
@pytest.mark.parametrize("what", ["label", "module"])
def test_a_limit_gets_one_notice_and_no_wrong_path(what, tmp_path):
    expected = run_case(PYTHON, tmp_path, f"too_many_{what}s")
    events = read_events(tmp_path / TRACE)
    assert paths_in(events) == expected
    assert [each["name"] for each in events if each["ev"] == "notice"] == [f"{what}_limit"]


def test_a_library_without_the_hooked_functions_says_what_is_lost(tmp_path):
    library = shutil.copy(PROGRAMS / "hook_targets.so", tmp_path / "libtorch_cpu.so")
    done = run_traced([PYTHON, PROGRAM, library, "unknown_nodes"], tmp_path)
    notices = {each["name"]: each["text"] for each in read_events(tmp_path / TRACE, "notice")}
    assert set(notices) == {"libtorch_cpu.so", "backward_modules"}
    assert all(text in done.stderr for text in notices.values())
    lost = notices["libtorch_cpu.so"].split("can't show: ")[1].split("; ")
    assert "the nn.Modules of parameters and compiled code" in lost
    assert "shapes, and the sizes of pinned tensors" in lost
    assert not {"nn.Modules", "the nn.Modules of gradients"} & set(lost)  # it has those two
    assert {label.get("path") for label in read_events(tmp_path / TRACE, "label")} == {None}


def names_of_lines(code, folder):
    path = folder / f"c{'a' * 51}.py"
    if code:
        path.write_text(code)
    run_case(PYTHON, folder, "generated_code", path, code.count("\n") or 1)
    inner = [each.python[1] for each in read_origins(folder / TRACE, "tensor_alloc")]
    return [function if file == "<inductor>" else "" for file, function, _ in inner]


def test_each_line_of_inductors_code_is_named_by_its_buffer_and_operators(tmp_path):
    lines = [line.partition(" => ") for line in GENERATED.splitlines()]
    code = "".join(line + "\n" for line, _, _ in lines)
    assert names_of_lines(code, tmp_path) == [name for _, _, name in lines]
    assert [each["name"] for each in read_events(tmp_path / TRACE, "notice")] == ["dynamo_graph"]


def test_code_that_is_scrambled_is_survived(tmp_path):
    generator, code = random.Random(0), ""
    for _ in range(1000):
        line = generator.choice(GENERATED.splitlines())
        code += line[generator.choice([0, 0, 9]) : generator.randrange(120)] + "\n"
    assert len(names_of_lines(code, tmp_path)) == 1000


def test_code_that_is_gone_gets_a_notice(tmp_path):
    assert names_of_lines("", tmp_path) == [""]
    assert [each["name"] for each in read_events(tmp_path / TRACE, "notice")] == ["inductor_code"]
