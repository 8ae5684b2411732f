import enum
import pickle
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Field, Item, Request, Spider
from crawlkit.frontier import tagged
from crawlkit.frontier.base import Unstorable
from crawlkit.frontier.codec import Codec, stored_url
from crawlkit.http import JsonRequest
from crawlkit.link import Link


class Product(Item):
    name = Field()


@dataclass(frozen=True)
class Offer:
    price: int


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int


class Shop(Spider):
    name = "shop"

    def detail(self, response):
        pass

    def _hidden(self, response):
        pass

    alias = _hidden
    del _hidden


LEAVES = [
    *(None, True, 10**30, -1.5, float("inf"), "é\ud800", "$", b"\xff", Decimal("1.10"), range(3)),
    *(datetime(2020, 1, 2, tzinfo=timezone.utc), date(2020, 1, 2), time(3), timedelta(1, 2, 3)),
    *(UUID(int=7), Path("a/b"), Link("http://a/", "text"), Offer(3), Colour.RED, Point(1)),
]


def random_value(dice, depth=3):
    if not depth or dice.random() < 0.3:
        return dice.choice(LEAVES)
    keys = dice.choices(LEAVES, k=dice.randrange(3))
    values = [random_value(dice, depth - 1) for _ in keys]
    pairs = list(zip(keys, values, strict=True))
    return dice.choice(
        [
            *(values, tuple(values), deque(values), set(keys), frozenset(keys), Counter(keys)),
            *(dict(pairs), OrderedDict(pairs), defaultdict(list, pairs), Product(name=values)),
        ]
    )


class CodecContract:
    def setUp(self):
        self.spider = Shop()
        self.codec = Codec(self.spider, self.trusted)

    def test_random_requests_come_back_the_same(self):
        dice = random.Random(1)
        for _ in range(300):
            options = {
                "callback": dice.choice([self.spider.detail, self.spider.alias]),
                "errback": self.spider.detail,
                "method": "PUT",
                "body": b"\x00\n\xff",
                "headers": {"A": ["1", b"\xff"], "B": None},
                "cookies": [{"name": "a", "value": 1}],
                "meta": {"value": random_value(dice)},
                "cb_kwargs": {"value": random_value(dice)},
                "encoding": "latin-1",
                "priority": -3,
                "dont_filter": True,
                "flags": ["x"],
            }
            chosen = dict(dice.sample(list(options.items()), dice.randrange(6)))
            request = dice.choice([Request, Request, JsonRequest])("http://a.test/é?é", **chosen)
            request.led_from = dice.choice([None, "public"])
            back, origin = self.codec.decode(self.codec.encode(request, b"\n7"))
            self.assertEqual((type(back), origin), (type(request), b"\n7"))
            self.assertEqual(back.to_dict(spider=self.spider), request.to_dict(spider=self.spider))
            self.assertEqual(back.led_from, request.led_from)
            self.assertIs(type(back.meta.get("value")), type(request.meta.get("value")))

    def test_what_cannot_be_stored_is_named(self):
        class Local(Request):
            pass

        for request, path in [
            (Request("http://a/", lambda response: None), "callback"),
            (Request("http://a/", Shop().detail), "callback"),
            (Request("http://a/", errback=print), "errback"),
            (Request("http://a/", meta={"ok": 1, "wait": Deferred()}), "meta['wait']"),
            (Request("http://a/", cb_kwargs={"then": self.spider.detail}), "cb_kwargs['then']"),
            (Local("http://a/"), ""),
        ]:
            with self.assertRaises(Unstorable) as caught:
                self.codec.encode(request)
            self.assertEqual(caught.exception.path, path)

    def test_the_url_can_be_shown_without_its_password(self):
        self.assertNotIn("secret", stored_url(self.codec.encode(Request("http://u:secret@a/"))))


class PickledTests(CodecContract, SynchronousTestCase):
    trusted = True

    def test_a_value_leaves_no_trace_in_the_next(self):
        shared = ["x" * 100_000]
        first = self.codec.dumps(shared)
        self.assertRaises(Unstorable, self.codec.dumps, [shared, b"y" * 100_000, lambda: None])
        self.assertEqual(self.codec.dumps(shared), first)


class JsonTests(CodecContract, SynchronousTestCase):
    trusted = False

    def test_nothing_is_unpickled_imported_or_called(self):
        for body in [
            pickle.dumps({"url": "http://a/"}),
            b'{"url": "http://a/", "_class": "this:s"}',
            b'{"url": "http://a/", "_class": "builtins:dict"}',
            b'{"$": ["item", "builtins:print", []]}',
            b'{"$": ["enum", "builtins:int", 1]}',
        ]:
            with self.assertRaises(ValueError):
                self.codec.decode(b"http://a/\n\n" + body)
        self.assertNotIn("this", sys.modules)

    def test_a_nested_value_is_named_by_its_path(self):
        with self.assertRaises(Unstorable) as caught:
            self.codec.encode(Request("http://a/", meta={"a": [1, {"b": object()}]}))
        self.assertEqual(caught.exception.path, "meta['a'][1]['b']")

    def test_a_value_that_holds_itself_is_refused(self):
        loop = []
        loop.append(loop)
        self.assertRaises(Unstorable, tagged.dumps, loop)

    def test_other_types_go_through_the_callers_functions(self):
        self.assertEqual(tagged.loads(tagged.dumps([1j], other=str), other=complex), [1j])
