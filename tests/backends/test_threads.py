"""The thread pool."""

import threading

import pytest

from fastada.backends.cpu.threads import map_ranges, share_rows, thread_count


@pytest.mark.parametrize(("size", "parts"), [(0, 1), (1, 4), (10, 3), (1000, 50)])
def test_ranges_cover_everything_once_and_in_order(size, parts):
    assert [i for part in map_ranges(range, size, parts) for i in part] == list(range(size))


@pytest.mark.skipif(thread_count() < 2, reason="needs two threads")
def test_parts_run_at_the_same_time():
    barrier = threading.Barrier(2)
    assert sorted(map_ranges(lambda *_: barrier.wait(timeout=60), 2, 2)) == [0, 1]


def test_nested_calls_do_not_deadlock():
    def count(start, stop):
        return sum(map_ranges(lambda a, b: b - a, stop - start, 4))

    assert sum(map_ranges(count, 1000, 8)) == 1000


@pytest.mark.parametrize("failing", [0, 3])
def test_an_exception_reaches_the_caller_and_the_pool_survives(failing):
    def work(start, stop):
        return 1 / (start - failing)

    with pytest.raises(ZeroDivisionError):
        map_ranges(work, 4, 4)
    assert map_ranges(min, 4, 4) == [0, 1, 2, 3]


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
@pytest.mark.parametrize(("shortest", "longest"), [(0, 0), (1, 10**9), (3, 20), (50, 50)])
def test_each_row_is_shared_out_once_in_ranges_of_the_lengths_asked(count, shortest, longest):
    taken, reported = [], []

    def work(ranges):
        for rows in ranges:
            taken.append(rows)
            yield len(rows)

    share_rows(work, count, reported.append, shortest, longest)
    taken.sort(key=min)
    assert [row for rows in taken for row in rows] == list(range(count))
    assert all(shortest <= len(rows) <= max(longest, 1) for rows in taken[:-1])
    assert sum(reported) == count


@pytest.mark.skipif(thread_count() < 2, reason="needs two threads")
@pytest.mark.parametrize("failing", [0, 1])
def test_an_exception_in_one_thread_ends_the_endless_work_of_another(failing):
    barrier = threading.Barrier(2)

    def work(ranges):
        is_failing = next(ranges).start == failing
        barrier.wait(timeout=60)
        while True:
            yield 1 // (not is_failing)

    with pytest.raises(ZeroDivisionError):
        share_rows(work, 2)
