"""The lists of NCCL's calls against its newest release, which scripts/packages pins, and the
redirection of those calls in each PyTorch. NCCL itself can't start on the simulated driver."""

import os
import re
from pathlib import Path

import pytest
from harness import ROOT, SIM, read_events
from swap_cases import given_to_nccl_and_moved
from versions.stubs import compile_c, output_of

NCCL = Path(ROOT, os.environ.get("DEPS", ".deps"), "nccl-newest/nvidia/nccl")
LIBRARY = NCCL / "lib/libnccl.so.2"
BUFFER_CALLS, OTHER_CALLS = (
    set(re.findall(r"X\((nccl\w+)\)", part))
    for part in (ROOT / "interpose/swap/nccl_calls.h").read_text().split("NCCL_OTHER_CALLS")
)
# NCCL's own allocation, a handle, and a value on the host.
NOT_BUFFERS = {"ncclMemFree": "ptr", "ncclCommDeregister": "handle", "ncclParamGet": "out"}


def test_the_lists_are_nccls_exports():
    exports = re.findall(r" \w p?(\w+)$", output_of("nm", "-D", "--defined-only", LIBRARY), re.M)
    assert set(exports) == BUFFER_CALLS | OTHER_CALLS


def test_every_buffer_is_among_the_first_two_arguments_of_a_hooked_call():
    headers = [NCCL / "include/nccl.h", *(NCCL / "include/nccl_device").glob("*.h")]
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", "".join(map(Path.read_text, headers)), flags=re.S)
    last_buffers = {
        name: index
        for name, parameters in re.findall(r"ncclResult_t\s+(nccl\w+)\s*\(([^;{]*)\)\s*;", text)
        for index, parameter in enumerate(parameters.split(","))
        if (pointer := re.search(r"void( const)?\s*\*\s*(\w+)", parameter))
        and NOT_BUFFERS.get(name) != pointer[2]
    }
    assert set(last_buffers) == BUFFER_CALLS
    assert max(last_buffers.values()) == 1


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The stubs never allocate, as NCCL does when it starts."""
    library = tmp_path_factory.mktemp("nccl") / "libnccl-stand-in.so"
    source = ROOT / "tests/shim/swap/nccl/fake.c"
    compile_c("-shared", "-D_GNU_SOURCE", f"-I{ROOT}", "-o", library, source, f"-L{SIM}", "-lcuda")
    return library


def test_pytorchs_collectives_are_seen(torch, stand_in, tmp_path):
    libraries = {"REAL_NCCL": str(LIBRARY), "STAND_IN": str(stand_in)}
    done = torch.call("swapped", "collectives", tmp_path, MEMPOOL_SWAP="auto", **libraries)
    assert "nccl_unseen" not in {notice["name"] for notice in read_events(done.trace, "notice")}
    assert given_to_nccl_and_moved(done.trace) == (4, 0)
