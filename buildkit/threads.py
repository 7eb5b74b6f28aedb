"""Run work in threads. They are daemons, since one that waits for a silent server or a lock cannot be woken."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> Future[T]:
    from concurrent.futures import Future  # which brings in logging, and a run with nothing to do needs neither

    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def side_by_side(at_once: int = 8) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yield a function that starts a job. The block ends when all have, with the first error of any."""
    slots = threading.Semaphore(at_once)
    jobs: list[Future[object]] = []

    def start(work: Callable[[], object]) -> None:
        slots.acquire()
        jobs.append(in_thread(work))
        jobs[-1].add_done_callback(lambda _: slots.release())

    try:
        yield start
    finally:
        errors = [error for job in jobs if (error := job.exception())]
    if errors:
        raise errors[0]
