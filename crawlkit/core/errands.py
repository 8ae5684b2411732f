"""Downloads that a component asks for itself, which pass no scheduler and no callback."""

from __future__ import annotations

from itertools import count
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater

from crawlkit.core.pump import Pump
from crawlkit.http import Request, Response

#: Redirects and retries after which the reactor gets a turn, as they may all end at once.
UNBROKEN_HOPS = 20


class Errands:
    """Follows each until there is a response. No middleware can retry one that was cancelled."""

    def __init__(self, pump: Pump) -> None:
        self.active: set[Deferred[Response]] = set()
        self._pump = pump

    def run(self, request: Request) -> Deferred[Response]:
        def cancel(_: Any) -> None:
            self.active.remove(outcome)
            following.cancel()

        def ended(result: Any) -> None:
            self.active.discard(outcome)
            self._pump.wake()
            if not outcome.called:
                outcome.callback(result)

        outcome: Deferred[Response] = Deferred(cancel)
        self.active.add(outcome)
        following = Deferred.fromCoroutine(self._follow(request, outcome))
        following.addBoth(ended)
        return outcome

    async def _follow(self, request: Request, outcome: Deferred[Response]) -> Response:
        hops = count(1)
        while isinstance(result := await self._pump.fetch(request), Request):
            if outcome not in self.active:
                raise CancelledError
            if next(hops) % UNBROKEN_HOPS == 0:
                await deferLater(self._pump.scraper.reactor, 0)
            request = result
        self._pump.received(result, request)
        response: Response = result
        return response

    def cancel(self) -> None:
        for outcome in list(self.active):
            if outcome in self.active:
                outcome.cancel()
