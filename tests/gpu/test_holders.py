"""`mempool holders` on a real device. The cases run at once, since importing PyTorch is slow."""

import sys
from concurrent.futures import ThreadPoolExecutor

import holder_cases
from harness import mempool_json
from holder_cases import PROGRAM, SETTINGS
from on_gpu import run_on_gpu

CASES = ["in_list", "in_dict", "in_attribute", "in_closure", "in_lru_cache", "in_traceback"]
CASES += ["in_graph", "in_view", "in_cycle", "with_traps"]


def test_the_right_path_comes_first(tmp_path, record_check):
    def start(case):
        command = [sys.executable, PROGRAM, case]
        status = int(case == "retry_in_handler")
        trace = tmp_path / f"{case}.jsonl"
        return run_on_gpu(command, tmp_path, status=status, MEMPOOL_TRACE=trace, **SETTINGS)

    cases = [*CASES, "while_training", "retry_in_handler"]
    with ThreadPoolExecutor(len(cases)) as pool:
        *searches, training, failure = pool.map(start, cases)
    with record_check("holders"):
        for case, done in zip(CASES, searches, strict=True):
            holder_cases.check(case, done.stdout)
    assert training.stdout.count('"__main__.kept[*]"') == 3
    peak = mempool_json("peak", tmp_path / "retry_in_handler.jsonl")
    holder_cases.check_failure(failure.stderr, peak)
