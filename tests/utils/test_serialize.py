import enum
import json
import random
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import Request, Response
from crawlkit.utils.serialize import ScrapyJSONEncoder, compiled_encode
from tests.exporters.support import Cup, Tea

MOMENT = datetime(2020, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=2)))


class EncoderTests(SynchronousTestCase):
    def test_values(self):
        for value, expected in [
            (MOMENT, "2020-01-02T03:04:05.000006+02:00"),
            (date(2020, 1, 2), "2020-01-02"),
            (time(3, 4), "03:04:00"),
            (Decimal("0.10"), "0.10"),
            (frozenset([1]), [1]),
            (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
            (PurePosixPath("a/b"), "a/b"),
            (enum.Enum("Size", "small").small, 1),
            (Request("http://a.test/"), "<Request GET http://a.test/>"),
            (Request("http://me:pw@a.test/"), "<Request GET http://me:***@a.test/>"),
            (Response("http://a.test/", status=404), "<Response 404 http://a.test/>"),
            (Tea(tags=[Cup(1)]), {"tags": [{"size": 1, "colour": "WHITE"}]}),
        ]:
            self.assertEqual(json.loads(ScrapyJSONEncoder().encode(value)), expected)

    def test_anything_else_is_refused(self):
        for value in object(), 1j, Cup:
            self.assertRaises(TypeError, ScrapyJSONEncoder().encode, value)

    def test_a_subclass_can_choose_the_formats(self):
        class DayFirst(ScrapyJSONEncoder):
            DATE_FORMAT = "%d/%m/%Y"

        self.assertEqual(
            DayFirst().encode([MOMENT, MOMENT.date(), MOMENT.time()]),
            '["02/01/2020 03:04:05", "02/01/2020", "03:04:05"]',
        )


def random_value(rng, depth=0):
    keys = ["a", "é\n", "", 1, None, 2.5, (1,)]
    makers = [
        lambda: rng.choice(['"\\\0é书😀\ud800', 1e16, -0.0, 10**30, True, None, float("nan")]),
        lambda: rng.choice([MOMENT, Decimal("1.10"), b"\xff", {1}, Tea(name="x"), object()]),
        lambda: [random_value(rng, depth + 1) for _ in range(rng.randrange(3))],
        lambda: {key: random_value(rng, depth + 1) for key in rng.sample(keys, rng.randrange(3))},
    ]
    return rng.choice(makers[: 2 if depth > 2 else 4])()


def outcome(encode, value):
    try:
        return encode(value)
    except (TypeError, ValueError) as error:
        return type(error), str(error)


class CompiledEncodeTests(SynchronousTestCase):
    def test_random_values_and_options(self):
        rng = random.Random(1)
        for _ in range(1000):
            flags = ("ensure_ascii", "allow_nan", "sort_keys", "skipkeys")
            encoder = ScrapyJSONEncoder(
                separators=rng.choice([None, (",", ":")]),
                indent=rng.choice([None, None, None, 0, 2]),
                default=rng.choice([None, None, repr]),
                **{flag: rng.random() < 0.5 for flag in flags},
            )
            encode = compiled_encode(encoder)
            for value in (random_value(rng), random_value(rng)):
                self.assertEqual(outcome(encode, value), outcome(encoder.encode, value))

    def test_a_cycle_is_refused(self):
        value = []
        value += [value, value]
        self.assertRaises(ValueError, compiled_encode(ScrapyJSONEncoder()), value)

    def test_a_subclass_keeps_its_say(self):
        class Loud(ScrapyJSONEncoder):
            def encode(self, o):
                return super().encode(o).upper()

        self.assertEqual(compiled_encode(Loud())(["a"]), '["A"]')
