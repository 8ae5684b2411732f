"""Queue URLs in a job from outside its crawl, which need not be running."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from crawlkit.frontier.codec import Codec
from crawlkit.frontier.job.commits import JARS, ROUND
from crawlkit.frontier.job.dedupe import SeenSet
from crawlkit.frontier.job.leases import BATCH_SIZE
from crawlkit.frontier.job.prefetch import rank_of
from crawlkit.frontier.stores.base import Entry, Store
from crawlkit.http import Request

#: Before any turn that a crawl gives, whichever its order.
_FIRST_TURN = -(2**62)


def add_requests(store: Store, requests: Sequence[Request], fingerprinter: Any) -> int:
    """Queue them ahead of the rest of their priority. Returns how many the job had not seen."""
    seen = SeenSet(store, is_empty=False)
    seen.round = int(b"".join(store.values(ROUND)) or 0)
    seen.has_jarless_keys = not store.values(JARS)
    codec = Codec(None, trusted=store.local)
    entries: list[Entry] = []
    for request in requests:
        if not request.dont_filter:
            if (fingerprint := fingerprinter.fingerprint(request).hex()) in seen:
                continue
            seen.add(fingerprint)
        rank = rank_of(request.priority, _FIRST_TURN + len(entries))
        keys = seen.take_keys(stored=True)
        entries.append(Entry(codec.encode(request), keys, request.url_parts.host, rank))
    firsts = range(0, len(entries), BATCH_SIZE)  # A running crawl commits in between.
    return sum(store.add(entries[first : first + BATCH_SIZE]) for first in firsts)
