"""A shared thread pool for work that releases the GIL: decoding, inference and linear algebra."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from typing import Protocol

from joblib import cpu_count
from more_itertools import constrained_batches, flatten
from threadpoolctl import ThreadpoolController

THREAD_NAME_PREFIX = "face-assets-worker"
PREFETCH_ITEMS_PER_CORE = 3
MAX_BATCH_BYTES = 2**17  # a task of this size amortizes the cost of its submission
MAX_BATCH_LENGTH = 8


class TaskMapper(Protocol):
    """An ordered, lazy map: `map_in_threads`, or its equivalent on other processes."""

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


@cache
def get_core_count() -> int:
    """Return the number of cores that this process may use, within its container's limit."""
    return int(cpu_count())


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, computed on all cores with bounded prefetching."""
    if threading.current_thread().name.startswith(THREAD_NAME_PREFIX):
        yield from map(function, items)  # a nested call would deadlock the pool
        return
    call = partial(_call_single_threaded, function)
    yield from map_on_executor(_get_thread_pool(), call, items, get_core_count())


def map_on_executor[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Like `executor.map`, but read only a few items for each worker ahead of the results."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > PREFETCH_ITEMS_PER_CORE * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


def map_batched_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], get_byte_count: Callable[[Item], int]
) -> Iterator[Result]:
    """Like `map_in_threads`, but submit several small items as one task."""
    batches = constrained_batches(
        items, MAX_BATCH_BYTES, MAX_BATCH_LENGTH, get_byte_count, strict=False
    )
    return flatten(map_in_threads(lambda batch: list(map(function, batch)), batches))


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Run BLAS on one thread within the block, then restore the caller's thread counts.

    BLAS rounds differently for each thread count, and the pool already uses every core.
    """
    try:
        with ThreadpoolController().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limit_native_threads_once.cache_clear()


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    """All callers share one pool, so that together they do not oversubscribe the cores."""
    return ThreadPoolExecutor(get_core_count(), THREAD_NAME_PREFIX)


def _call_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    _limit_native_threads_once(threading.get_ident(), len(sys.modules))
    return function(item)


@cache
def _limit_native_threads_once(_thread_id: int, _module_count: int) -> None:
    """OpenMP's limit is per thread, and only an import can load another native library."""
    ThreadpoolController().limit(limits=1)
