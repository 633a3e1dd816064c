"""A thread pool for NumPy work, in which BLAS does not start further threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from cfsql.errors import option_formatter


@dataclass(frozen=True)
class ThreadPool:
    executor: ThreadPoolExecutor
    threads: int

    def map[T](self, function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
        """Like the built-in `map`. Each thread, including the caller's, runs the next pending call.

        With a future for each call, the caller would wake and acquire the GIL as each one ends.
        """
        calls = list(zip(*arguments, strict=True))
        pending, results = enumerate(calls), {}

        def run_pending_calls() -> None:
            try:
                with np.errstate(all="ignore"):
                    for index, call in pending:
                        results[index] = function(*call)
            finally:
                deque(pending, maxlen=0)  # after an error or Ctrl-C, the other threads stop too

        futures = [
            self.executor.submit(run_pending_calls)
            for _ in range(min(self.threads, len(calls)) - 1)
        ]
        run_pending_calls()
        for future in futures:
            future.result()
        return [results[index] for index in range(len(calls))]


class _SharedBlasLimit:
    """Limits process-wide BLAS libraries to one thread until the last overlapping pool exits.

    threadpoolctl ignores OpenBLAS limits from all threads but the one that set the first.
    So a dedicated thread sets the limit and restores the original value.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._pool_count = 0
        self._library_count = 0
        self._cleanup = ExitStack()

    @contextmanager
    def hold(self, controller: ThreadpoolController) -> Iterator[None]:
        with ExitStack() as stack:
            with self._lock:
                if not self._pool_count:
                    self._owner = self._cleanup.enter_context(ThreadPoolExecutor(1))
                self._pool_count += 1
                stack.callback(self._release)
                if len(controller) > self._library_count:  # SciPy loads a second BLAS on import
                    limiter = self._owner.submit(controller.limit, limits=1).result()
                    self._cleanup.callback(self._owner.submit, limiter.restore_original_limits)
                    self._library_count = len(controller)
            yield

    def _release(self) -> None:
        with self._lock:
            self._pool_count -= 1
            if not self._pool_count:
                self._library_count = 0
                self._cleanup.close()  # the executor's shutdown waits for the restores


_shared_blas_limit = _SharedBlasLimit()


@contextmanager
def open_thread_pool(threads: int) -> Iterator[ThreadPool]:
    """Yield a pool whose threads, including the caller's, each run BLAS on one core."""
    controller = ThreadpoolController()
    formatter = option_formatter.get()

    def initialize_thread() -> None:
        controller.limit(limits=1)
        option_formatter.set(formatter)

    with (
        _shared_blas_limit.hold(controller),
        controller.limit(limits=1),  # for MKL and OpenMP, whose limits are per thread
        ThreadPoolExecutor(threads, initializer=initialize_thread) as executor,
    ):
        yield ThreadPool(executor, threads)
