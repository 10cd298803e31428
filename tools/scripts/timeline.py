"""Prints, as CSV for plotting, the most bytes held, live and in tensors in each stretch of time.

python timeline.py TRACE.jsonl --every 100ms
"""

import argparse
import sys

import pandas as pd

LEVELS = {
    "held": ("acquire", "release"),
    "live": ("alloc", "free"),
    "tensors": ("tensor_alloc", "tensor_free"),
}


def timeline(events: pd.DataFrame, every: str) -> pd.DataFrame:
    """`events` are those of one device and kind of memory, in the file's order."""
    totals = pd.DataFrame(
        {
            level: (events["ev"].map({begin: 1, end: -1}) * events["size"]).fillna(0).cumsum()
            for level, (begin, end) in LEVELS.items()
        }
    )
    totals.index = pd.to_timedelta(events["t"].cummax(), unit="ns").dt.floor(every)
    stretches = totals.resample(every)
    carried_in = stretches.last().ffill().shift(fill_value=0)
    most = pd.concat([stretches.max(), carried_in]).groupby(level=0).max().astype("int64")
    return most.set_axis(most.index.total_seconds().rename("seconds"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace")
    parser.add_argument("--every", default="1s", help="the length of a stretch")
    parser.add_argument("--mem", default="device", choices=["device", "pinned", "managed", "host"])
    parser.add_argument("--dev", default=0, type=int)
    arguments = parser.parse_args()

    lines = pd.read_json(arguments.trace, lines=True, convert_dates=False)
    events = lines.reindex(columns=["ev", "t", "mem", "dev", "size"])
    if (events["ev"] == "gap").any():
        sys.exit("part of this trace is in summary; use `mempool report`")
    events = events[(events["mem"] == arguments.mem) & events["dev"].isin([arguments.dev, -1])]
    if events.empty:
        sys.exit("the trace has no events for that --mem and --dev")
    timeline(events, arguments.every).to_csv(sys.stdout)


if __name__ == "__main__":
    main()
