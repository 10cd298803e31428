"""`replay --swap auto`, and through it the schedule, on a made-up training job."""

import random

import pytest
from harness import mempool, mempool_json
from swap_cases import NCCL_CALL
from traces import GIB, MIB, Trace

LINK_BYTES_PER_NS = 55
UNIT = 48 * MIB
LAYERS = 12


class Job(Trace):
    """A transformer's pattern: weights, saved activations, temporaries, gradients and Adam."""

    def __init__(self, steps=10):
        super().__init__()
        self.optimizer_microseconds = 800
        self.device_ns = 0
        page = 128 * MIB
        self.event("link", dev=0, size=page, dur=page // LINK_BYTES_PER_NS, wait=1_500_000)
        self.weights = [self.block(3 * UNIT) for _ in range(LAYERS)]
        self.state = None
        for _ in range(steps):
            self.train()

    def block(self, size):
        return (self.begin("alloc", size, block=size),)

    def work(self, kernel, microseconds, *blocks):
        for (line,) in blocks:
            self.event("access", dev=0, addr=line["addr"], size=0)
        self.t = self.device_ns = self.device_ns + 1000 * microseconds
        self.event("work", dev=0, addr=kernel, size=0, wait=15_000)
        self.event("timed", dev=0, size=0, dur=1000 * microseconds)

    def make(self, kernel, microseconds, units, *inputs):
        made = self.block(int(units * UNIT))
        self.work(kernel, microseconds, made, *inputs)
        return made

    def forward(self, weights):
        saved = [self.make(10, 100, 1)]
        for index, units in enumerate((3, 1, 0.5, 4, 4, 1)):
            temporary = self.make(20 + index, 100, 1, saved[-1])
            saved.append(self.make(30 + index, 450, units, temporary, weights))
            self.free(temporary)
        return saved

    def backward(self, weights, saved):
        gradient = self.make(40, 50, 3)
        for index, block in enumerate(reversed(saved)):
            self.free(self.make(50 + index, 1000, 2, block, weights, gradient), block)
        return gradient

    def train(self, layers=LAYERS):
        weights = self.weights[:layers]
        saved = [self.forward(layer) for layer in weights]
        gradients = [self.backward(layer, saved.pop()) for layer in reversed(weights)]
        self.state = self.state or [self.block(6 * UNIT) for _ in weights]
        for blocks in zip(weights, reversed(gradients), self.state, strict=False):
            self.work(60, self.optimizer_microseconds, *blocks)
        self.free(*gradients)


PEAK = LAYERS * int((3 + 6 + 14.5) * UNIT) + 5 * UNIT


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return Job().save(tmp_path_factory.mktemp("swap") / "job.jsonl")


def replay(trace, limit, *flags):
    return mempool_json("replay", trace, "--swap", "auto", "--limit", int(limit), *flags)


def test_with_room_nothing_moves(trace):
    replayed = replay(trace, 1.1 * PEAK)
    assert replayed["peak_live_bytes"] == PEAK
    assert replayed["step_ns"] == replayed["plain_step_ns"]
    assert replayed["step_out_bytes"] == replayed["step_waits"] == 0


@pytest.mark.parametrize("share", [0.9, 0.8, 0.66, 0.5])
def test_little_more_moves_than_must(trace, share):
    replayed = replay(trace, share * PEAK)
    assert replayed["peak_held_bytes"] <= share * PEAK
    offloaded = replayed["step_out_bytes"] + replayed["step_in_place_bytes"]
    assert (1 - share) * PEAK <= offloaded <= (1 - share) * PEAK + 1.25 * GIB


def test_state_is_zero_copy_only_where_the_link_cannot_hide_it(trace):
    assert replay(trace, 0.9 * PEAK)["step_in_place_bytes"] == 0
    assert GIB < replay(trace, 0.5 * PEAK)["step_in_place_bytes"] <= LAYERS * 6 * UNIT
    assert "zero-copy" in mempool("replay", trace, "--swap", "auto", "--limit", "7G").stdout


def test_state_that_is_slow_zero_copy_is_moved_again(tmp_path):
    job = Job(steps=2)
    job.optimizer_microseconds = 100_000
    for _ in range(8):
        job.train()
    replayed = replay(job.save(tmp_path / "slow.jsonl"), 0.5 * PEAK)
    assert replayed["step_in_place_bytes"] == 0
    assert "model gives 135" in replayed["unknown_because"], "the slow step wasn't the profiled one"


def test_copies_hide_behind_the_work(trace):
    replayed = replay(trace, 0.85 * PEAK, "--swap-unseen", "fault")
    copying_ns = 2 * replayed["step_out_bytes"] / LINK_BYTES_PER_NS
    assert replayed["step_ns"] - replayed["plain_step_ns"] < copying_ns / 10


def test_a_step_out_of_the_pattern_does_not_cost_the_later_ones(trace, tmp_path):
    job = Job(steps=6)
    job.train(layers=5)
    for _ in range(8):
        job.train()
    ragged = replay(job.save(tmp_path / "ragged.jsonl"), 0.8 * PEAK)
    assert ragged["step_ns"] == pytest.approx(replay(trace, 0.8 * PEAK)["step_ns"], rel=0.1)


def test_a_new_step_is_learnt(trace, tmp_path):
    job = Job(steps=6)
    for _ in range(24):
        job.train(layers=6)
    shorter = replay(job.save(tmp_path / "changed.jsonl"), 2 * PEAK)
    assert shorter["step_ns"] == pytest.approx(replay(trace, 2 * PEAK)["step_ns"] / 2, rel=0.05)


def test_the_curve_stays_under_the_limit(trace):
    curve = replay(trace, 0.7 * PEAK, "--curve")["curve"]
    assert max(sample["live_bytes"] for sample in curve) == PEAK
    assert max(sample["device_bytes"] for sample in curve) <= 0.7 * PEAK
    text = mempool("replay", trace, "--swap", "auto", "--limit", "10G", "--curve").stdout
    assert text.startswith("A step would take ")
    assert "#.." in text


def test_only_what_the_shim_pools_can_be_evicted(tmp_path):
    def refused(**fields):
        job = Job()
        job.begin("alloc", 12 * GIB, block=12 * GIB, **fields)
        path = job.save(tmp_path / "job.jsonl")
        return mempool("replay", path, "--swap", "auto", "--limit", "10G", status=None).returncode

    assert [refused(), refused(owner="nccl"), refused(capture=True)] == [0, 1, 1]


def test_a_trace_without_steps_is_refused(tmp_path):
    path = Job(steps=2).save(tmp_path / "short.jsonl")
    assert "record 10 steps" in mempool("replay", path, "--swap", "auto", status=2).stderr
    assert "only --swap auto" in mempool("replay", path, "--swap", "spill", status=2).stderr


def test_an_absurd_link_is_only_slow(tmp_path):
    job = Job()
    job.event("link", dev=0, size=1, dur=1 << 36, wait=1 << 36)
    assert replay(job.save(tmp_path / "absurd.jsonl"), 0.8 * PEAK)["step_ns"] > 1e9


class Accumulating(Job):
    """Eight micro-batches to a step, so the state is idle for nearly all of it."""

    def __init__(self, steps, *, fused=True, varying=False, micro_batches=8):
        self.fused, self.varying, self.micro_batches = fused, varying, micro_batches
        self.random, self.scale = random.Random(1), 1
        super().__init__(steps)

    def make(self, kernel, microseconds, units, *inputs):
        """Another size gets another kernel for a product, and some get a second one."""
        choice = int(100 * self.scale) % 5 if kernel in (31, 34, 52) else 0
        microseconds = int(microseconds * self.scale)
        made = super().make(kernel + 100 * choice, microseconds, units * self.scale, *inputs)
        if choice == 1:
            self.work(70, 10, made)
        return made

    def train(self):
        sums = []
        for _ in range(self.micro_batches):
            self.scale = self.random.randrange(60, 101) / 100 if self.varying else 1
            saved = [self.forward(layer) for layer in self.weights]
            for index, layer in enumerate(reversed(self.weights)):
                gradient = self.backward(layer, saved.pop())
                sums += [self.block(3 * UNIT)] if index == len(sums) else []
                self.work(41, 50, sums[index], gradient)
                self.free(gradient)
        self.state = self.state or [self.block(12 * UNIT) for _ in self.weights]
        for kernel in [60] if self.fused else [61, 62, 63]:
            for blocks in zip(self.weights, reversed(sums), self.state, strict=True):
                self.work(kernel, self.optimizer_microseconds, *blocks)
        self.free(*sums)


STATE = LAYERS * 12 * UNIT
LONG_PEAK = LAYERS * int((3 + 3 + 14.5) * UNIT) + 5 * UNIT + STATE
LONG_LIMIT = 0.75 * LONG_PEAK
LONG_STEP_NS = 8 * LAYERS * 10.6e6 + LAYERS * 0.8e6


def replay_job(job, folder, *flags):
    return replay(job.save(folder / "job.jsonl"), LONG_LIMIT, *flags)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("unseen", ["read", "fault"])
def test_idle_state_is_offloaded_once_a_step_from_the_fourth(fused, unseen, tmp_path):
    replayed = replay_job(Accumulating(4, fused=fused), tmp_path, "--swap-unseen", unseen)
    assert replayed["plain_step_ns"] == pytest.approx(LONG_STEP_NS, rel=0.02)
    assert replayed["step_out_bytes"] + replayed["step_in_place_bytes"] < 1.1 * STATE
    assert replayed["step_in_place_bytes"] == 0 or fused
    assert replayed["step_waits"] <= 16
    by_hand_ns = 2 * STATE / LINK_BYTES_PER_NS
    added_ns = replayed["step_ns"] - replayed["plain_step_ns"]
    assert 0 < added_ns < by_hand_ns / (2 if unseen == "fault" else 1)


def test_varying_sizes_keep_the_schedule(tmp_path):
    replayed = replay_job(Accumulating(6, varying=True), tmp_path)
    assert replayed["plain_step_ns"] == pytest.approx(0.8 * LONG_STEP_NS, rel=0.15)
    assert replayed["step_out_bytes"] + replayed["step_in_place_bytes"] < 1.1 * STATE
    assert replayed["step_waits"] <= 20


def distributed(call_is_traced):
    job = Accumulating(0)
    job.alloc(MIB, owner="nccl")
    bucket = job.block(UNIT)
    for _ in range(6):
        job.train()
        if call_is_traced:
            job.work(NCCL_CALL, 0, bucket)
    return job


def test_with_nccls_calls_in_the_trace_other_memory_moves(tmp_path):
    assert replay_job(distributed(True), tmp_path, "--swap-unseen", "fault")["step_out_bytes"] > 0


@pytest.mark.parametrize("some_calls_are_traced", [False, True])
def test_with_unseen_nccl_fused_state_stays_on_the_host(some_calls_are_traced, tmp_path):
    job = distributed(some_calls_are_traced)
    if some_calls_are_traced:
        job.lines.append({"ev": "notice", "id": 1, "name": "nccl_unseen", "text": "on demand"})
    replayed = replay_job(job, tmp_path, "--swap-unseen", "fault")
    assert replayed["step_in_place_bytes"] >= LONG_PEAK - LONG_LIMIT
    assert replayed["step_out_bytes"] == replayed["step_waits"] == 0


def test_a_micro_batch_is_not_given_as_the_step(tmp_path):
    replayed = replay_job(Accumulating(3), tmp_path)
    assert replayed["step_ns"] is None
    assert "record more" in replayed["unknown_because"]


def test_no_time_is_given_if_the_model_misses_the_recorded_one(tmp_path):
    job = Job()
    for line in job.lines:
        line |= {"t": line["t"] * 3 // 2} if "t" in line else {}
    path = job.save(tmp_path / "waits.jsonl")
    assert replay(path, 0.8 * PEAK)["step_ns"] is None
    text = mempool("replay", path, "--swap", "auto", "--limit", "10G").stdout
    assert text.startswith("Can't tell how long a step would take: a recorded step took 202")
    assert "Each step evicts" in text


def test_a_step_that_the_run_did_not_time_is_refused(tmp_path):
    job = Job()
    job.lines = [line for line in job.lines if line["ev"] != "timed" or line["t"] > 1e9]
    path = job.save(tmp_path / "untimed.jsonl")
    assert "no step to replay" in mempool("replay", path, "--swap", "auto", status=2).stderr


def test_the_step_is_learnt_again_after_a_long_evaluation(tmp_path):
    job = Accumulating(4, varying=True, micro_batches=4)
    for _ in range(40):
        for layer in job.weights:
            job.free(*job.forward(layer))
    for _ in range(7):
        job.train()
    replayed = replay_job(job, tmp_path)
    assert replayed["plain_step_ns"] == pytest.approx(0.4 * LONG_STEP_NS, rel=0.15)


def test_a_profile_that_a_short_step_spoils_is_made_again(tmp_path):
    """The state is one block, as in a sharded optimizer, so no other can mark the step."""
    job = Accumulating(0, varying=True)
    state = job.block(STATE)
    for batches in [4, 4, 2, *[4] * 7]:
        for _ in range(batches):
            job.scale = job.random.randrange(60, 101) / 100
            for _ in range(LAYERS):
                job.free(*job.forward(job.weights[0]))
        job.work(60, 800, state)
    replayed = replay_job(job, tmp_path)
    assert replayed["plain_step_ns"] == pytest.approx(0.8 * 4 * LAYERS * 3.4e6, rel=0.15)


class WithStaleAddresses(Accumulating):
    """Early in each step, a common kernel has the address of some state in its padding."""

    def work(self, kernel, microseconds, *blocks):
        stale = [self.unnamed.pop()] if kernel == 40 and self.unnamed else []
        super().work(kernel, microseconds, *blocks, *stale)

    def train(self):
        self.unnamed = (self.state or [])[:8]
        super().train()


def test_a_stale_address_does_not_fetch_the_state(tmp_path):
    replayed = replay_job(WithStaleAddresses(6, varying=True), tmp_path)
    assert replayed["step_in_bytes"] < STATE / 4
    assert replayed["step_in_place_bytes"] > STATE / 2


def test_a_block_that_no_step_uses_makes_room_for_the_rest(tmp_path):
    job = Job(steps=0)
    job.make(1, 100, 4 * GIB / UNIT)
    for _ in range(10):
        job.train()
    replayed = replay(job.save(tmp_path / "job.jsonl"), 1.1 * PEAK)
    assert replayed["step_in_place_bytes"] == replayed["step_out_bytes"] == 0
