"""Name scopes, mark steps, switch recording and read the totals of a program under mempool.

Without libmempool.so preloaded, every call does nothing.
"""

import ctypes
from contextlib import ContextDecorator
from typing import NamedTuple

__all__ = [
    "Totals",
    "is_loaded",
    "pause",
    "resume",
    "scope",
    "start",
    "step",
    "stop",
    "totals",
    "trim",
]


class Totals(NamedTuple):
    """Device memory: what the driver gave, what the program asked for, and tensors or arrays."""

    held_bytes: int
    peak_held_bytes: int
    live_bytes: int
    peak_live_bytes: int
    tensor_bytes: int
    peak_tensor_bytes: int


_ALL_DEVICES = -1
_RawTotals = ctypes.c_uint64 * len(Totals._fields)


class _Api(ctypes.Structure):
    """struct mempool_api in mempool.h. The calls that can wait let go of the GIL."""

    _fields_ = (
        ("scope_push", ctypes.PYFUNCTYPE(None, ctypes.c_char_p)),
        ("scope_pop", ctypes.PYFUNCTYPE(None)),
        ("step", ctypes.PYFUNCTYPE(None)),
        ("start", ctypes.CFUNCTYPE(None)),
        ("stop", ctypes.CFUNCTYPE(None)),
        ("trim", ctypes.CFUNCTYPE(None)),
        ("totals", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(_RawTotals))),
    )


def _find_api() -> _Api | None:
    try:
        process = ctypes.CDLL(None)
        if hasattr(process, "mempool_loaded_late") and ctypes.c_int.in_dll(
            process, "mempool_loaded_late"
        ):
            return None
        return _Api.in_dll(process, "mempool_api_v1")
    except (ValueError, OSError, TypeError):  # the last two where there is no dlopen(NULL)
        return None


_api = _find_api()


class _PauseApi(ctypes.Structure):
    """struct mempool_pause_api in mempool.h."""

    _fields_ = (
        ("pause", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)),
        ("resume", ctypes.CFUNCTYPE(ctypes.c_int)),
    )


_REFUSED, _PAUSED = 0, 3  # of enum mempool_pause_result


def _pause_api() -> _PauseApi:
    return _PauseApi.in_dll(ctypes.CDLL(None), "mempool_pause_api_v1")


def is_loaded() -> bool:
    """Whether the program runs under libmempool.so."""
    return _api is not None


class scope(ContextDecorator):
    """Names what this thread allocates in a `with` block or a decorated function. Scopes nest."""

    def __init__(self, name: str) -> None:
        self._name = name.encode("utf-8", "backslashreplace")

    def __enter__(self) -> None:
        if _api is not None:
            _api.scope_push(self._name)

    def __exit__(self, *exception: object) -> None:
        if _api is not None:
            _api.scope_pop()


def step() -> None:
    """Marks the end of a step: a batch, a request, a frame."""
    if _api is not None:
        _api.step()


def start() -> None:
    """Resumes the trace."""
    if _api is not None:
        _api.start()


def stop() -> None:
    """Pauses the trace. The totals stay right."""
    if _api is not None:
        _api.stop()


def trim() -> None:
    """Gives every block that mempool has cached back to the driver. Waits for the device."""
    if _api is not None:
        _api.trim()


def pause(*, keep_context: bool = False) -> bool:
    """Moves the process's GPU memory to the host, as `mempool pause` does; False if some stayed.

    Other threads then wait in their CUDA calls. This one should make none before `resume`. With
    `keep_context`, only the arena moves. Raises RuntimeError if the process can't pause.
    """
    if _api is None:
        return False
    result: int = _pause_api().pause(keep_context)
    if result == _REFUSED:
        raise RuntimeError("mempool couldn't pause the process; stderr says why")
    return result == _PAUSED


def resume() -> None:
    """Undoes `pause`. Raises RuntimeError, and stays paused, if the GPU is too full."""
    if _api is not None and not _pause_api().resume():
        raise RuntimeError("mempool couldn't resume the process; stderr says why")


def totals(device: int | None = None) -> Totals:
    """The totals of one device; or of all, with the largest peaks. Zeros if there is no trace."""
    if device is not None and device < 0:
        raise ValueError(f"{device} is not a device; use a number from 0, or None for all")
    raw = _RawTotals()
    if _api is not None:
        _api.totals(_ALL_DEVICES if device is None else device, raw)
    return Totals(*raw)


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext mempool` calls."""
    from mempool.notebook import load

    load(shell)
