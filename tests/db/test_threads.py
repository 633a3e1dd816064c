import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from cfsql.algorithms.factors.alternation import open_solver_pool
from cfsql.db.connection import RuntimeOptions, read_limits
from cfsql.db.threads import open_thread_pool
from cfsql.db.workspace import open_workspace


def test_calls_run_concurrently_and_results_are_in_order():
    barrier = threading.Barrier(3, timeout=60)

    def compute_product(number, factor):
        barrier.wait()
        return number * factor

    with open_thread_pool(3) as pool:
        assert pool.map(compute_product, range(6), [10] * 6) == [0, 10, 20, 30, 40, 50]


@pytest.mark.parametrize("threads", [1, 3])
def test_error_reaches_the_caller_and_the_pool_stays_usable(threads):
    with open_thread_pool(threads) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.map(lambda number: 1 / number, range(-20, 20))
        assert pool.map(abs, [-1, -2]) == [1, 2]


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture
def host_thread_count():
    """A BLAS limit above 1 that no live thread owns, as a host application's default is."""
    with ThreadPoolExecutor(1) as executor:
        limiter = executor.submit(threadpool_limits, 3, "blas").result()
    if get_blas_thread_counts() != {3}:
        pytest.skip("this BLAS has no process-wide thread limit")
    yield 3
    with ThreadPoolExecutor(1) as executor:
        executor.submit(limiter.restore_original_limits).result()


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_overlapping_pools_limit_blas_until_the_last_one_exits(host_thread_count, exit_order):
    stacks, observed_counts = [ExitStack(), ExitStack()], []
    with ThreadPoolExecutor(1) as first_caller, ThreadPoolExecutor(1) as second_caller:
        callers = [first_caller, second_caller]
        for caller, stack in zip(callers, stacks, strict=True):
            caller.submit(stack.enter_context, open_thread_pool(2)).result()
        for index in exit_order:
            observed_counts.append(callers[index].submit(get_blas_thread_counts).result())
            callers[index].submit(stacks[index].close).result()

    assert observed_counts == [{1}, {1}]
    assert get_blas_thread_counts() == {host_thread_count}


def test_failed_fit_restores_duckdb_and_blas_thread_counts(host_thread_count):
    with open_workspace(RuntimeOptions(threads=3)) as workspace:
        with (
            pytest.raises(MemoryError),
            open_solver_pool(workspace) as workers,
            workers.pin_to_thread(),
        ):
            assert read_limits(workspace.con)[0] == 1
            raise MemoryError

        assert read_limits(workspace.con)[0] == 3
    assert get_blas_thread_counts() == {host_thread_count}
