import enum
import json
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import Request, Response
from crawlkit.utils.serialize import ScrapyJSONEncoder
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
