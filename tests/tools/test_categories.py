"""Categories come from stacks and lifetimes, and every command can group by them."""

import random

import pytest
from harness import mempool, mempool_json
from traces import MIB, Trace
from training_job import CALL, MAIN, STEP, TORCH, Job

FORWARD = ("model.py:12 in Layer.forward", CALL, "train.py:21")
DDP = TORCH + "nn/parallel/distributed.py:9 in DistributedDataParallel._ddp_init_helper"
CACHE = "/venv/lib/python3.12/site-packages/transformers/cache_utils.py:1 in DynamicLayer.update"


@pytest.fixture
def peak(tmp_path):
    def read(job, status=0, part="peaks"):
        found = mempool_json("peak", job.save(tmp_path / "a.jsonl", status))[part]
        return found[0] if part == "peaks" else found

    return read


def mib(categories):
    return {name: size // MIB for name, size in categories.items() if size >= MIB}


@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("steps", [1, 4])
def test_a_training_job_is_split_exactly(peak, steps, accumulation):
    found = peak(Job().train(*[20] * steps, accumulation=accumulation))
    most = mib(found["category_peaks"])
    assert most.pop("temporaries") > 0
    assert most == dict(parameters=24, gradients=24, optimizer_state=48, activations=120)
    assert sum(found["categories"].values()) == found["used_bytes"]
    assert not found["categories_estimated"]


def test_a_backward_pass_on_the_calling_thread_is_told_too(peak):
    job = Job()
    job.autograd_tid = MAIN
    most = mib(peak(job.train(20, 20, 20))["category_peaks"])
    assert (most["gradients"], most["activations"]) == (24, 120)


def test_a_retained_graph_is_still_activations(peak):
    job = Job()
    for _ in range(3):
        saved = job.forward(20)
        job.backward(saved, free_saved=False)
        job.update()
        job.drop(*saved)
    assert mib(peak(job)["category_peaks"])["activations"] == 120


def test_state_that_an_unknown_optimizer_makes_in_its_step_is_told_by_its_lifetime(peak):
    job = Job()
    for step in range(3):
        job.backward(job.forward(20))
        if step == 0:
            job.state = [job.make(7 * MIB, "lion.py:3 in Lion.step", STEP)]
        job.update()
    assert mib(peak(job)["category_peaks"])["optimizer_state"] == 7


def test_what_lasts_and_is_no_part_of_the_model_is_other(peak):
    job = Job()
    data = job.make(100 * MIB, "data.py:1 in Images.__init__", "data.py:9 in Data.__init__")
    for _ in range(8):
        job.train(20).make(MIB, *FORWARD)
    job.drop(data)
    most = mib(peak(job)["category_peaks"])
    assert (most["other"], most["parameters"], most["activations"]) == (108, 24, 120)


def test_a_modules_own_constructor_makes_parameters(peak):
    job = Job()
    job.make(10 * MIB, "model.py:3 in Layer.__init__", "train.py:4")
    assert mib(peak(job.train(20, 20))["categories"])["parameters"] == 34


@pytest.mark.parametrize("are_views", [False, True])
def test_ddps_buckets_are_gradients_only_if_there_are_no_others(peak, are_views):
    job = Job()
    job.make(24 * MIB, DDP)
    job.update = job.update if not are_views else lambda: None
    job.gradients = [None] * are_views  # so that each new one is added in and freed
    most = mib(peak(job.train(*[20] * 4))["category_peaks"])
    assert (most["gradients"], most.get("workspace", 0)) == (24, 0 if are_views else 24)


@pytest.mark.parametrize("frames", [(CACHE, *FORWARD), FORWARD], ids=["transformers", "own"])
def test_generation_has_a_cache_and_no_activations(peak, frames):
    job, cache = Job(), [None] * 4
    for length in range(10, 20):
        job.drop(job.make(512, "train.py:30"), *job.forward(1))
        for layer, old in enumerate(cache):
            cache[layer] = job.make(length * MIB, *frames)
            job.drop(*filter(None, [old]))
    found = mib(peak(job)["categories"])
    assert found == dict(parameters=24, kv_cache=4 * 19 + 18)


@pytest.mark.parametrize("status", [0, 1])
def test_a_cache_that_is_filled_in_training_is_activations_or_temporaries(peak, status):
    job = Job()
    for step in range(3):
        saved = [*job.forward(20), job.make(5 * MIB, CACHE, *FORWARD)]
        unsaved = job.make(3 * MIB, CACHE, *FORWARD)
        if status and step == 2:
            job.begin("oom", MIB, *FORWARD, tid=job.tid, owner="torch", for_tensor=True)
            break
        job.drop(unsaved)
        job.backward(saved[:-1])
        job.tid = job.autograd_tid
        job.drop(saved[-1])
        job.tid = MAIN
        job.update()
    most = mib(peak(job, status)["category_peaks"])
    assert (most.get("kv_cache"), most["activations"]) == (None, 125 + 3 * status)


def test_predictions_that_pile_up_are_not_temporaries(peak):
    job, kept = Job(), []
    for count in range(1, 12):
        job.drop(*job.forward(1))
        earlier, kept = kept, [job.make(10 * count * MIB, "train.py:40 in evaluate")]
        job.drop(*earlier)
    job.drop(*job.forward(1), *kept, job.make(512, "train.py:50"))
    assert mib(peak(job)["categories"]) == dict(parameters=24, other=210)


@pytest.mark.parametrize("good_steps", [0, 2])
@pytest.mark.parametrize(
    "tensors, expected",
    [
        (10, dict(activations=80, temporaries=10)),
        (20, dict(activations=60, gradients=12, temporaries=40)),
    ],
    ids=["forward", "backward"],
)
def test_a_failure_in_mid_step_has_categories(peak, tmp_path, good_steps, tensors, expected):
    job = Job().train(*[10] * good_steps)
    job.stop_after = tensors
    with pytest.raises(MemoryError):
        job.train(20)
    expected = dict(parameters=24) | expected | (dict(optimizer_state=48) if good_steps else {})
    assert mib(peak(job, 1, "failure")["categories"]) == expected
    text = mempool("peak", tmp_path / "a.jsonl").stdout
    assert text.index("Try:") < text.index("activations") < text.index("Lines by")


def test_pytorchs_rounding_is_not_counted_as_parameters(peak):
    job = Job(layers=1)
    job.weights[0][0]["rounding"] = MIB
    found = peak(job.train(20, 20))
    assert (found["categories"]["parameters"], mib(found["categories"])["other"]) == (3 * MIB, 1)
    assert sum(found["categories"].values()) == found["used_bytes"]


def test_a_peak_in_summary_goes_by_each_stacks_usual_category(peak, tmp_path):
    job = Job().train(20, 20, 20)
    job.event("gap", why="limit")
    saved = job.stack("model.py:11 in Layer.forward", CALL, "train.py:21")
    live = {saved: 600, job.weights[0][0]["stack"]: 24, job.state[0][0]["stack"]: 48}
    place, total = dict(dev=0, mem="device"), sum(live.values()) * MIB
    levels = dict(held=0, live=0, tensor=total, used=total)
    job.event("account", **place, **levels)
    for moment in ("tensor_peak", "used_peak"):
        job.event("moment", of=moment, **place, **levels)
    for stack, size in live.items():
        site = dict(level="tensor", stack=stack, owner="torch", allocs=100)
        for prefix in ("", "tensor_peak_", "used_peak_"):
            site |= {prefix + "bytes": size * MIB, prefix + "count": 6}
        job.event("site", **place, **site)
    job.event("summary", kind="totals", lines=3 + len(live))
    found = peak(job)
    assert mib(found["categories"]) == dict(parameters=24, optimizer_state=48, activations=600)
    assert found["categories_estimated"]
    assert "These are estimates" in mempool("peak", tmp_path / "a.jsonl").stdout


def test_a_program_without_a_model_is_all_other_and_shows_no_table(peak, tmp_path):
    trace = Trace()
    trace.free(trace.alloc(8 * MIB, "solver.py:1"))
    assert mib(peak(trace)["categories"]) == dict(other=8)
    assert "category" not in mempool("peak", tmp_path / "a.jsonl").stdout


@pytest.mark.parametrize("seed", range(5))
def test_categories_add_up_whatever_the_order_of_events(peak, seed):
    chance, job, live = random.Random(seed), Job(), []
    stacks = [
        FORWARD,
        (STEP,),
        (DDP,),
        (CACHE,),
        ("train.py:1",),
        ("<autograd>:0 in AddBackward0",),
    ]
    for _ in range(400):
        job.tid = chance.randint(1, 3)
        if live and chance.random() < 0.45:
            job.drop(live.pop(chance.randrange(len(live))))
        else:
            live.append(job.make(chance.randint(1, 9) * MIB, *chance.choice(stacks)))
    found = peak(job, chance.choice([0, 1, None]))
    assert sum(found["categories"].values()) == found["used_bytes"]
    assert all(found["category_peaks"][name] >= size for name, size in found["categories"].items())


def test_every_command_groups_by_category_and_by_owner(tmp_path):
    before, job = Job().train(*[20] * 30).save(tmp_path / "a.jsonl"), Job()
    for _ in range(30):
        job.train(30).make(MIB, "train.py:30")
        job.step()
    after = job.save(tmp_path / "b.jsonl")

    def first(command, by, *traces):
        rows = mempool(command, "--by", by, *traces).stdout.split(f"  {by}\n", 1)[1]
        return rows.splitlines()[0].split()[-1]

    assert first("peak", "category", after) == "activations"
    assert first("leaks", "category", after) == "other"
    assert first("spikes", "category", after) in ("temporaries", "activations")
    assert {first(command, "owner", after) for command in ("peak", "leaks", "spikes")} == {"torch"}
    change = mempool_json("diff", "--by", "category", before, after)["memory"][0]["lines"][0]
    assert (change["line"], change["change_at_peak_bytes"]) == ("activations", 50 * MIB)
    assert change["after"]["allocs"] == 30 * 6
    for command in (["peak", after], ["stats", after], ["diff", before, after]):
        assert "optimizer state" in "".join(mempool(*command).stdout.splitlines()[:14])
