"""The caches of RMM, ONNX Runtime and ggml are known as caches, and their other blocks aren't."""

import pytest
from harness import mempool, read_events
from origins import TRACE, leaks_of

MIB = 1 << 20
IN_USE = {"rmm": {3 * MIB}, "onnxruntime": set(), "ggml": {10 * MIB}}  # sizes, beside the cache


@pytest.mark.timeout(900)  # it may download the library
def test_a_librarys_cache_is_neither_pooled_nor_shown_as_in_use(cache, tmp_path):
    cache.run("caches.py", [cache.name], tmp_path)
    blocks = [each for each in read_events(tmp_path / TRACE, "alloc") if each["mem"] == "device"]
    cached = [block for block in blocks if block.get("framework")]
    assert {block["owner"] for block in blocks} == {cache.name}
    assert {block["size"] for block in blocks if block not in cached} == IN_USE[cache.name]
    assert cached and not any(block.get("hit") for block in cached)
    assert any(block.get("hit") for block in blocks) == (cache.name == "rmm")
    assert "Only blocks are known" in mempool("stats", tmp_path / TRACE).stdout
    assert leaks_of(tmp_path)["verdict"] == "unknown"
