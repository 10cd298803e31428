"""Programs of both kinds that were first scored before any tuning on them, and are scored apart."""

from collections import deque
from collections.abc import Callable

from answers.job import KIB, LEAK, MIB, Block, Job

SHAPES: list[Callable[[Job], None]] = []


def shape(program: Callable[[Job], None]) -> Callable[[Job], None]:
    SHAPES.append(program)
    return program


@shape
def sums_losses_with_their_graphs(job: Job) -> None:
    for _ in job.loop():
        tokens = job.dice.randint(64, 512)
        for _ in range(3):
            job.leak(tokens * 4 * KIB)


@shape
def embeds_a_data_set_and_keeps_the_outputs(job: Job) -> None:
    outputs = []
    for _ in job.loop(job.dice.randint(40, 120)):
        hidden = job.alloc(16 * MIB, 20)
        outputs.append(job.leak(3 * MIB))
        job.free(hidden)
    joined = job.alloc(3 * MIB * len(outputs), 21)
    job.free(*outputs, joined)


@shape
def loses_the_state_of_cancelled_requests(job: Job) -> None:
    for _ in job.loop(500):
        size, cancelled = job.dice.randint(1, 6) * MIB, job.dice.random() < 0.06
        state = [job.leak(size) if cancelled else job.alloc(size, LEAK) for _ in range(4)]
        job.work(40)
        job.free(*state * (not cancelled))


@shape
def keeps_each_trial_of_a_search(job: Job) -> None:
    period = job.dice.randint(25, 50)
    for step in job.loop(period * job.dice.randint(6, 10)):
        for layer in range(12 if step % period == 0 else 0):
            job.leak((1 + layer % 3) * MIB)


@shape
def makes_a_handle_for_each_file(job: Job) -> None:
    for _ in job.loop():
        if job.dice.random() < 0.25:
            job.alloc(KIB, 20)
            job.leak(8 * MIB)


@shape
def caches_by_a_key_that_seldom_repeats(job: Job) -> None:
    seen = set()
    for _ in job.loop():
        if (key := job.dice.randrange(20_000)) not in seen:
            seen.add(key)
            job.leak(job.dice.randint(200, 900) * KIB)


@shape
def reloads_a_model_and_keeps_its_head(job: Job) -> None:
    body: list[Block] = []
    for step in job.loop(360):
        if step % 45 == 0:
            old, body = body, [job.alloc(8 * MIB, LEAK) for _ in range(15)]
            job.leak(8 * MIB)
            job.free(*old)


@shape
def streams_audio_and_never_trims_its_context(job: Job) -> None:
    context = [job.alloc(KIB, 20) for _ in range(4)]
    for _ in job.loop():
        more = job.dice.randint(8, 24) * KIB
        for layer, old in enumerate(context):
            context[layer] = job.alloc(old.size + more, LEAK)
            job.free(old)
            job.lose(more)


@shape
def leaks_slowly_beside_rollouts(job: Job) -> None:
    rollout = []
    for step in job.loop(384):
        rollout.append(job.alloc(4 * MIB, 20))
        if step % 64 == 63:
            job.free(*rollout)
            rollout.clear()
        if step % 3 == 0:
            job.leak(16 * KIB)


@shape
def accumulates_gradients(job: Job) -> None:
    gradients: list[Block] = []
    micro_batches = job.dice.choice([4, 8, 16, 32])
    for step in job.loop():
        gradients = gradients or [job.alloc(4 * MIB, 20) for _ in range(10)]
        if step % micro_batches == micro_batches - 1:
            job.free(*gradients)
            gradients = []


@shape
def batches_requests_in_pages(job: Job) -> None:
    running: list[tuple[int, list[Block]]] = []
    for step in job.loop(500):
        if len(running) < 8 and job.dice.random() < 0.4:
            running.append((step + job.dice.randint(5, 40), []))
        for end, pages in running:
            if (end - step) % 4 == 0:
                pages.append(job.alloc(2 * MIB, 20))
            job.free(*pages * (end == step))
        running = [request for request in running if request[0] > step]


@shape
def swaps_models_on_demand(job: Job) -> None:
    loaded: dict[int, list[Block]] = {}
    for _ in job.loop(500):
        if job.dice.random() < 0.08 and (model := job.dice.randrange(6)) not in loaded:
            job.free(*loaded.pop(next(iter(loaded))) if len(loaded) == 2 else ())
            loaded[model] = [job.alloc((2 + model) * MIB, 20) for _ in range(10)]


@shape
def trains_one_fold_after_another(job: Job) -> None:
    model: list[Block] = []
    for step in job.loop(300):
        if step % 60 == 0:
            job.free(*model)
            model = [job.alloc(6 * MIB, 20) for _ in range(20)]


@shape
def tracks_objects_over_a_window_of_frames(job: Job) -> None:
    window: deque[list[Block]] = deque()
    for _ in job.loop():
        window.append([job.alloc(256 * KIB, 20) for _ in range(job.dice.randint(0, 5))])
        job.free(*window.popleft() if len(window) > 30 else ())


@shape
def captures_a_graph_for_each_batch_size(job: Job) -> None:
    for size in (1, 2, 4, 8, 16, 24, 32, 48, 64):
        job.work(10)
        job.alloc(size * MIB, 20)
        job.code(2 * MIB, 21)
    for _ in job.loop():
        job.free(job.alloc(job.dice.randint(1, 64) * KIB, 22))


@shape
def refines_and_coarsens_a_mesh(job: Job) -> None:
    cells = 100.0
    fields = [job.alloc(cells * MIB, 20) for _ in range(3)]
    for step in job.loop(400):
        if step % 10 == 9:
            cells += (100 - cells) / 2 + job.dice.gauss(0, 8)
            old, fields = fields, [job.alloc(cells * MIB, 20) for _ in range(3)]
            job.free(*old)


@shape
def restarts_a_krylov_solver(job: Job) -> None:
    basis: list[Block] = []
    for _ in job.loop(400):
        basis.append(job.alloc(8 * MIB, 20))
        if len(basis) == 30 or job.dice.random() < 0.03:
            job.free(*basis)
            basis.clear()


@shape
def loads_shards_and_casts_them(job: Job) -> None:
    for _ in range(job.dice.randint(3, 8)):
        shard = [job.alloc(job.dice.choice([2, 8, 32]) * MIB, 20) for _ in range(12)]
        for tensor in shard:
            job.alloc(tensor.size / 2, 21)
        job.free(*shard)
    for _ in job.loop():
        job.free(job.alloc(4 * MIB, 22))


@shape
def starts_averaging_weights_late(job: Job) -> None:
    start = job.dice.randint(150, 260)
    for step in job.loop(320):
        for _ in range(30 if step == start else 0):
            job.alloc(4 * MIB, 20)
        if step >= start:
            job.free(job.alloc(4 * MIB, 21))
