"""The kernel, the magics and the names of cells, as a user meets them."""

import html
import json
import re

import pytest
from harness import MEMPOOL, SIM, mempool, mempool_json, run
from notebook.kernels import PACKAGE, PYTHON, kernel, register, settings
from versions import stubs, wheels

pytestmark = pytest.mark.timeout(900)

SET_UP = """\
import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
def block(mib):
    return ctypes.byref(address := ctypes.c_uint64()), ctypes.c_size_t(mib << 20), address
def allocate(mib):
    cuda.cuCtxSetCurrent(context)
    *arguments, address = block(mib)
    if cuda.cuMemAlloc_v2(*arguments):
        raise RuntimeError("CUDA error: out of memory")
    return address
cuda.cuCtxSetCurrent(context)"""


def allocation(mib, name="kept"):
    """One line that calls the driver itself."""
    return f"*arguments, {name} = block({mib}); cuda.cuMemAlloc_v2(*arguments)"


def rows(text):
    return [re.split(r"\s\s+", line.strip()) for line in text.splitlines() if "In [" in line]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("a folder")


@pytest.fixture(scope="module")
def cell(folder):
    assert 'choose the kernel "Python 3 (mempool)"' in register(folder, "--limit", "1G").stdout
    with kernel(folder) as run_cell:
        early = run_cell("%%mempool\n6 * 7")
        assert "hasn't used CUDA yet" in early.stderr and early.data == [{"text/plain": "42"}]
        assert run_cell(SET_UP).number == 2
        run_cell("%cd /")
        yield run_cell


def test_a_cell_shows_what_it_added_its_own_peak_and_its_lines(cell):
    cell(f"{allocation(900)}; cuda.cuMemFree_v2(kept)")
    before = cell(allocation(6, "old"))
    lines = [allocation(10), allocation(64, "brief"), "cuda.cuMemFree_v2(brief)"]
    done = cell("\n".join(["%%mempool", *lines, "cuda.cuMemFree_v2(old)"]))
    assert "Added on device 0: +4.00 MiB" in done.stdout and "(+74.00 MiB)" in done.stdout
    assert rows(done.stdout) == [
        ["0 B", "+64.00 MiB", f"In [{done.number}]:3 in <module>"],
        ["+10.00 MiB", "+10.00 MiB", f"In [{done.number}]:2 in <module>"],
        ["-6.00 MiB", "0 B", f"In [{before.number}]:1 in <module>"],
    ]
    assert (done.error, done.stderr) == (None, "")
    assert cell("%%mempool\npass").stdout.startswith("No memory was added")


def test_a_cell_that_is_run_again_has_its_new_number_and_a_function_keeps_its_own(cell):
    for _ in range(2):
        done = cell(f"%%mempool\n{allocation(4)}\nallocate(2)")
        names = [row[-1] for row in rows(done.stdout)]
        assert names == [f"In [{done.number}]:2 in <module>", "In [2]:9 in allocate"]


def test_the_cell_runs_as_it_would_without_the_magic(cell):
    done = cell("%%mempool --top 1\nimport asyncio\nawait asyncio.sleep(0, 5)")
    assert (done.error, done.data) == (None, [{"text/plain": "5"}])
    done = cell("%%mempool\nallocate(2)\n1 / 0")
    assert done.error == "ZeroDivisionError" and "+2.00 MiB" in done.stdout
    for magics in ("%%mempool\n%%time", "%%capture output\n%%mempool"):
        done = cell(f"{magics}\nallocate(2)")
        done = done if "time" in magics else cell("output.show()")
        assert done.error is None and done.stdout.count("Added on device 0: +2.00 MiB") == 1
    assert "--nonsense" in cell("%%mempool --nonsense\npass").stderr


def test_loading_it_again_changes_nothing(cell):
    cell("%load_ext mempool\n%reload_ext mempool")
    assert cell("%%mempool\nallocate(2)").stdout.count("Added on") == 1


def test_every_command_names_the_cell(cell, folder):
    line = f"In [{cell(allocation(300)).number}]:1"
    assert line in cell("%mempool peak --at now").stdout
    assert line in mempool("added", cwd=folder).stdout
    assert line in mempool("export", "-f", "events", "-o", "-", cwd=folder).stdout
    (trace,) = (folder / "mempool-traces").rglob("*.jsonl")
    assert not re.search(r"ipykernel_\d+/\d+\.py", trace.read_text())
    pid = int(cell("import os; os.getpid()").data[0]["text/plain"])
    assert line in json.dumps(mempool_json("top", "--once", "--timeout", "120s", pid))
    assert line in cell("%mempool top --timeout 120s").stdout
    cell("cuda.cuMemFree_v2(kept)")
    assert cell("%mempool pause").error == "UsageError"


def test_the_report_is_inline_and_kept_apart_from_the_notebook(cell, folder):
    number = cell(allocation(40)).number
    (shown,) = cell("%mempool").data
    frame = re.fullmatch(
        r'<iframe [^<>]*"allow-scripts"[^<>]*"([^"]*)"></iframe>', shown["text/html"]
    )
    page = html.unescape(frame[1])
    assert page.lower().startswith("<!doctype html") and f"In [{number}]" in page
    assert not cell(f"%mempool report -o '{folder}/saved.html'").data
    assert f"In [{number}]" in (folder / "saved.html").read_text()


def test_a_users_names_stay_text_in_the_inline_report(cell):
    name = "\"></iframe></script><img src=x onerror='alert(1)'>&lt;"
    cell(f"exec(compile({allocation(200)!r}, {name!r}, 'exec'))")
    (shown,) = cell("%mempool").data
    cell("cuda.cuMemFree_v2(kept)")
    assert shown["text/html"].count("<") == 2
    page = html.unescape(shown["text/html"])
    assert "onerror" in page and "<img src=x" not in page


def test_running_out_of_memory_is_explained_in_that_cell_only(cell):
    done = cell("allocate(5000)")
    assert done.error == "RuntimeError" and "Line:  In [2]:9 in allocate" in done.stdout
    assert cell("raise RuntimeError('out of memory')").stdout == ""
    cell("class ResourceExhaustedError(Exception): 'as in TensorFlow'")
    done = cell(f"{allocation(5000)}; raise ResourceExhaustedError('OOM when allocating tensor')")
    assert f"Line:  In [{done.number}]:1" in done.stdout


def register_plain(folder):
    run([PYTHON, "-m", "ipykernel", "install", "--user", "--name", "plain"], **settings(folder))


def test_loaded_late_it_names_earlier_cells_and_works_past_the_traces_limit(tmp_path):
    register_plain(tmp_path)
    with kernel(
        tmp_path, "plain", shim=True, PYTHONPATH=PACKAGE, MEMPOOL_TRACE_LIMIT="64K"
    ) as cell:
        cell(SET_UP)
        cell("%load_ext mempool")
        cell("for _ in range(3000): cuda.cuMemFree_v2(allocate(50))")
        done = cell("%%mempool\ncuda.cuMemFree_v2(allocate(8)); allocate(2)")
        assert rows(done.stdout) == [["+2.00 MiB", "+8.00 MiB", "In [1]:9 in allocate"]]
        (trace,) = (tmp_path / "mempool-traces").glob("*.jsonl")
        assert '"ev":"gap"' in trace.read_text() and "summary" not in done.stdout


def test_without_the_shim_it_says_how_to_get_it(tmp_path):
    register_plain(tmp_path)
    variables = {"PYTHONPATH": PACKAGE, "PATH": f"{MEMPOOL.parent}:/usr/bin:/bin"}
    with kernel(tmp_path, "plain", **variables) as cell:
        (advice,) = re.findall(r"!.*", cell("%load_ext mempool").stderr)
        done = cell("%%mempool\nprint('ran')")
        assert advice in done.stderr and done.stdout == "ran\n"
        assert advice in cell("%mempool").stderr
        assert "Installed" in cell(advice).stdout
    assert (tmp_path / "home/kernels/mempool/kernel.json").exists()


def test_a_bad_flag_or_name_registers_nothing(tmp_path):
    assert "rund" in register(tmp_path, "--pool", "rund", status=2).stderr
    assert "can't install" in register(tmp_path, "--name", "a/b", status=1).stderr
    assert not list(tmp_path.glob("home/kernels/*"))


def test_ipython_in_a_terminal_needs_no_extension_for_the_names(tmp_path):
    command = [MEMPOOL, "run", PYTHON, "-m", "IPython", "-c", f"{SET_UP}\nallocate(5000000)"]
    done = run(command, cwd=tmp_path, status=1, **settings(tmp_path))
    assert "In [1]:9 in allocate" in done.stderr  # the shim's own report
    assert "In [1]:9 in allocate" in mempool("peak", cwd=tmp_path).stdout


def test_with_real_pytorch(tmp_path):
    wheel = wheels.fetch(wheels.RELEASES[-1])
    (tmp_path / "stubs").mkdir()
    stubs.build(wheel, tmp_path / "stubs")
    register(tmp_path, python_path=[wheel, wheels.FOLDER.parent / "torch-needs"])
    with kernel(tmp_path, sim=False, LD_LIBRARY_PATH=f"{tmp_path}/stubs:{SIM}") as cell:
        done = cell("%%mempool\nimport torch\nmodel = torch.nn.Linear(1024, 1024, False).cuda()")
        assert rows(done.stdout) == [["+4.00 MiB", "+4.00 MiB", "In [1]:3 in <module>"]]
        cell("torch.cuda.reset_peak_memory_stats()")
        done = cell(
            "%%mempool --json\nloss = model(torch.empty(4096, 1024, device='cuda')).sum()\n"
            "loss.backward()"
        )
        (found,) = json.loads(done.stdout)["processes"][0]["memory"][:1]
        counted = cell("torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()")
        assert counted.data[0]["text/plain"] == str((found["end_bytes"], found["peak_bytes"]))
        assert {(line["file"], line["number"]) for line in found["lines"]} == {
            ("In [3]", 2),
            ("In [3]", 3),
        }
        assert "__main__.model.parameters().grad" in cell("%mempool holders --timeout 120s").stdout
        pid = cell("import os; os.getpid()").data[0]["text/plain"]
        assert "of that is PyTorch's cache" in mempool("trim", pid).stdout
        done = cell("torch.empty(1 << 40, device='cuda')")
        assert done.error == "OutOfMemoryError" and f"In [{done.number}]:1 in" in done.stdout
