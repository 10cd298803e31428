"""run.py JOB BATCH [truth|memtracker]: runs one of jobs.py, and prints those figures as JSON."""

import json
import sys

import jobs
import torch
import truth

name, batch, *source = sys.argv[1:]
job = getattr(jobs, name)
torch.manual_seed(0)
if source:
    with {"truth": truth.Truth, "memtracker": truth.Tracker}[source[0]]() as observer:
        job(int(batch), observer.watch)
    print(json.dumps(observer.peaks))
else:
    job(int(batch), lambda model: model)
