"""The optimizer example, with tensors on a real GPU. tests/torch has all four, on the CPU."""

import sys
from concurrent.futures import ThreadPoolExecutor

from on_gpu import run_on_gpu
from optimizer_example import EXAMPLE, assert_diff_shows_what_spikes_predicted


def test_diff_shows_the_drop_that_spikes_predicted(tmp_path):
    before, after = tmp_path / "before.jsonl", tmp_path / "after.jsonl"

    def record(trace, flags):
        command = [sys.executable, EXAMPLE, "adadelta", *flags]
        return run_on_gpu(command, tmp_path, MEMPOOL_TRACE=trace).stdout

    with ThreadPoolExecutor() as threads:
        losses = list(threads.map(record, [before, after], [[], ["--in-place"]]))
    assert_diff_shows_what_spikes_predicted("adadelta", before, after, losses)
