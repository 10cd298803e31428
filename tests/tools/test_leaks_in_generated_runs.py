"""mempool leaks: rates and verdicts on seeded programs whose blocks come and go in awkward ways."""

import sys

import pytest
from harness import MEMPOOL, ROOT, mempool, mempool_json

sys.path.append(str(ROOT / "bench"))
from answers import hidden_set, score, third_set  # noqa: E402
from answers.job import KIB, LEAK, MIB  # noqa: E402


def outcomes(shape, seeds, folder):
    """The last digit of a seed picks its marks, threads, phases and summaries."""
    return set(score.score(MEMPOOL, shape, seeds, folder)) - {"leaking", "healthy"}


def outruns_random_eviction(job):
    cache = []
    for _ in job.loop():
        cache += [job.alloc(MIB, LEAK) for _ in range(2)]
        job.lose(MIB)
        job.free(cache.pop(job.dice.randrange(len(cache))))


def through_thirty_callers(job):
    for step in job.loop():
        if step % 4 == 0:
            job.leak(MIB, 200 + job.dice.randrange(30))


def appends_to_a_large_table(job):
    table = job.alloc(512 * MIB, LEAK)
    for step in job.loop(400):
        job.lose(64 * KIB)
        if step % 25 == 0:
            old, table = table, job.alloc(table.size + 25 * 64 * KIB, LEAK)
            job.free(old)


@pytest.mark.parametrize(
    ("shape", "seeds"),
    [
        (third_set.embeds_a_data_set_and_keeps_the_outputs, [8, 18]),
        (third_set.loses_the_state_of_cancelled_requests, [4, 13, 18]),
        (third_set.reloads_a_model_and_keeps_its_head, [3, 8, 21]),
        (third_set.streams_audio_and_never_trims_its_context, [5, 9]),
        (third_set.leaks_slowly_beside_rollouts, [5, 7]),
        (outruns_random_eviction, [5, 11]),
        (through_thirty_callers, [0, 6]),
        (appends_to_a_large_table, [0, 1, 2, 5, 6, 7]),
    ],
)
def test_a_leak_has_its_line_and_rate(shape, seeds, tmp_path):
    assert outcomes(shape, seeds, tmp_path) == {"found"}


def rebuilds_a_longer_index(job):
    index = []
    for step in job.loop(400):
        if step % 40 == 0:
            job.free(*index)
            index = [job.alloc(MIB, LEAK) for _ in range(10 + step // 8)]
            job.lose(5 * MIB)


def holds_larger_outputs_each_epoch(job):
    for step in job.loop(400):
        if step % 40 == 0:
            outputs = [job.alloc((10 + step) * 64 * KIB, LEAK) for _ in range(4)]
            job.lose(10 * MIB)
        if step % 40 == 30:
            job.free(*outputs)


def collects_ever_longer_episodes(job):
    episode, length = [], 10
    for _ in job.loop(500):
        episode.append(job.alloc(MIB, LEAK))
        if len(episode) == length:
            job.free(*episode)
            episode, length = [], length + 10
            job.lose(10 * MIB)


def grows_small_temporaries(job):
    for step in job.loop():
        job.free(*[job.alloc((20 + step) * 64 * KIB, LEAK) for _ in range(3)])
        job.lose(3 * 64 * KIB)


@pytest.mark.parametrize(
    ("shape", "seeds"),
    [
        (rebuilds_a_longer_index, range(20)),
        (holds_larger_outputs_each_epoch, [4, 18]),
        (collects_ever_longer_episodes, [1, 3, 6]),
        (grows_small_temporaries, [4, 9, 14]),  # in summaries, under another thread's peak
    ],
)
def test_what_is_freed_but_larger_each_time_gets_no_all_clear(shape, seeds, tmp_path):
    assert outcomes(shape, seeds, tmp_path) == {"can't tell"}


def regrows_a_buffer_beside_a_queue(job, leaks):
    queue, buffer = [], job.alloc(KIB, LEAK)
    for step in job.loop(400):
        queue.append(job.alloc(job.dice.randint(1, 8) * MIB, LEAK))
        job.free(*[queue.pop(0)] if step >= 60 else [])
        old, buffer = buffer, job.alloc(buffer.size + leaks * 64 * KIB, LEAK)
        job.free(old)
        if leaks:
            job.lose(64 * KIB)


def leaks_late_beside_sessions(job, leaks):
    sessions = []
    for step in job.loop(400):
        sessions.append((step + job.dice.expovariate(1 / 10), job.alloc(4 * MIB, LEAK)))
        job.free(*[block for end, block in sessions if end <= step])
        sessions = [session for session in sessions if session[0] > step]
        if leaks and step > 330 and step % 2:
            job.leak(MIB)


def leaks_late_under_a_sawtooth(job, leaks):
    garbage = []
    for step in job.loop(400):
        garbage.append(job.alloc(16 * MIB, LEAK))
        if step % 30 == 29:
            job.free(*garbage)
            garbage.clear()
        if leaks and step > 280 and step % 3 == 0:
            job.leak(MIB)


@pytest.mark.parametrize(
    "shape",
    [regrows_a_buffer_beside_a_queue, leaks_late_beside_sessions, leaks_late_under_a_sawtooth],
)
def test_larger_blocks_from_the_same_stack_do_not_hide_a_leak(shape, tmp_path):
    assert "all-clear" not in outcomes(lambda job: shape(job, leaks=True), range(10), tmp_path)
    assert outcomes(lambda job: shape(job, leaks=False), range(10), tmp_path) == {"passes"}


@pytest.mark.parametrize("cover", [hidden_set.a_cache_that_fills, hidden_set.a_queue])
def test_larger_blocks_from_the_same_stack_do_not_count_in_the_rate(cover, tmp_path):
    shape = hidden_set.shape_of(cover, [hidden_set.small])
    assert outcomes(shape, [3, 8, 13, 14], tmp_path) == {"found"}


@pytest.mark.parametrize(("cover", "seed"), [(hidden_set.a_queue, 4), (hidden_set.sessions, 3)])
def test_old_survivors_raise_a_doubt_in_summaries(cover, seed, tmp_path):
    shape = hidden_set.shape_of(cover, [hidden_set.once_an_epoch])
    assert outcomes(shape, [seed], tmp_path) == {"can't tell"}


def test_a_chance_repeat_hides_no_regrown_buffer(tmp_path):
    shape = hidden_set.shape_of(hidden_set.temporaries, hidden_set.LEAKS)
    assert outcomes(shape, [15], tmp_path) <= {"found", "can't tell"}


def churn_in_tensors(job):
    """As under PyTorch, where other blocks keep no pace with the run."""
    sizes = [MIB, 2 * MIB, 64 * KIB]
    job.work = lambda line: job.free(
        *[job.alloc(size, line + i, level="tensor") for i, size in enumerate(sizes)]
    )


def test_a_leak_in_summaries_is_dated_by_when_its_level_allocated(tmp_path):
    def program(job):
        churn_in_tensors(job)
        for _ in range(300):
            job.alloc(20 * MIB, 2, level="segment")
        hidden_set.shape_of(hidden_set.a_random_sawtooth, [hidden_set.once_an_epoch])(job)

    assert "all-clear" not in outcomes(program, [13, 28, 43, 53], tmp_path)


def test_set_up_is_not_spread_over_the_summaries_by_a_late_block(tmp_path):
    def program(job):
        churn_in_tensors(job)
        for _ in range(40):
            job.alloc(4 * MIB, LEAK)
        for step in job.loop(400):
            if step == 350:
                job.alloc(4 * MIB, LEAK)

    assert outcomes(program, [3, 8, 13, 18], tmp_path) == {"passes"}


def test_what_bursts_leave_behind_counts_though_an_earlier_one_was_larger(tmp_path):
    def program(job):
        garbage = []
        for step in job.loop(400):
            garbage.append(job.alloc(16 * MIB, LEAK))
            if step > 120 and step % 15 == 0:
                job.free(*garbage)
                garbage.clear()
            if step > 330 and step % 3 == 0:
                job.leak(MIB)

    assert outcomes(program, [0, 1, 2, 5, 6, 7], tmp_path) == {"can't tell"}


def samples_a_reservoir(job):
    kept = []
    for step in job.loop(500):
        if len(kept) < 40:
            kept.append(job.alloc(MIB, 20))
        elif (place := job.dice.randrange(step + 1)) < 40:
            job.free(kept[place])
            kept[place] = job.alloc(MIB, 20)


def evaluates_sets_of_any_length(job):
    outputs = []
    for step in job.loop(400):
        if step % 40 == 0:
            job.free(*outputs)
            outputs = [job.alloc(MIB, 20) for _ in range(job.dice.randint(10, 50))]


@pytest.mark.parametrize("shape", [samples_a_reservoir, evaluates_sets_of_any_length])
def test_blocks_that_only_replace_others_are_no_leak(shape, tmp_path):
    assert outcomes(shape, [10, 15, 31], tmp_path) == {"passes"}


def test_a_cache_that_gains_several_tokens_at_a_time_is_not_called_a_leak(tmp_path):
    def decode(job):
        cache = [job.alloc(MIB, 21) for _ in range(4)]
        for _ in job.loop():
            more = job.dice.randint(1, 4) * 8 * KIB
            for layer, old in enumerate(cache):
                cache[layer] = job.alloc(old.size + more, 20)
                job.free(old)

    for setting in score.SETTINGS[5::3]:
        score.play(decode, 8, setting).save(path := tmp_path / "a.jsonl")
        (process,) = mempool_json("leaks", path)["processes"]
        assert process["caches"] and not process["memory"]


@pytest.mark.parametrize(("seed", "way_out"), [(3, "raise --trace-limit"), (0, "for longer")])
def test_the_way_out_of_a_doubt_depends_on_whether_there_are_summaries(seed, way_out, tmp_path):
    def stops_late(job):
        for step in job.loop(400):
            if step < 230:
                job.leak(MIB)

    score.play(stops_late, seed, score.SETTINGS[seed]).save(path := tmp_path / "a.jsonl")
    assert way_out in " ".join(mempool("leaks", path).stdout.split())
