"""More programs of both kinds. The detector has been tuned on them; they are scored apart."""

from collections import deque
from collections.abc import Callable

from answers.job import KIB, LEAK, MIB, Block, Job

SHAPES: list[Callable[[Job], None]] = []


def shape(program: Callable[[Job], None]) -> Callable[[Job], None]:
    SHAPES.append(program)
    return program


@shape
def keeps_every_layer_of_a_short_run(job: Job) -> None:
    for _ in job.loop(job.dice.randint(12, 30)):
        for _ in range(8):
            job.free(job.alloc(MIB, 20))
            job.leak(2 * MIB)


@shape
def leaks_on_retries_in_spells(job: Job) -> None:
    failing = False
    for _ in job.loop(600):
        failing = job.dice.random() < (0.7 if failing else 0.04)
        if failing:
            job.leak(4 * MIB)
        else:
            job.free(job.alloc(4 * MIB, LEAK))


@shape
def vector_that_grows_by_half(job: Job) -> None:
    vector = job.alloc(8 * MIB, 20)
    for step in job.loop():
        if (step + 1) * MIB > vector.size:
            old, vector = vector, job.alloc(vector.size * 1.5, LEAK)
            job.free(old)
        job.lose(1.5 * MIB)  # from one regrowth to the next


@shape
def leaks_from_halfway_after_a_warm_up(job: Job) -> None:
    job.leaky_steps = range(200, 400)
    for step in job.loop(400):
        if step < 5:
            job.alloc(32 * MIB, LEAK)
        elif step >= 200:
            job.leak(512 * KIB)


@shape
def two_leaks_of_different_sizes(job: Job) -> None:
    for _ in job.loop():
        job.alloc(4 * KIB, 20)
        job.leak(job.dice.randint(1, 3) * MIB)


@shape
def logs_every_seventh_step_and_frees_at_exit(job: Job) -> None:
    job.free(*[job.leak(3 * MIB) for step in job.loop() if step % 7 == 0])


@shape
def history_joined_every_tenth_step(job: Job) -> None:
    history = job.alloc(KIB, 20)
    for step in job.loop():
        job.lose(100 * KIB)
        if step % 10 == 9:
            old, history = history, job.alloc(history.size + 1000 * KIB, LEAK)
            job.free(old)


@shape
def leaks_beside_a_filling_cache(job: Job) -> None:
    for step in job.loop(400):
        if step < 80:
            job.alloc(16 * MIB, 20)
        if job.dice.random() < 0.3:
            job.leak(256 * KIB)


@shape
def evicts_all_but_pinned_entries(job: Job) -> None:
    cache: deque[Block] = deque()
    for step in job.loop():
        if step % 5 == 0:
            job.leak(MIB)
        else:
            cache.append(job.alloc(MIB, LEAK))
        if len(cache) > 30:
            job.free(cache.popleft())


@shape
def recompiles_at_random(job: Job) -> None:
    for _ in job.loop():
        if job.dice.random() < 0.15:
            job.code(16 * MIB, LEAK)
            job.lose(16 * MIB)


@shape
def frees_one_block_too_few_each_epoch(job: Job) -> None:
    for step in job.loop(360):
        if step % 30 == 29:
            outputs = [job.alloc(4 * MIB, LEAK) for _ in range(6)]
            job.free(*outputs[1:])
            job.lose(4 * MIB)


@shape
def leaks_in_a_last_phase(job: Job) -> None:
    for _ in job.loop(300, line=30):
        pass
    for _ in job.loop(40, line=40):
        job.leak(8 * MIB)


@shape
def prefetches_a_varying_number_of_batches(job: Job) -> None:
    ahead: deque[Block] = deque()
    for _ in job.loop():
        while len(ahead) < job.dice.randint(2, 8):
            ahead.append(job.alloc(job.dice.randint(4, 40) * MIB, 20))
        job.free(ahead.popleft())


@shape
def keeps_the_last_three_checkpoints(job: Job) -> None:
    kept: deque[list[Block]] = deque()
    for step in job.loop(400):
        if step % 40 == 39:
            kept.append([job.alloc(8 * MIB, 20) for _ in range(5)])
            job.free(*kept.popleft() if len(kept) > 3 else ())


@shape
def collects_predictions_each_epoch(job: Job) -> None:
    for step in job.loop(300):
        predictions = []
        for _ in range(25 if step % 60 == 59 else 0):
            job.work(40)
            predictions.append(job.alloc(2 * MIB, 20))
        job.free(*predictions)


@shape
def generates_texts_of_varying_length(job: Job) -> None:
    for _ in job.loop(30):
        cache = [job.alloc(8 * KIB, 20) for _ in range(4)]
        for token in range(job.dice.randint(2, 20)):
            for layer, old in enumerate(cache):
                cache[layer] = job.alloc((token + 2) * 8 * KIB, 21)
                job.free(old)
        job.free(*cache)


@shape
def pool_that_grows_to_the_most_in_flight(job: Job) -> None:
    buffers = 0
    for _ in job.loop():
        in_flight = sum(job.dice.random() < 0.4 for _ in range(16))
        for _ in range(buffers, in_flight):
            job.alloc(4 * MIB, 20)
        buffers = max(buffers, in_flight)


@shape
def makes_optimizer_state_in_its_first_step(job: Job) -> None:
    for step in job.loop():
        for _ in range(60 if step == 0 else 0):
            job.free(job.alloc(4 * MIB, 20))
            job.alloc(4 * MIB, 21)


@shape
def cache_whose_entries_expire(job: Job) -> None:
    entries: dict[int, tuple[int, Block]] = {}
    for step in job.loop(500):
        if (key := job.dice.randrange(200)) not in entries:
            entries[key] = step + 60, job.alloc(MIB, 20)
        job.free(*[entries.pop(old)[1] for old in list(entries) if entries[old][0] <= step])


@shape
def unfreezes_a_second_group_of_layers(job: Job) -> None:
    for step in job.loop(300):
        for _ in range(10 if step in (0, 120) else 0):
            job.alloc(8 * MIB, 20)


@shape
def batch_size_that_ramps_up(job: Job) -> None:
    batch = job.alloc(MIB, 20)
    for step in job.loop(400):
        old, batch = batch, job.alloc(min(step + 1, 100) * MIB, 20)
        job.free(old)
