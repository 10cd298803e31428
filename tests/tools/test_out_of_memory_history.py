"""Causes that lie in a job's past, advice that would have made room, and surviving a failure."""

import random

import pytest
from harness import mempool, mempool_json
from traces import GIB, MIB, Trace

TORCH = "/env/lib/python3.12/site-packages/torch/"
CALL = TORCH + "nn/modules/module.py:1790 in Module._call_impl"
BUILD = TORCH + "nn/modules/module.py:965 in Module._apply"
SEGMENT = {"owner": "torch", "framework": True}


class FullError(Exception):
    pass


class Job(Trace):
    """PyTorch on a device of 16 GiB, of which `trapped` bytes are free in a segment."""

    def __init__(self, weights=2 * GIB, trapped=0, **start):
        super().__init__(total=16 * GIB, **start)
        self.room = 16 * GIB - trapped
        self.alloc(16 * GIB, **SEGMENT)
        self._next_addr -= 16 * GIB
        for _ in range(32):
            self.take(weights // 32, BUILD, "train.py:3")

    def take(self, size, *frames, **fields):
        if size > self.room:
            self.fail(size, *frames, **fields)
            raise FullError
        self.room -= size
        return self.tensor(size, *frames, **fields)

    def drop(self, *tensors):
        self.room += sum(tensor[0]["size"] for tensor in tensors)
        self.free(*tensors)

    def fail(self, size, *frames, **fields):
        self.begin("oom", size, *frames, block=0, **SEGMENT, **fields)
        self.begin("oom", size, *frames, block=0, owner="torch", for_tensor=True, **fields)

    def forward(self, size, *callers, layers=12):
        kept = [self.take(size // 8, "train.py:10 in step", *callers)]
        for _ in range(layers):
            frames = (CALL, "train.py:11 in step", *callers)
            scratch = self.take(size // 4, "model.py:6 in forward", *frames)
            kept.append(self.take(size, "model.py:7 in forward", *frames))
            self.drop(scratch)
        return kept

    def train(self, size, *callers):
        for tensor in reversed(self.forward(size, *callers)):
            self.drop(self.take(size, "train.py:12 in step", *callers, backward=True), tensor)


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(job, program):
        with pytest.raises(FullError):
            program(job)
        return mempool_json("peak", job.save(tmp_path / "job.jsonl", status=1))["failure"]

    return diagnose


def blamed(failure):
    return failure["cause"], failure["blamed_lines"][0]["number"]


@pytest.mark.parametrize("seed", range(3))
def test_growth_comes_before_fragmentation(diagnose, seed):
    def program(job):
        dice = random.Random(seed)
        for _ in range(1000):
            job.train(dice.randrange(50, 100) * MIB)
            if dice.random() < 0.3:
                job.take(dice.randrange(200, 400) * MIB, "train.py:20")

    failure = diagnose(Job(trapped=2 * GIB), program)
    assert blamed(failure) == ("growth", 20)
    assert "expandable" not in failure["advice"] and "autograd" not in str(failure)


def test_a_buffer_that_is_regrown_is_growth(diagnose):
    def program(job):
        results = job.take(MIB, "eval.py:5")
        for batch in range(1, 100):
            job.drop(*job.forward(10 * MIB))
            results, old = job.take(batch * 700 * MIB, "eval.py:9"), results
            job.drop(old)

    assert blamed(diagnose(Job(), program)) == ("growth", 9)


def test_outputs_pile_up_in_a_loop_that_allocates_only_inside_the_model(diagnose):
    def program(job):
        while True:
            x = job.take(MIB, "model.py:4 in forward", CALL)
            for _ in range(6):
                x, old = job.take(MIB, "model.py:6 in forward", CALL), x
                job.drop(old)
            job.take(GIB, "model.py:8 in forward", CALL)
            job.drop(x)

    assert blamed(diagnose(Job(), program)) == ("growth", 8)


@pytest.mark.parametrize(("frees", "cause"), [(100, "growth"), (2, "live_data")])
def test_a_few_kept_blocks_are_growth_if_much_work_lies_between(diagnose, frees, cause):
    def program(job):
        while True:
            for _ in range(frees):
                job.drop(job.take(MIB, "solver.py:3"))
            job.take(3 * GIB, "solver.py:9")

    assert diagnose(Job(), program)["cause"] == cause


def test_the_layers_of_a_first_pass_are_not_growth(diagnose):
    failure = diagnose(Job(trapped=GIB), lambda job: job.forward(200 * MIB, layers=100))
    assert failure["cause"] == "live_data" and "use a smaller batch" in failure["advice"]


def test_a_cache_that_has_levelled_off_is_not_growth(diagnose):
    def program(job):
        cache = []
        for _ in range(60):
            job.train(10 * MIB)
            cache.append(job.take(GIB, "cache.py:4"))
            if len(cache) > 8:
                job.drop(cache.pop(0))
        job.take(7 * GIB, "train.py:30")

    assert diagnose(Job(), program)["cause"] == "live_data"


@pytest.mark.parametrize("leaks", [False, True])
def test_a_full_cache_of_random_sizes_grows_only_beside_a_leak(diagnose, leaks):
    def program(job):
        dice, cache = random.Random(next(seeds)), []
        for request in range(50):
            job.drop(*job.forward(MIB, layers=3))
            cache.append(job.take(int(dice.lognormvariate(4, 0.7) * MIB), "serve.py:4"))
            if len(cache) > 6:
                job.drop(*[cache.pop(0)] * (not leaks or request % 3 > 0))
        job.take(job.room, "serve.py:29")
        job.take(MIB, "serve.py:30")

    seeds = iter(range(12))
    causes = {diagnose(Job(), program)["cause"] for _ in range(12)}
    assert causes == {"growth" if leaks else "live_data"}


@pytest.mark.parametrize("steps_since", [0, 5])
@pytest.mark.parametrize("samples", [1, 6])
def test_what_an_interlude_keeps_is_blamed_when_a_usual_step_fails(diagnose, samples, steps_since):
    def program(job):
        job.take(GIB, "train.py:4")
        for _ in range(20):
            job.train(800 * MIB)
        for _ in range(samples):
            job.drop(*job.forward(MIB, "train.py:20"))
            job.take(4 * GIB // samples, "train.py:21")
        for _ in range(steps_since):
            job.train(300 * MIB)
        job.train(800 * MIB)

    failure = diagnose(Job(), program)
    assert blamed(failure) == ("kept_data", 21) and len(failure["blamed_lines"]) == 1


@pytest.mark.parametrize(
    ("frames", "cause"), [([BUILD], "growth"), (["hub.py:9 in from_pretrained"], "live_data")]
)
def test_models_that_wait_for_the_collector_are_growth(diagnose, frames, cause):
    def program(job):
        while True:
            models = [[job.take(200 * MIB, *frames, "tune.py:7") for _ in "abcd"] for _ in "abcd"]
            job.drop(*models[0])

    failure = diagnose(Job(), program)
    assert (failure["cause"], "gc.collect()" in failure["advice"]) == (cause, cause == "growth")


def test_growth_too_small_to_have_made_room_is_not_the_cause(diagnose):
    def program(job):
        for _ in range(20):
            job.train(10 * MIB)
            job.take(50 * MIB, "train.py:20")
        job.take(15 * GIB + 500 * MIB, "train.py:30")

    assert diagnose(Job(), program)["cause"] == "live_data"


def test_an_abnormal_step_on_top_of_growth_gets_advice_on_both(diagnose):
    def program(job):
        for _ in range(10):
            job.train(100 * MIB)
            job.take(600 * MIB, "train.py:20")
        job.train(2 * GIB)

    failure = diagnose(Job(), program)
    assert (failure["cause"], failure["also"]) == ("growth", "abnormal_step")
    assert "stop keeping" in failure["advice"] and "cap or split" in failure["advice"]


def test_an_abnormal_step_is_measured_against_those_before(diagnose):
    def program(job):
        for size in (300, 400, 200, 350, 400, 2000):
            job.train(size * MIB)

    failure = diagnose(Job(), program)
    assert blamed(failure) == ("abnormal_step", 7)
    assert "5.0 times" in failure["explanation"]


@pytest.mark.parametrize("retry_line", [18, 22])
def test_a_retry_inside_the_handler_meets_the_first_attempts_tensors(diagnose, retry_line):
    def program(job):
        with pytest.raises(FullError):
            job.forward(2 * GIB, "train.py:18")
        job.forward(500 * MIB, f"train.py:{retry_line}")

    failure = diagnose(Job(), program)
    assert blamed(failure) == ("earlier_failure", 7) and failure["cause_bytes"] >= 12 * GIB


def test_data_from_before_both_attempts_is_not_left_over(diagnose):
    def program(job):
        job.take(12 * GIB, "train.py:5")
        with pytest.raises(FullError):
            job.take(8 * GIB, "train.py:10 in step", "train.py:18")
        job.take(4 * GIB, "train.py:10 in step", "train.py:22")

    assert diagnose(Job(), program)["cause"] == "live_data"


@pytest.mark.parametrize(
    ("frames", "advice"),
    [
        ([BUILD], "lower precision"),
        ([TORCH + "optim/adam.py:180 in Adam._init_group"], "less state"),
        ([TORCH + "optim/adam.py:780 in _multi_tensor_adam"], "fused=True"),
    ],
)
def test_a_smaller_batch_is_advised_only_where_it_would_help(diagnose, frames, advice):
    def program(job):
        job.train(MIB)
        for _ in range(100):
            job.take(500 * MIB, *frames, "train.py:14")

    failure = diagnose(Job(weights=6 * GIB), program)
    assert advice in failure["advice"] and "use a smaller batch" not in failure["advice"]


def test_a_mechanism_that_filled_the_device_is_named(diagnose):
    def program(job):
        job.take(9 * GIB, TORCH + "serialization.py:1500 in load", "train.py:4")
        job.train(GIB)

    failure = diagnose(Job(weights=4 * GIB), program)
    assert (*blamed(failure), failure["mechanism"]) == ("mechanism", 4, "torch_load")
    assert "map_location" in failure["advice"]


@pytest.mark.parametrize(("autograd", "cause"), [(False, "mechanism"), (True, "live_data")])
def test_autocasts_cache_is_blamed_only_without_autograd(diagnose, autograd, cause):
    def program(job):
        while True:
            job.take(400 * MIB, "<native>:0 in autocast's cast", CALL, "train.py:11")
            output = job.take(MIB, CALL, "train.py:11")
            job.drop(*[output] * (not autograd))

    assert diagnose(Job(weights=12 * GIB), program)["cause"] == cause


def test_advice_names_the_variable_that_pytorch_reads(diagnose):
    job = Job(trapped=6 * GIB)
    job.define("fact", name="torch_alloc_conf", text="PYTORCH_ALLOC_CONF")
    failure = diagnose(job, lambda job: (job.take(7 * GIB, "a.py:1"), job.take(2 * GIB, "a.py:2")))
    assert failure["advice"] == "set PYTORCH_ALLOC_CONF=expandable_segments:True"


def test_waste_that_would_not_have_made_room_under_the_limit_is_not_advised(tmp_path):
    job = Trace(limit=8 * GIB)
    addr = job.alloc(8 * GIB, **SEGMENT)[1]["addr"]
    job.tensor(7 * GIB, "a.py:1", addr=addr)
    for fields in ({"framework": True}, {"for_tensor": True}):
        job.begin("oom", 3 * GIB, "a.py:2", block=70 * GIB, owner="torch", by_limit=True, **fields)
    failure = mempool_json("peak", job.save(tmp_path / "a", status=1))["failure"]
    assert (failure["also"], failure["lacking_bytes"]) == ("live_data", 3 * GIB)


def test_a_driver_pool_needs_a_whole_chunk(tmp_path):
    job = Trace(total=16 * GIB)
    job.alloc(16 * GIB - 20 * MIB, "a.py:1")
    job.begin("oom", 8 * MIB, "a.py:2", block=20 * MIB, via="pool")
    failure = mempool_json("peak", job.save(tmp_path / "a", status=1))["failure"]
    assert (failure["cause"], failure["lacking_bytes"]) == ("live_data", 12 * MIB)


def test_the_largest_neighbour_is_named(tmp_path):
    job = Trace(total=16 * GIB)
    job.begin("neighbour", 11 * GIB, addr=77)
    job.begin("neighbour", 4 * GIB, addr=78)
    job.begin("oom", 2 * GIB, "a.py:2", block=GIB)
    failure = mempool_json("peak", job.save(tmp_path / "a", status=1))["failure"]
    assert "pid 77 holds 11.00 GiB, and 1 more under mempool 4.00 GiB" in failure["explanation"]


@pytest.mark.parametrize(
    ("allocs", "line", "tid", "pause_s", "status", "died"),
    [
        (0, "", 1, 0, 1, True),
        (5, "save.py:3", 1, 30, 1, True),  # a handler
        (40, "loader.py:3", 2, 0, 1, True),  # another thread, as the process ends
        (40, "serve.py:3", 2, 5, 1, False),
        (40, "serve.py:3", 1, 0, 1, False),
        (40, "serve.py:3", 1, 0, None, False),
        (1, "serve.py:9", 1, 0, 1, False),  # a smaller retry
        (0, "", 1, 0, 130, False),
        (0, "", 1, 0, 143, True),  # it hung, and its launcher ended it
        (1, "serve.py:3", 1, 0, 143, False),
    ],
)
def test_a_program_that_goes_on_has_survived(tmp_path, allocs, line, tid, pause_s, status, died):
    job = Trace()
    job.begin("oom", 100 * GIB, "serve.py:9", block=GIB, tid=1)
    job.t += pause_s * 10**9
    for _ in range(allocs):
        job.free(job.alloc(MIB, line, tid=tid))
    path = job.save(tmp_path / "a", status=status)
    assert mempool_json("stats", path)["processes"][0]["ran_out_of_memory"] == died
    assert ("went on" in mempool("peak", "--at", "failure", path).stdout) != died
