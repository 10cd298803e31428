"""The table of hooked calls against the newest cuda.h, which scripts/packages pins."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, SHIM

HEADERS = Path(ROOT, os.environ.get("DEPS", ".deps"), "cuda-newest/nvidia/cu13/include")
CC = os.environ.get("CC", "cc").split()

# A call needs a row if its name says that it allocates, copies, launches or captures, or if it
# takes a device address.
TELLING_NAME = re.compile(
    "Alloc|Create|Free|Import|Open|Register|Map|Bind|Load|Instantiate"
    "|[Cc]py|Copy|Memset|Async|Launch|Wait|Capture"
)
# Each reason, and the calls that it excuses, without _v2, _ptsz and the like.
NEEDS_NO_ROW = {
    "changes no memory and queues no work": r"cu\w*Get\w*Params|cuFuncIsLoaded"
    r"|cuModuleGetLoadingMode|cuMemGetAllocation\w+|cuStreamGetCaptureInfo|cu\w+CopyAttributes"
    r"|cuGraphicsResourceSetMapFlags|cuGraphics\w+GetMapped\w+|cuGraphEventWaitNodeGetEvent"
    r"|cuTexRefGetAddress|cuMemGetLocationInfo",
    "makes an object on the host": r"cu(Link|Graph|UserObject|TexRef)Create|cu\w+RegisterCallback"
    r"|cuCoredumpRegister\w+|cuDevice(R|Unr)egisterAsyncNotification|cuMemAddress(Reserve|Free)",
    "neither begins nor ends a capture": r"cuThreadExchangeStreamCaptureMode"
    r"|cuStreamUpdateCaptureDependencies",
    "edits a graph, whose launch is hooked": r"cuGraphConditionalHandleCreate"
    r"|cuGraph(Add|Exec)?(MemFree|EventWait|ExternalSemaphoresWait)Node\w*",
    "is for managed or stream-ordered memory, which no pool of ours serves": r"cuMemAdvise"
    r"|cuMem(Prefetch|Discard)\w*|cuMemRangeGetAttributes?|cuStreamAttachMemAsync"
    r"|cuMemPoolExportPointer",
    "stores an address for a kernel: an unseen pointer in docs/swapping.md": r"cuTensorMap\w+"
    r"|cuTexRefSetAddress(2D)?",
    "touches no memory and can't block its stream": r"cuSignalExternalSemaphoresAsync",
}


def without_variant(symbol):
    return symbol.split("_")[0]


@pytest.fixture(scope="module")
def declared():
    """Each function's parameters by its symbol, in every variant that cuda.h can declare."""
    found = {}
    for macro in ("PLAIN", "__CUDA_API_VERSION_INTERNAL", "CUDA_API_PER_THREAD_DEFAULT_STREAM"):
        text = subprocess.check_output([*CC, "-E", f"-D{macro}", HEADERS / "cuda.h"], text=True)
        found |= re.findall(r"CUresult\s+(cu\w+)\s*\(([^;{]*)\)\s*;", text)
    return found


@pytest.fixture(scope="module")
def hooked():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", SHIM], text=True)
    return set(re.findall(r" T (cu\w+)", symbols))


def has_32_bit_sizes(symbol, declared):
    """The calls of CUDA 3.1 and before, which a 64-bit context refuses."""
    oldest = re.match(r"cuMem(AllocHost|GetInfo)|cuMemcpy(HtoA|AtoH|AtoA)", symbol)
    return f"{symbol}_v2" in declared and (oldest or "_v1" in declared[symbol])


def lacking_a_row(declared, hooked):
    return {
        symbol
        for symbol, parameters in declared.items()
        if TELLING_NAME.search(symbol) or "CUdeviceptr" in parameters
        if symbol not in hooked and not has_32_bit_sizes(symbol, declared)
    }


def is_excused(symbol):
    return any(re.fullmatch(calls, without_variant(symbol)) for calls in NEEDS_NO_ROW.values())


def test_every_call_that_allocates_copies_launches_or_captures_has_a_row(declared, hooked):
    missing = sorted(symbol for symbol in lacking_a_row(declared, hooked) if not is_excused(symbol))
    assert not missing, f"no row in interpose/cuda/driver/calls.h: {' '.join(missing)}"


def test_every_variant_of_a_hooked_call_has_a_row(declared, hooked):
    names = set(map(without_variant, hooked))
    others = {symbol for symbol in declared if without_variant(symbol) in names} - hooked
    assert not [symbol for symbol in others if not has_32_bit_sizes(symbol, declared)]


@pytest.mark.parametrize(
    "symbol",
    ["cuMemAlloc_v2", "cuFabricCpyBatchAsync_ptsz", "cuLaunchKernel", "cuStreamBeginCaptureToCig"],
)
def test_a_missing_row_would_be_found(declared, hooked, symbol):
    assert symbol in lacking_a_row(declared, hooked - {symbol})
    assert not is_excused(symbol)


def test_every_row_names_a_call_of_the_driver(declared, hooked):
    """Only the profiler's calls have a header of their own."""
    assert hooked - set(declared) == {"cuProfilerStart", "cuProfilerStop"}


def test_the_rows_have_the_types_of_the_newest_header():
    """hooks.c declares each hooked function again, so a wrong type doesn't compile."""
    usual = subprocess.check_output([ROOT / "scripts/cuda-includes"], cwd=ROOT, text=True).split()
    flags = ["-fsyntax-only", "-Werror", "-D_GNU_SOURCE", "-I.", "-isystem", HEADERS, *usual]
    subprocess.run([*CC, *flags, *ROOT.glob("interpose/cuda/*.c")], cwd=ROOT, check=True)
