import random

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.net.errors import InvalidRequestError
from crawlkit.net.writer import write_request


class WriterTests(SynchronousTestCase):
    def test_a_request(self):
        fields = [(b"Accept", [b"a", b"b"]), (b"X-None", [])]
        self.assertEqual(
            write_request("GET", "/p?q", b"h:81", fields),
            b"GET /p?q HTTP/1.1\r\nHost: h:81\r\nAccept: a\r\nAccept: b\r\n\r\n",
        )

    def test_the_length_is_always_the_true_one(self):
        stale = [(b"Content-Length", [b"99"]), (b"Transfer-Encoding", [b"chunked"])]
        for method, body, end in [
            ("POST", b"abc", b"Content-Length: 3\r\n\r\nabc"),
            ("GET", b"abc", b"Content-Length: 3\r\n\r\nabc"),
            ("POST", b"", b"Content-Length: 0\r\n\r\n"),
            ("GET", b"", b"\r\n"),
        ]:
            message = write_request(method, "/", b"h", stale, body)
            self.assertEqual(message.partition(b"Host: h\r\n")[2], end)

    def test_proxy_credentials_are_sent_only_on_demand(self):
        fields = [(b"Proxy-Authorization", [b"secret"])]
        self.assertNotIn(b"secret", write_request("GET", "/", b"h", fields))

    def test_the_target_is_escaped(self):
        message = write_request("GET", "/a b\r\nX: é%20", b"h")
        self.assertTrue(message.startswith(b"GET /a%20b%0D%0AX:%20%C3%A9%20 HTTP/1.1\r\n"))

    def test_bad_methods_and_names_are_refused(self):
        for method in ("", "GET /", "GET\n", "GÉT"):
            self.assertRaises(InvalidRequestError, write_request, method, "/", b"h")
        for name in (b"", b"A\r\nB", b":authority", b"Cookie: secret"):
            error = self.assertRaises(
                InvalidRequestError, write_request, "GET", "/", b"h", [(name, [b"v"])]
            )
            self.assertNotIn("secret", str(error))

    def test_no_text_can_add_a_line(self):
        rng = random.Random(1)

        def text():
            return "".join(rng.choices("\r\n\0 :a\x85\u2028", k=rng.randrange(6)))

        for _ in range(2000):
            fields = [(b"X", [text().encode()])]
            message = write_request(
                "GET", "/" + text(), text().encode(), fields, b"", b"B" + text().encode()
            )
            lines = message.splitlines()
            self.assertEqual(len(lines), 5, message)
            self.assertEqual(lines[0].count(b" "), 2, message)
            self.assertNotIn(b"\0", message)
