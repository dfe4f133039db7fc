"""Run an iterator ahead of its consumer, so that decoding overlaps inference."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(
    items: Iterable[Item], depth: int, interrupt: Callable[[], None] = lambda: None
) -> Generator[Item, None, None]:
    """Yield `items`, none of which may be None, while a thread makes up to `depth` more.

    Errors surface in order. Once this generator is closed, the thread no longer touches `items`.
    `interrupt` is called first, to wake a thread that waits for input.
    """
    iterator = iter(items)
    worker = ThreadPoolExecutor(1, thread_name_prefix="keyhop-decode")
    try:
        ahead = deque(worker.submit(next, iterator, None) for _ in range(depth))
        while (item := ahead.popleft().result()) is not None:
            ahead.append(worker.submit(next, iterator, None))
            yield item
    finally:
        interrupt()
        worker.shutdown(cancel_futures=True)
