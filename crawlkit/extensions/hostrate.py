"""The rule that finds the rate at which one host serves, from what it serves and refuses.

A host that has just refused has no allowance saved up. So the pages that it serves from one spell
of refusals to the next, over the time that takes, are its rate, whatever bursts it allows. The
crawl takes that rate and speeds up with each page, until the next refusal measures it again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

#: The seconds between requests when pacing begins: at least, and at most.
FIRST_GAP, LONGEST_FIRST_GAP = 0.0125, 0.25
#: A gap so short is not worth keeping.
LEAST_GAP = 0.0005
#: The share by which a page raises the rate: while the limit is sought, and once it is known.
MOST_GAIN, LEAST_GAIN = 0.08, 0.002
#: So many different pages failing in a row are the host's trouble and not their own.
IN_A_ROW = 4
#: Each page that is served leaves so much of the weight of earlier refusals.
FADE = 0.93
#: A rate under this share of what the host has kept up is not believed.
LEAST_SHARE = 0.25
#: After so many pages with no refusal, the host is as one that never refused.
FORGET_AFTER = 1000
#: A host that fails for longer than this many seconds, and than its pace explains, is down.
DOWN_AFTER = 2.0
#: The seconds between tries of pages that have failed before, on a host that is down.
RETRY_PAUSE = 1.0
#: An outage is waited for so many seconds, and so many more for each page that was served.
PATIENCE, PATIENCE_PER_PAGE = 15.0, 2.0


class Miss(NamedTuple):
    """A request that was refused, or else not answered."""

    url: str
    sent_at: float
    is_first: bool
    is_refusal: bool
    #: Whether it cannot be the page's fault: a 429, or no connection to a host that has served.
    is_certain: bool
    #: The seconds of its Retry-After.
    asked: float


class HostRate:
    """What is known of one host. Times are seconds on any one clock."""

    def __init__(self, now: float, served: int, longest_pause: float, longest_outage: float):
        #: The requests a second that the host was last found to accept.
        self.rate: float | None = None
        #: The seconds between requests while the host serves; 0 for no limit.
        self.gap = 0.0
        #: Whether refusals are known to pass: one was a 429, or a refused page was served later.
        self.is_limited = False
        #: Grows with each page that is served, or fails for the first time.
        self.news = 0
        self.served = served
        self.served_at = now if served else -math.inf
        self._longest_pause, self._longest_outage = longest_pause, longest_outage
        self._weight, self._tolerance = 0.0, 1.5
        self._gain, self._best = MOST_GAIN, 0.0
        # The spell of failures since the last page that was served.
        self._failing: set[str] = set()
        self._is_general = False
        self._failing_since = self._excused_until = self._pause = 0.0
        # The measurement under way, and the spell that ends it.
        self._began: float | None = None
        self._paced_at = -math.inf
        self._pages = 0
        self._refused_at: float | None = None
        self._waited = self._asked = 0.0

    @property
    def delay(self) -> float:
        """The seconds to keep between requests now."""
        return max(self.gap, self._pause)

    @property
    def is_forgotten(self) -> bool:
        return self._pages >= FORGET_AFTER

    def outage(self, now: float) -> float | None:
        """For how long every page has failed; None if not, or if that is no longer waited for."""
        length = now - self._failing_since
        patience = min(PATIENCE + PATIENCE_PER_PAGE * self.served, self._longest_outage)
        return length if self._is_general and length < patience else None

    def is_down(self, now: float) -> bool:
        length = now - max(self._failing_since, self._excused_until)
        return self._is_general and length > max(DOWN_AFTER, 4 * self.gap)

    def adopt(self, rate: float | None) -> None:
        """Go on from what another worker, or an earlier run, has learnt."""
        self.rate, self.gap = rate, 1 / rate if rate else 0.0
        self.is_limited = True
        self._began, self._pages, self._gain = None, 0, MOST_GAIN / 8

    def fail(self, now: float, miss: Miss) -> None:
        self.news += miss.is_first
        self.is_limited |= miss.is_refusal and miss.is_certain
        is_waited_for = self.is_down(now) and self.outage(now) is not None
        self._pause = min(self._pause, RETRY_PAUSE) if is_waited_for else 0.0
        # A page that fails again says more about itself than about its host.
        may_be_load = miss.is_refusal and self.is_limited and miss.url not in self._failing
        if not (miss.is_first or miss.is_certain or may_be_load):
            return
        if not self._failing:
            self._failing_since = now
        if len(self._failing) < FORGET_AFTER:
            self._failing.add(miss.url)
        is_unreachable = miss.is_certain and not miss.is_refusal
        self._is_general |= is_unreachable or len(self._failing) >= IN_A_ROW
        if miss.is_refusal:
            self._refuse(now, miss)
        if (outage := self.outage(now)) is not None and not miss.asked:
            # A run of broken pages looks the same, so where it may be one the pause grows slowly.
            pause = outage if self.is_limited or miss.is_certain else outage / 2
            self._pause = min(max(pause, FIRST_GAP), self._longest_pause)

    def _refuse(self, now: float, miss: Miss) -> None:
        self._weight += 1
        if self._is_general or (self.is_limited and self._weight > self._tolerance):
            # Until an answer tells more, a whole round trip of requests leaves at this rate.
            round_trip = now - miss.sent_at
            self.gap = self.gap or min(max(round_trip / 2, FIRST_GAP), LONGEST_FIRST_GAP)
        if miss.asked:
            self._excused_until = now + miss.asked
        if self.gap and miss.sent_at >= self._paced_at:  # Or it left at a rate since given up.
            self._refused_at = now if self._refused_at is None else self._refused_at
            self._waited, self._asked = now - self._failing_since, miss.asked

    def serve(self, now: float, sent_at: float, was_refused: bool) -> None:
        """A request that left at `sent_at` was served."""
        self.served, self.served_at = self.served + 1, now
        self.news += 1
        self.is_limited |= was_refused
        self._failing.clear()
        self._is_general, self._pause = False, 0.0
        self._pages += 1
        self._weight *= FADE
        if self._refused_at is None:
            self._speed_up()
        elif sent_at >= self._refused_at:  # Or it was on its way before the refusal.
            if self._began is not None:
                self._measure(max(sent_at - self._began, LEAST_GAP))
            elif self._waited < DOWN_AFTER and not self._asked:
                self.gap = max(self.gap, min(self._waited, LONGEST_FIRST_GAP))
            self._began, self._paced_at, self._refused_at, self._pages = sent_at, now, None, 0

    def _speed_up(self) -> None:
        # Slowly near the known rate, and ever faster the further that is left behind.
        beyond = max(1 / (self.gap * self.rate), 1) if self.gap and self.rate else 1
        # The more requests fit in the pause that a refusal costs, the more seldom one is risked.
        caution = min(4 * self.gap / self._asked, 1) if self._asked else 1
        self.gap /= 1 + min(self._gain * beyond**6, MOST_GAIN) * caution
        if self.gap < LEAST_GAP:
            self.gap = 0.0

    def _measure(self, seconds: float) -> None:
        self._best = max(self._best, (self._pages - 1) / seconds)
        gap = max(seconds / self._pages, self.gap)
        if self._asked:  # The pause may be longer than the host needs, or just long enough.
            gap = math.sqrt(gap * self.gap)
        # The crawl may have had nothing to send for a part of the time.
        gap = min(gap, max(3 * self.gap, 2 * self._waited + self._asked), self._longest_pause)
        if 1 / gap < LEAST_SHARE * self._best:
            # Slowing down has not helped, or the host has changed. Begin again.
            self.rate, self.gap, self._best, self._gain = None, 0.0, 0.0, MOST_GAIN
            self._weight, self._tolerance = 0.0, 2 * self._tolerance
            return
        if self.rate is None or not 0.7 < gap * self.rate < 1.4:
            self._gain = MOST_GAIN / 2
        elif self._pages < 4:  # The count may be out by one, which is much of so few.
            self._gain = MOST_GAIN / 8
        else:
            self._gain = max(self._gain / 3, LEAST_GAIN)
        self.rate, self.gap = 1 / gap, gap
