"""Runs work beside Twisted's event loop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import twisted.internet.reactor
from twisted.internet.defer import Deferred, DeferredList, ensureDeferred
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure

reactor: Any = twisted.internet.reactor
T = TypeVar("T")


def sleep(seconds: float) -> Deferred[None]:
    return deferLater(reactor, max(0, seconds))


async def ends_within(seconds: float, work: Deferred[Any]) -> bool:
    """Waits for `work`, but no longer than `seconds`. The work goes on in either case."""
    await DeferredList([work, sleep(seconds)], fireOnOneCallback=True, fireOnOneErrback=True)
    return work.called


def in_background(work: Coroutine[Deferred[Any], Any, None]) -> None:
    ensureDeferred(work).addErrback(lambda why: Logger().failure("a check has crashed", why))


def in_thread(work: Callable[[], T]) -> Deferred[T]:
    """Unlike Twisted's thread pool, a daemon thread does not delay the agent's exit."""
    done: Deferred[T] = Deferred()

    def run() -> None:
        try:
            reactor.callFromThread(done.callback, work())
        except Exception:
            reactor.callFromThread(done.errback, Failure())

    threading.Thread(target=run, daemon=True).start()
    return done
