import itertools
import os
import subprocess
import sys
import threading

import pytest

from yolov1_jax.runtime.prefetch import batched, ordered_map


def test_results_keep_their_order_when_later_work_ends_first():
    second_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_done.wait(30)
        second_done.set()
        return -item

    assert list(ordered_map(work, range(20), threads=2)) == list(range(0, -20, -1))


def test_only_a_few_items_are_read_ahead():
    endless = itertools.count()
    assert list(itertools.islice(ordered_map(str, endless, threads=2), 3)) == ["0", "1", "2"]
    assert next(endless) <= 3 + 2 * 2


def test_an_error_arrives_in_its_items_place():
    results = ordered_map(lambda item: 1 / item, [1, 0, 2], threads=2)
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_the_last_batch_is_kept():
    assert list(batched(range(5), 2)) == [[0, 1], [2, 3], [4]]


def test_quick_items_skip_the_threads_and_keep_their_place():
    def work(item):
        return item, threading.current_thread() is threading.main_thread()

    done = list(ordered_map(work, range(6), threads=2, is_quick=lambda item: item != 2))
    assert [item for item, _ in done] == list(range(6))
    assert [inline for _, inline in done[:3]] == [True, True, False]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_a_process_counts_only_the_cores_that_it_may_use():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        "from yolov1_jax.runtime.prefetch import THREADS; print(THREADS)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) == 1
