import json
import logging
from datetime import datetime, timezone

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.utils.jsonlog import JsonFormatter


class Unprintable:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


class JsonFormatterTests(SynchronousTestCase):
    def fields(self, message, *arguments, **extra):
        record = logging.root.makeRecord("a.b", 20, "", 0, message, arguments, None, extra=extra)
        record.created = 1.5
        line = JsonFormatter().format(record)
        self.assertTrue(line.isascii() and line.isprintable(), line)
        return json.loads(line, parse_constant=self.fail)

    def test_the_fields(self):
        request = Request("http://me:secret@a.test/")
        fields = self.fields("Got %.4s", request, spider=Spider("shop"), sku=7, level="mine")
        expected = {"time": "1970-01-01T00:00:01.500+00:00", "level": "INFO", "logger": "a.b"}
        expected |= {"message": "Got <GET", "spider": "shop", "url": "http://me:***@a.test/"}
        self.assertEqual(fields, expected | {"sku": 7})

    def test_any_text_comes_back_as_it_was(self):
        text = 'a\r\n"\\\x00\x1b\u2028\ud800é'
        self.assertEqual(self.fields("%s", text)["message"], text)

    def test_what_json_cannot_hold_becomes_text(self):
        circle = []
        circle.append(circle)
        when = datetime(2020, 1, 2, tzinfo=timezone.utc)
        fields = self.fields("", a=float("nan"), b=circle, c={(1,): 2}, d=[when], e=Unprintable())
        self.assertEqual(
            [fields[name] for name in "abcd"],
            ["nan", "[[...]]", "{(1,): 2}", ["2020-01-02T00:00:00+00:00"]],
        )
        self.assertIn("Unprintable", fields["e"])

    def test_a_message_that_cannot_be_formatted_is_still_a_line(self):
        self.assertEqual(self.fields("%d and %d", 1)["message"], "%d and %d % (1,)")
