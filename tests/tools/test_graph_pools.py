"""A CUDA graph's pool is told from ordinary cache also where the trace doesn't mark it."""

from harness import mempool_json
from traces import MIB, Trace

WARM_UP = "/site-packages/torch/_inductor/cudagraph_trees.py:685 in CUDAWarmupNode.run"


def test_segments_of_a_warm_up_run_are_a_graphs_pool(tmp_path):
    trace = Trace()
    trace.alloc(100 * MIB, "train.py:5", owner="torch", framework=True)
    trace.alloc(60 * MIB, WARM_UP, "train.py:9", owner="torch", framework=True)
    trace.tensor(70 * MIB, "train.py:5")
    trace.tensor(10 * MIB, WARM_UP, "train.py:9")
    (peak,) = mempool_json("peak", trace.save(tmp_path / "t.jsonl"))["peaks"]
    shares = peak["ledger"]["shares"]
    assert (shares["graph_pools"], shares["framework_cache"]) == (50 * MIB, 30 * MIB)
