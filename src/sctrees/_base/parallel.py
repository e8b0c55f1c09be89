"""Run fixed blocks of work on threads, or on a Dask cluster.

Callers split their work into blocks regardless of the number of workers, and get the results in
order, so one seed gives one result on any machine size. Blocks should last under a second or two:
Ctrl-C is answered between them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from numbers import Integral
from typing import Any, Self

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from sctrees._base.errors import InputError, InputTypeError
from sctrees._base.log import create_progress_bar


def split_range(total: int, size: int) -> list[slice]:
    """Split `range(total)` into consecutive slices of at most `size`."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


class Workers:
    """A pool for one public call: `with Workers(n_jobs, client) as workers`.

    Inside it BLAS is limited to one thread, since its sums too depend on the thread count.
    `Workers(1)` needs no `with` and runs blocks in the calling thread.
    """

    def __init__(self, n_jobs: int | None = None, client: Any = None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0 or n_jobs < -1):
            raise InputError(f"`n_jobs` must be a positive integer, or None for all cores, not {n_jobs!r}.")
        if client is not None and not hasattr(client, "get_executor"):
            raise InputTypeError(f"`client` must be a dask.distributed.Client, not {type(client).__name__}.")
        self.n_jobs: int = _count_cores() if n_jobs is None or n_jobs == -1 else n_jobs
        self.client = client
        self._executor: Executor | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        if self.n_jobs > 1:
            self._executor = ThreadPoolExecutor(self.n_jobs, "sctrees")
            self._exit_stack.callback(self._executor.shutdown, wait=False, cancel_futures=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._executor = None
        self._exit_stack.close()

    def map[Block, Result](
        self,
        function: Callable[[Block], Result],
        blocks: Iterable[Block],
        label: str | None = None,
        total: int | None = None,
    ) -> Iterator[Result]:
        """Yield `function(block)` in order, from threads of this process. `label` names a progress bar."""
        results = _map_in_order(self._executor, 4 * self.n_jobs, function, blocks)
        return _track_progress(results, label, len(blocks) if isinstance(blocks, Sized) else total)

    def run[Block](
        self, function: Callable[[Block], object], blocks: Iterable[Block], label: str | None = None
    ) -> None:
        """Call `function` on each block like `map`, for functions that write their own part of a shared array."""
        deque(self.map(function, blocks, label), maxlen=0)

    def share_data(self, data: Any) -> Any:
        """Send data to the Dask workers once. Pass the returned handle to `distribute`, inside a tuple."""
        return data if self.client is None else self.client.scatter([data], broadcast=True, hash=False)[0]

    def distribute[Block, Result](
        self,
        function: Callable[[Block], Result],
        blocks: Iterable[Block],
        label: str | None = None,
        total: int | None = None,
    ) -> Iterator[Result]:
        """Yield `function(block)` like `map`, but from the Dask client if there is one.

        `function` and the blocks must pickle, and must not be written to: a lost task is run again.
        """
        if self.client is None:
            return self.map(function, blocks, label, total)
        max_pending = 2 * max(1, sum(self.client.nthreads().values()))
        results = _map_in_order(self.client.get_executor(pure=False), max_pending, _SingleThreaded(function), blocks)
        return _track_progress(results, label, len(blocks) if isinstance(blocks, Sized) else total)


class _SingleThreaded:
    """Wraps a function so that BLAS is limited to one thread on a remote worker too."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, block: Any) -> Any:
        with Workers(1):
            return self.function(block)


def _map_in_order[Block, Result](
    executor: Executor | None, max_pending: int, function: Callable[[Block], Result], blocks: Iterable[Block]
) -> Iterator[Result]:
    """Keep at most `max_pending` blocks in flight, so that a stream of blocks needs bounded memory."""
    if executor is None:
        yield from map(function, blocks)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for block in blocks:
            pending.append(executor.submit(function, block))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _track_progress[Result](results: Iterator[Result], label: str | None, total: int | None) -> Iterator[Result]:
    if label is None:
        yield from results
        return
    with create_progress_bar(label, total) as progress_bar:
        for result in results:
            yield result
            progress_bar.update()


_count_cores = cache(cpu_count)  # joblib's count respects containers and job schedulers
_get_threadpool_controller = cache(ThreadpoolController)
