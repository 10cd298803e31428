"""Programs that leak, at the line LEAK."""

from collections import OrderedDict, deque
from collections.abc import Callable

from answers.job import KIB, LEAK, MIB, Block, Job

SHAPES: list[Callable[[Job], None]] = []


def shape(program: Callable[[Job], None]) -> Callable[[Job], None]:
    SHAPES.append(program)
    return program


@shape
def every_step(job: Job) -> None:
    for _ in job.loop():
        job.leak(64 * KIB)


@shape
def error_path(job: Job) -> None:
    for _ in job.loop(500):
        if job.dice.random() < 0.02:
            job.leak(8 * MIB)
        else:
            job.free(job.alloc(8 * MIB, LEAK))


@shape
def in_clumps(job: Job) -> None:
    for _ in job.loop(500):
        for _ in range(job.dice.randint(2, 9) if job.dice.random() < 0.04 else 0):
            job.leak(MIB)


@shape
def once_an_epoch(job: Job) -> None:
    for step in job.loop(40 * job.dice.randint(4, 9)):
        if step % 40 == 39:
            job.leak(64 * MIB)


@shape
def freed_at_shutdown(job: Job) -> None:
    job.free(*[job.leak(4 * MIB) for _ in job.loop()])
    job.step()


@shape
def backlog_that_outruns_its_consumer(job: Job) -> None:
    queue: deque[Block] = deque()
    for step in job.loop():
        queue.append(job.alloc(MIB, LEAK))
        if step % 4:
            job.free(queue.popleft())
        else:
            job.lose(MIB)


@shape
def under_a_sawtooth(job: Job) -> None:
    garbage = []
    for step in job.loop(300):
        garbage.append(job.alloc(2 * MIB, LEAK))
        if step % 25 == 24:
            job.lose(garbage.pop().size)
            job.free(*garbage)
            garbage.clear()


@shape
def regrown_every_step(job: Job) -> None:
    joined = job.alloc(KIB, 20)
    for _ in job.loop():
        old, joined = joined, job.alloc(joined.size + 256 * KIB, LEAK)
        job.free(old)
        job.lose(256 * KIB)


@shape
def beside_an_lru_cache_on_its_line(job: Job) -> None:
    cache: OrderedDict[int, Block] = OrderedDict()
    for _ in job.loop():
        key = job.dice.randrange(60)
        cache[key] = cache.pop(key) if key in cache else job.alloc(2 * MIB, LEAK)
        if len(cache) > 20:
            job.free(cache.popitem(last=False)[1])
        job.leak(128 * KIB)


@shape
def buffer_that_doubles(job: Job) -> None:
    buffer = job.alloc(MIB, 20)
    for step in job.loop():
        if step * MIB >= buffer.size:
            old, buffer = buffer, job.alloc(2 * buffer.size, LEAK)
            job.free(old)
        job.lose(2 * MIB)  # from one regrowth to the next


@shape
def starts_late(job: Job) -> None:
    job.leaky_steps = range(270, 300)
    for step in job.loop(300):
        if step >= 270:
            job.leak(4 * MIB)


@shape
def in_a_middle_phase(job: Job) -> None:
    for _ in job.loop(100, line=30):
        pass
    for _ in job.loop(80, line=40):
        job.leak(MIB)
    for _ in job.loop(200, line=50):
        pass


@shape
def rare_and_random(job: Job) -> None:
    for _ in job.loop(600):
        if job.dice.random() < 0.02:
            job.leak(job.dice.randint(4, 12) * MIB)


@shape
def beside_a_queue_on_its_line(job: Job) -> None:
    queue: deque[Block] = deque()
    for _ in job.loop():
        job.leak(32 * KIB)
        queue.append(job.alloc(job.dice.randint(1, 16) * MIB, LEAK))
        if len(queue) > 4:
            job.free(queue.popleft())


@shape
def regrown_after_a_free(job: Job) -> None:
    buffer = job.alloc(KIB, 20)
    for _ in job.loop():
        more = job.dice.randint(1, 99) * KIB
        job.free(buffer)
        buffer = job.alloc(buffer.size + more, LEAK)
        job.lose(more)


@shape
def slows_but_goes_on(job: Job) -> None:
    job.leaky_steps = range(150, 300)
    for step in job.loop(300):
        job.leak(4 * MIB if step < 150 else 256 * KIB)


@shape
def in_the_first_of_two_phases(job: Job) -> None:
    for _ in job.loop(200):
        job.leak(2 * MIB)
    for _ in job.loop(250, line=40):
        pass


@shape
def sessions_that_never_close(job: Job) -> None:
    sessions: list[tuple[float, Block]] = []
    for step in job.loop(600):
        if job.dice.random() < 0.1:
            job.leak(2 * MIB)
        else:
            sessions.append((step + job.dice.expovariate(1 / 10), job.alloc(2 * MIB, LEAK)))
        job.free(*[block for end, block in sessions if end <= step])
        sessions = [session for session in sessions if session[0] > step]


@shape
def from_many_callers(job: Job) -> None:
    for step in job.loop():
        job.leak(MIB, 1000 + step)


@shape
def in_the_framework_cache(job: Job) -> None:
    for _ in job.loop(60):
        job.alloc(64 * MIB, LEAK, level="segment")
        job.free(job.alloc(64 * MIB, LEAK, level="tensor"))
        job.lose(64 * MIB)


@shape
def after_loading_through_its_line(job: Job) -> None:
    for _ in range(120):
        job.alloc(job.dice.choice([1, 4, 16]) * MIB, LEAK)
    for step in job.loop():
        if step % 10 == 0:
            job.leak(MIB)


@shape
def in_the_driver(job: Job) -> None:
    for step in job.loop():
        if step % 4 == 0:
            job.code(2 * MIB, LEAK)
            job.lose(2 * MIB)


@shape
def until_a_few_clean_steps(job: Job) -> None:
    job.leaky_steps = range(100)
    for step in job.loop(105):
        block = job.leak(8 * MIB) if step < 100 else job.alloc(8 * MIB, LEAK)
        job.free(*[block] * (step >= 100))


@shape
def in_each_evaluation(job: Job) -> None:
    for step in job.loop(300):
        for _ in range(10 if step % 50 == 49 else 0):
            job.work(40)
            job.leak(MIB)
