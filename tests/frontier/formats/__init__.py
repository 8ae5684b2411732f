"""Jobs as each format stored them, in a folder named for its number, and the crawl they hold.

Format 1 is as commit ec701d2 writes it, apart from the random job id and clock readings.
`python -m tests.frontier.formats` writes the folder of a new format. Never change an old one.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from twisted.internet.defer import Deferred

from crawlkit import Field, FormRequest, Item, Request, Spider
from crawlkit.link import Link
from crawlkit.testing import Page

FOLDER = Path(__file__).parent
URL = "http://a.test/"


class Kind(Enum):
    GREEN = 1


class Pair(NamedTuple):
    left: int
    right: int


class Tea(Item):
    page = Field()
    price = Field(serializer=lambda price: f"€{price}")


VALUES = {
    "plain": ["чай", 1, 2.5, True, None, b"\xff"],
    "containers": [(1,), {2}, frozenset({3}), deque([4], 5), {6: 7}, range(8), Pair(9, 10)],
    "mappings": [OrderedDict(a=1), Counter(b=2), defaultdict(list, c=[3])],
    "times": [datetime(2020, 1, 2, tzinfo=timezone.utc), date(2020, 1, 2), time(3), timedelta(4)],
    "objects": [Decimal("4.50"), UUID(int=1), Path("a"), Link(URL), Kind.GREEN, Tea(page="x")],
}


class Archive(Spider):
    """Leaves a request in each state, if it `stalls` and `unfinished_site` serves it."""

    name = "job"
    stalls = False

    def start_requests(self):
        yield Request(URL + "login", dont_filter=True)

    def parse(self, response):
        self.state["values"] = VALUES
        yield Tea(page="login", price=Decimal("4.50"))
        yield {"page": "values", "values": VALUES["plain"][:5]}
        yield Request(URL + "done", self.leaf, priority=3)
        yield Request(URL + "failed", self.leaf, priority=3)
        yield Request(URL + "half", self.half, priority=2)
        yield Request(URL + "leased", self.leaf, priority=1, meta=VALUES, headers={"X-Tea": "1"})
        yield FormRequest(URL + "form", self.leaf, formdata={"a": "é"}, errback=self.lost)
        yield Request(URL + "queued", self.leaf, priority=-1, cb_kwargs={"note": Kind.GREEN})

    async def half(self, response):
        yield Request(URL + "unfiltered", self.leaf, dont_filter=True)
        if self.stalls:
            await Deferred()
        yield Request(URL + "done", self.leaf)
        yield {"page": "half"}

    def leaf(self, response, note=None):
        yield {"page": response.url.removeprefix(URL), **({"note": note.name} if note else {})}

    def lost(self, failure):
        yield {"page": "lost"}


def unfinished_site(request):
    page = request.url.removeprefix(URL)
    if page == "login":
        return Page("ok", headers={"Set-Cookie": "session=1"})
    return {"failed": 404, "leased": Page("ok", delay=100)}.get(page, "ok")


def settings_in(folder):
    return {"CONCURRENT_REQUESTS": 1, "FEEDS": {str(folder / "feed.json"): {"format": "json"}}}
