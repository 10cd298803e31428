"""The start line: who the process is, without its secrets."""

import os
import shlex
import sys

import pytest
from harness import SANITIZED, mempool, mempool_json, read_events, run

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


# As typed in a shell, and as recorded. Every secret has "hush" or 4711 in it.
FORMS = {
    "-p hush": "-p ***",
    "-phush": "-p***",
    "-p=hush": "-p***",
    "-p 4711": "-p ***",
    "-p4711": "-p***",
    "-k hush=word": "-k ***",
    "-pin 4711": "-p*** ***",
    "-vp 4711": "-v*** ***",
    "--lr=3 4711": "--lr=3 ***",
    "-b32 4711": "-b32 ***",
    "-u me:hush": "-u ***",
    "-Dpassword=hush": "-D***",
    "-H 'Authorization: Bearer hush'": "-H ***",
    "--jwt eyJhush.eyJ.sig": "--jwt ***",
    "--token hush": "--token ***",
    "--token=hush": "--token=***",
    "--token:hush": "--token***",
    "'--token hush'": "--token***",
    "--token -hush": "--token ***",
    "--token --hushX9": "--token ***",
    "--token 4711": "--token ***",
    "--Password=4711": "--Password=***",
    "--pin 4711": "--pin ***",
    "--totp=4711": "--totp=***",
    "--accessKeyId 4711": "--accessKeyId ***",
    "--api-key hush hush=2 4711": "--api-key *** *** ***",
    "--pay 4711471147114711": "--pay ***",
    "--hf hf_hush": "--hf ***",
    "--wandb 4711e4711": "--wandb ***",
    "--db=postgres://me:hush@db/runs": "--db=***",
    "--dsn 'Server=db;Pwd=hush'": "--dsn ***",
    "--webhook https://chat/T0/B0/hush": "--webhook ***",
    "--env KEY=hush": "--env ***",
    """--config '{"lr": 1, "s": "hush"}'""": "--config ***",
    "--prompt 'my hush diary'": "--prompt ***",
    "--name run 4711": "--name *** ***",
    "sk-hush": "***",
    "4711": "***",
    "login hush": "*** ***",
    "hush.py": "***",
    "hushdA== hushdGE=": "*** ***",
    "hush9Z=x": "***",
    "me:hush@host": "***",
    "'https://store/a?X-Signature=hush&n=1'": "***",
    "'-----BEGIN KEY----- hush'": "***",
    "'python a.py --t hush'": "***",
    "wandb.api_key=hush": "wandb.api_key=***",
    "+db.pass=4711": "+db.pass=***",
    "HF=hush": "HF=***",
    "-- hush": "-- ***",
    "--lr 3e-4 --betas .9 0.99 --shift -1 --amp": "--lr 3e-4 --betas .9 0.99 --shift -1 --amp",
    "--max-tokens=4096 --encoder-layers 12": "--max-tokens=4096 --encoder-layers 12",
    "-b32 -n 100000 -k 5 ''": "-b32 -n 100000 -k 5 ''",
    "model.depth=12 opt=hush": "model.depth=12 opt=***",
}


def test_only_harmless_arguments_reach_the_trace_and_what_is_made_of_it(stage):
    typed, recorded = (shlex.split(" -- ".join(side)) for side in (FORMS, FORMS.values()))
    stage.run(["alloc=1", *typed], SOME_VARIABLE="hush", TORCHELASTIC_RUN_ID="hush-1234")
    assert stage.events("start")[0]["argv"][1:] == ["alloc=1", *recorded]
    assert "hush" not in stage.trace.read_text()
    for command in (["report"], *(["export", "-f", f] for f in ("perfetto", "torch", "events"))):
        assert "hush" not in mempool(*command, "-o", "-", stage.trace).stdout

    stage.run(["alloc=1", *typed], MEMPOOL_ARGV="all", TORCHELASTIC_RUN_ID="hush-1234")
    (start,) = stage.events("start")
    assert (start["argv"][2:], start["job"]) == (typed, "hush-1234")


SOURCE = "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); hush = c.c_void_p(); "
SOURCE += "d.cuDevicePrimaryCtxRetain(c.byref(hush), 0)"


@pytest.mark.skipif(SANITIZED, reason="Python is not built for the sanitizers")
@pytest.mark.parametrize(
    "typed, recorded",
    [
        (["-c", SOURCE, "hush.py"], "-c *** ***"),
        (["-Sc" + SOURCE], "-Sc***"),
        (["-X", "hush", "-u", "train.py", "-m", "hush"], "-X *** -u train.py -m ***"),
        (["-Bm", "train", "hush", "--steps", "5"], "-Bm train *** --steps 5"),
    ],
)
def test_pythons_script_or_module_is_recorded_but_not_its_source(typed, recorded, tmp_path):
    (tmp_path / "train.py").write_text(SOURCE)
    run([sys.executable, *typed], cwd=tmp_path)
    assert read_events(tmp_path)[0]["argv"] == [sys.executable, *recorded.split()]


@pytest.mark.parametrize("title", ["hush", "actor --token hush", "serve --key hush/actor"])
def test_a_process_title_is_not_taken_for_the_program(stage, title):
    actor = stage.programs / "actor"
    run(["bash", "-c", 'exec -a "$0" "$1" alloc=1', title, actor], cwd=stage.folder)
    assert read_events(stage.folder)[0]["argv"] == [str(actor.resolve()), "alloc=1"]


def test_job_ids_stay_equal_without_naming_the_launchers_host(stage):
    def job(namespace):
        stage.run("alloc=1", PMIX_NAMESPACE=f"prterun-login.example-{namespace}@1")
        return stage.events("start")[0]["job"]

    assert job(1) == job(1) != job(2) and "login" not in job(1)


def test_arguments_and_paths_need_not_be_utf8(stage):
    name = os.fsdecode(b"caf\xe9")
    stage.run(
        ["alloc=1", name, "naïve\n"],
        MEMPOOL_TRACE=f"{name}/t.jsonl",
        MEMPOOL_ROLE=name,
        MEMPOOL_ARGV="all",
    )
    path = stage.folder / name / "t.jsonl"
    assert read_events(path)[0]["argv"][2:] == ["caf\\xe9", "naïve\n"]
    assert mempool_json("stats", path)["allocs"] == 1
