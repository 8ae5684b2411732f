import random

from twisted.internet.error import ConnectionDone, ConnectionLost
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import DownloadFailedError, ResponseDataLossError
from crawlkit.net.errors import ResponseTooLargeError
from crawlkit.net.reader import ReplyReader

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"
NAMED_ERRORS = (DownloadFailedError, ResponseDataLossError, ResponseTooLargeError)

# Each of these is a 200 whose body is "hello", and needs no hang-up to end it.
READABLE = [
    OK + SIZED,
    (OK + SIZED).replace(b"\r\n", b"\n"),
    b"HTTP/1.1 200 OK\nContent-Length: 5\n\r\nhello",
    b"HTTP/1.1 200\r\n" + SIZED,
    b"HTTP/1.1  200  Fine by me\r\n" + SIZED,
    b"HTTP/1.1 200OK\r\n" + SIZED,
    b"http/1.1 200 \xe9t\xe9\r\n" + SIZED,
    b"HTTP/2 200\r\n" + SIZED,
    b"HTTP/1.1\r\n" + SIZED,
    b"\r\n\r\n  " + OK + SIZED,
    b"\xef\xbb\xbf" + OK + SIZED,
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Length: 9\r\n\r\n" + OK + SIZED,
    OK + b"no colon here\r\n: no name\r\n\0: \0\r\n" + SIZED,
    OK + b" indented: first\r\n" + SIZED,
    OK + b"content-LENGTH \t:\t005 \r\n\r\nhello",
    OK + b"Content-Length:\r\n 5\r\n\r\nhello",
    OK + b"Content-Length: 5\r\n" + SIZED,
    OK + b"Content-Length: 5, 5\r\n\r\nhello",
    OK + b"Transfer-Encoding: identity\r\n" + SIZED,
    OK + SIZED + b"<!-- more -->",
    CHUNKED + CHUNKS,
    CHUNKED + CHUNKS.replace(b"\r\n", b"\n"),
    OK + b"Content-Length: 1\r\nContent-Length: 2\r\ntransfer-encoding: Chunked\r\n\r\n" + CHUNKS,
    OK + b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS,
    CHUNKED + b'0005 ;a="b"\r\nhello\r\n\r\n00;z\r\nX-Sum: 1\r\nX: 2\r\n\r\n',
]
# These need the hang-up.
ENDED_BY_CLOSE = [
    OK + b"\r\nhello",
    b"HTTP/1.0 200 OK\n\nhello",
    *(OK + b"Content-Length: %s\r\n\r\nhello" % n for n in (b"", b"-1", b"five", b"9" * 5000)),
    CHUNKED + b"5\r\nhello\r\n0\r\n",
]
BROKEN = [
    (b"", DownloadFailedError),
    (b"HTT", DownloadFailedError),
    (b"SSH-2.0-OpenSSH\r\n", DownloadFailedError),
    (b"<html>HTTP/1.1 200 OK\r\n\r\n", DownloadFailedError),
    (OK + b"Content-Ty", DownloadFailedError),
    (b"HTTP/1.1 100 Continue\r\n\r\n", DownloadFailedError),
    (OK + b"Content-Length: 4\r\n" + SIZED, DownloadFailedError),
    (OK + SIZED[:-1], ResponseDataLossError),
    (CHUNKED + b"5\r\nhello\r\n", ResponseDataLossError),
    (CHUNKED + b"5\r\nhello\r\n0", ResponseDataLossError),
    (CHUNKED + b"<html>\r\n", ResponseDataLossError),
    (CHUNKED + b"4\r\nhella\r\n0\r\n\r\n", ResponseDataLossError),
    *((CHUNKED + n + b"\r\nhello\r\n0\r\n\r\n", ResponseDataLossError) for n in (b"-5", b"0x5")),
]


class Reading:
    """What a reader made of some pieces, and perhaps of the connection's end."""

    def __init__(self, *pieces, end=None, method="GET", max_head=10_000):
        self.head = self.error = None
        self.body = b""
        self.reader = ReplyReader(self, method, max_head)
        try:
            for piece in pieces:
                self.reader.feed(piece)
            if end and not self.reader.done:
                self.reader.end(end())
        except NAMED_ERRORS as error:
            self.error = error

    def head_received(self, head):
        self.head = head

    def body_received(self, data):
        self.body += data

    def outcome(self):
        reusable = self.reader.done and self.reader.reusable
        return self.head, self.body, self.reader.done, reusable, repr(self.error)


def split(rng, data):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.choice([1, 2, 5, 30])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def mangled(rng):
    data = bytearray(rng.choice(READABLE))
    for _ in range(rng.randrange(1, 5)):
        start = rng.randrange(len(data) + 1)
        new = rng.choice([b"", b"\r", b"\n", b"\r\n", b" ", b":", b"0", b"f", rng.randbytes(3), OK])
        data[start : start + rng.randrange(4)] = new
    return bytes(data)


class ReadingTests(SynchronousTestCase):
    def test_untidy_replies_are_read(self):
        for data in READABLE:
            reading = Reading(data)
            found = (reading.head.status, reading.body, reading.reader.done, reading.error)
            self.assertEqual(found, (200, b"hello", True, None), data)

    def test_some_bodies_end_with_the_connection(self):
        for data in ENDED_BY_CLOSE:
            self.assertFalse(Reading(data).reader.done, data)
            reading = Reading(data, end=ConnectionDone)
            self.assertEqual(reading.outcome()[1:], (b"hello", True, False, "None"), data)

    def test_a_reset_does_not_end_a_body(self):
        reading = Reading(OK + b"\r\nhello", end=ConnectionLost)
        self.assertIsInstance(reading.error, ResponseDataLossError)

    def test_broken_replies_fail_by_name(self):
        for data, error in BROKEN:
            self.assertIsInstance(Reading(data, end=ConnectionDone).error, error, data)

    def test_another_protocol_fails_without_waiting(self):
        self.assertIn("not HTTP", str(Reading(b"220 mail ready\r\n").error))

    def test_fields(self):
        head = Reading(
            OK + b"set-cookie: a\r\nX-Fold: one\r\n\t two\r\nSET-COOKIE : b:c\r\nX-Empty:\r\n"
            b"X-Latin: caf\xe9\r\nConnection: close\r\nKeep-Alive: max=5\r\n\r\n"
        ).head
        expected = {
            b"Set-Cookie": [b"a", b"b:c"],
            b"X-Fold": [b"one two"],
            b"X-Empty": [b""],
            b"X-Latin": [b"caf\xe9"],
        }
        self.assertEqual(head, (200, "HTTP/1.1", expected, None, True))

    def test_compression_in_transit_is_reported_as_the_content_s(self):
        reading = Reading(OK + b"Transfer-Encoding: GZIP,chunked\r\n\r\n" + CHUNKS)
        self.assertEqual(reading.head.fields, {b"Content-Encoding": [b"gzip"]})
        self.assertEqual(reading.body, b"hello")

    def test_replies_that_have_no_body(self):
        for method, status in [("HEAD", 200), ("GET", 204), ("GET", 304), ("GET", 101)]:
            for framing in (b"Content-Length: 5", b"Transfer-Encoding: chunked", b"X: y"):
                reading = Reading(b"HTTP/1.1 %d X\r\n%s\r\n\r\n" % (status, framing), method=method)
                self.assertEqual((reading.head.status, reading.reader.done), (status, True))

    def test_when_the_connection_may_be_used_again(self):
        for data, reusable in [
            (OK + SIZED, True),
            (CHUNKED + CHUNKS, True),
            (OK + SIZED + b"!", False),
            (OK + b"Connection: Upgrade, Close\r\n" + SIZED, False),
            (OK + b"Proxy-Connection: close\r\n" + SIZED, False),
            (b"HTTP/1.0 200 OK\r\n" + SIZED, False),
            (b"HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\n" + SIZED, True),
            (b"HTTP/1.1 204 X\r\n\r\n", True),
            (b"HTTP/1.1 204 X\r\nContent-Length: 5\r\n\r\n", False),
        ]:
            self.assertEqual(Reading(data).reader.reusable, reusable, data)

    def test_everything_but_the_body_is_bounded(self):
        for start, filler in [
            (b"", b"\r\n"),
            (b"HTTP/1.1 200 ", b"O"),
            (OK, b"X: y\r\n"),
            (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
            (CHUNKED + b"1;", b"x"),
            (CHUNKED, b"\r\n"),
            (CHUNKED + b"0\r\n", b"X: y\r\n"),
        ]:
            error = Reading(start, *[filler] * 200, max_head=100).error
            self.assertIn("DOWNLOAD_MAX_HEADER_SIZE (100 bytes)", str(error), filler)

    def test_the_bound_is_exact_and_spares_long_bodies(self):
        data = CHUNKED + b"1\r\nx\r\n" * 100 + b"0\r\n\r\n"
        self.assertEqual(Reading(data, max_head=len(CHUNKED)).body, b"x" * 100)
        self.assertIsInstance(Reading(data, max_head=len(CHUNKED) - 1).error, ResponseTooLargeError)
        self.assertEqual(Reading(data, max_head=0).body, b"x" * 100)


class PropertyTests(SynchronousTestCase):
    def assert_splits_agree(self, rng, data, **options):
        whole = Reading(data, end=ConnectionDone, **options).outcome()
        bytewise = [data[n : n + 1] for n in range(len(data))]
        for pieces in (bytewise, split(rng, data), split(rng, data)):
            self.assertEqual(Reading(*pieces, end=ConnectionDone, **options).outcome(), whole, data)

    def test_any_split_gives_the_same_result(self):
        rng = random.Random(1)
        for data in READABLE + ENDED_BY_CLOSE + [data for data, _ in BROKEN]:
            for _ in range(5):
                self.assert_splits_agree(rng, data)

    def test_any_split_of_a_damaged_reply_gives_the_same_result(self):
        rng = random.Random(2)
        for _ in range(1500):
            self.assert_splits_agree(rng, mangled(rng), max_head=rng.choice([30, 50, 1000]))

    def test_arbitrary_bytes_give_a_reply_or_a_named_error(self):
        rng = random.Random(3)
        kinds = set()
        for _ in range(5000):
            noise = rng.choice([b"", b"HTTP", OK, CHUNKED]) + rng.randbytes(rng.randrange(60))
            end = rng.choice([ConnectionDone, ConnectionLost])
            reading = Reading(rng.choice([noise, mangled(rng)]), end=end)
            self.assertNotEqual(reading.reader.done, reading.error is not None)
            kinds.add(type(reading.error).__name__)
        self.assertEqual(
            kinds, {"NoneType", "NoReplyError", "BadReplyError", "ResponseDataLossError"}
        )

    def test_no_prefix_of_a_framed_reply_passes_for_a_shorter_one(self):
        for data in READABLE:
            for size in range(len(data)):
                reading = Reading(data[:size], end=ConnectionDone)
                self.assertTrue(reading.error or reading.body == b"hello", data[:size])
