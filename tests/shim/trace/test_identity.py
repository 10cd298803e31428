"""The start line: who the process is, without its secrets."""

import os

import pytest
from harness import mempool_json, read_events

SLURM = {"SLURM_PROCID": 9, "SLURM_LOCALID": 1, "SLURM_JOB_ID": 77, "SLURM_STEP_ID": 2}
TORCHRUN = {"RANK": 5, "LOCAL_RANK": 2, "TORCHELASTIC_RUN_ID": "none", "ROLE_NAME": "default"}
LAUNCHERS = {
    "none": ({}, {}),
    "torchrun": (TORCHRUN, {"rank": 5, "local_rank": 2}),
    "torchrun-named": (
        TORCHRUN | {"TORCHELASTIC_RUN_ID": "abc", "ROLE_NAME": "trainer"},
        {"rank": 5, "local_rank": 2, "job": "abc", "role": "trainer"},
    ),
    "open-mpi": (
        {"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_LOCAL_RANK": 1, "PMIX_NAMESPACE": "p@1"},
        {"rank": 3, "local_rank": 1, "job": "p@1"},
    ),
    "mpich": ({"PMI_RANK": 4, "MPI_LOCALRANKID": 0}, {"rank": 4, "local_rank": 0}),
    "srun": (SLURM | {"SLURM_STEP_NUM_TASKS": 16}, {"rank": 9, "local_rank": 1, "job": "77.2"}),
    "slurm-shell": (SLURM | {"SLURM_STEP_NUM_TASKS": 1}, {"rank": 9, "local_rank": 1}),
    "torchrun-under-srun": (
        SLURM | TORCHRUN | {"SLURM_STEP_NUM_TASKS": 2},
        {"rank": 5, "local_rank": 2, "job": "77.2"},
    ),
    "pmix": ({"PMIX_RANK": 6, "PMIX_NAMESPACE": "p@2"}, {"rank": 6, "job": "p@2"}),
    "srun-with-pmix": (SLURM | {"PMIX_RANK": 9}, {"rank": 9, "local_rank": 1}),
    "pmix-in-a-slurm-shell": (SLURM | {"PMIX_RANK": 6}, {"rank": 6}),
    "pals": (
        {"PALS_RANKID": 7, "PALS_LOCAL_RANKID": 3, "PALS_APID": "a-1"},
        {"rank": 7, "local_rank": 3, "job": "a-1"},
    ),
    "kubernetes": ({"JOB_COMPLETION_INDEX": 8}, {"rank": 8}),
    "torchrun-in-a-pod": (TORCHRUN | {"JOB_COMPLETION_INDEX": 1}, {"rank": 5, "local_rank": 2}),
    "dmlc": ({"DMLC_ROLE": "server", "DMLC_TASK_ID": 1}, {"rank": 1, "role": "server"}),
    "tensorflow": (
        {"TF_CONFIG": '{"task": {"type": "ps", "index": 2}}'},
        {"rank": 2, "role": "ps"},
    ),
    "own-role": ({"DMLC_ROLE": "server", "MEMPOOL_ROLE": "judge"}, {"role": "judge"}),
    "nonsense": ({"RANK": "-1", "PMI_RANK": "9" * 30, "TF_CONFIG": "{"}, {}),
}


@pytest.mark.parametrize("variables, expected", LAUNCHERS.values(), ids=LAUNCHERS)
def test_launcher_names_the_process(stage, variables, expected):
    stage.run("alloc=1", **variables)
    (start,) = stage.events("start")
    assert {
        k: v for k, v in start.items() if k in ("rank", "local_rank", "role", "job")
    } == expected


def test_secrets_are_masked_and_the_environment_is_left_out(stage):
    typed_and_recorded = [
        ("--token", "--token"),
        ("hush", "***"),
        ("--Password=hush", "--Password=***"),
        ("--api-key", "--api-key"),
        ("-hush", "***"),
        ("hush2", "***"),
        ("--tokenizer", "--tokenizer"),
        ("gpt2", "gpt2"),
        ("--max-tokens=5", "--max-tokens=5"),
        ("wandb.api_key=hush", "wandb.api_key=***"),
        ("--db=postgres://me:hush@db/runs", "--db=postgres://***@db/runs"),
        ("https://store/a?x=1&access_token=hush", "https://store/a?x=1&access_token=***"),
        ('{"lr": 1, "secret": "hush"}', '{"lr": 1, "secret":***'),
        ("python a.py --hf_token hush", "python a.py --hf_token ***"),
        ("", ""),
    ]
    typed, recorded = zip(*typed_and_recorded, strict=True)
    stage.run(["alloc=1", *typed], SOME_VARIABLE="hush")
    assert stage.events("start")[0]["argv"][2:] == list(recorded)
    assert "hush" not in stage.trace.read_text()


def test_arguments_and_paths_need_not_be_utf8(stage):
    name = os.fsdecode(b"caf\xe9")
    stage.run(["alloc=1", name, "naïve\n"], MEMPOOL_TRACE=f"{name}/t.jsonl", MEMPOOL_ROLE=name)
    path = stage.folder / name / "t.jsonl"
    assert read_events(path)[0]["argv"][2:] == ["caf\\xe9", "naïve\n"]
    assert mempool_json("stats", path)["allocs"] == 1
