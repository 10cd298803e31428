"""`mempool stats` beside jq, Python and DuckDB, which find the same peak."""

import json
import sys

from session import BenchError, Session, print_table
from traces_cost import HEADINGS, cost_of, make_trace

JQ_PEAK = """
reduce inputs as $e ([0, 0];
  if $e.ev == "tensor_alloc" then (.[0] + $e.size) as $n | [$n, if $n > .[1] then $n else .[1] end]
  elif $e.ev == "tensor_free" then [.[0] - $e.size, .[1]]
  else . end) | .[1]
"""

PYTHON_PEAK = """
import json, sys
def peak_of(lines):
    live = peak = 0
    for event in map(json.loads, lines):
        kind = event["ev"]
        if kind == "tensor_alloc":
            live += event["size"]
            if live > peak:
                peak = live
        elif kind == "tensor_free":
            live -= event["size"]
    return peak
print(peak_of(open(sys.argv[1])))
"""

DUCKDB_PEAK = """
import duckdb, sys
duckdb.execute("set enable_progress_bar = false")
print(duckdb.execute('''
  select max(live) from (
    select sum(if(ev = 'tensor_alloc', size, -size)) over (order by t rows unbounded preceding) live
    from read_ndjson(?, columns = {ev: 'varchar', t: 'bigint', size: 'bigint'})
    where ev in ('tensor_alloc', 'tensor_free'))''', [sys.argv[1]]).fetchone()[0])
"""


def measure_peers(session: Session, events: int) -> None:
    trace = make_trace(session, "training", events)
    stats = cost_of([session.build / "mempool", "stats", "--json", trace])
    peers = {
        "jq": cost_of(["jq", "-n", JQ_PEAK, trace]),
        "Python": cost_of([sys.executable, "-c", PYTHON_PEAK, trace]),
        "DuckDB": cost_of([sys.executable, "-c", DUCKDB_PEAK, trace]),
    }
    trace.unlink()
    peak = json.loads(stats.output)["processes"][0]["memory"][0]["tensor"]["peak_bytes"]
    for name, cost in peers.items():
        if int(cost.output) != peak:
            raise BenchError(f"{name} finds a peak of {cost.output.strip()}, and stats {peak}")
    rows = [[name, *cost.cells()] for name, cost in ({"stats": stats} | peers).items()]
    print_table(f"The same peak, from {events:,} events", [["", *HEADINGS], *rows])
    for name, target in ("DuckDB", 2), ("Python", 10):
        session.judge_speedup(f"stats over {name}", target, [peers[name].seconds / stats.seconds])
