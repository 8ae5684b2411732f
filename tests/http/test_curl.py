import random
import subprocess

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import Request
from crawlkit.utils.curl import curl_to_request_kwargs
from tests.support import require_program

URL = "http://tea.example/"


class ReadingTests(SynchronousTestCase):
    def test_a_command_copied_from_a_browser(self):
        request = Request.from_curl(
            r"""curl 'http://tea.example/?a=1&b=2' \
              -H 'accept: */*' -H 'x-empty;' \
              -b 'id=7; prefs={"a":1}' \
              --data-raw $'it\'s\n\u00e9' --compressed""",
            priority=2,
        )
        self.assertEqual((request.method, request.url), ("POST", URL + "?a=1&b=2"))
        self.assertEqual(request.headers, {b"Accept": [b"*/*"], b"X-Empty": [b""]})
        self.assertEqual(request.cookies, {"id": "7", "prefs": '{"a":1}'})
        self.assertEqual((request.body.decode(), request.priority), ("it's\né", 2))

    def test_short_options(self):
        self.assertEqual(
            curl_to_request_kwargs("curl -sL -X put -A me -u ann:p:w -d a=1 -d b=2 tea.example"),
            {
                "method": "PUT",
                "url": "http://tea.example",
                "headers": [("User-Agent", "me"), ("Authorization", b"Basic YW5uOnA6dw==")],
                "body": "a=1&b=2",
            },
        )

    def test_data_as_a_query(self):
        arguments = curl_to_request_kwargs(f"curl -G --data-urlencode 'q=a b&' --url {URL}")
        self.assertEqual(arguments, {"method": "GET", "url": URL + "?q=a%20b%26"})

    def test_unknown_options(self):
        command = f"curl --max-time 5 {URL}"
        self.assertEqual(Request.from_curl(command).url, URL)
        self.assertIn("--max-time", self.flushWarnings()[0]["message"])
        self.assertRaises(ValueError, Request.from_curl, command, ignore_unknown_options=False)

    def test_mistakes(self):
        for command, cause in (
            ("", "curl"),
            (f"wget {URL}", "curl"),
            ("curl -s", "url"),
            (f"curl {URL} -H oops", "oops"),
            (f"curl {URL} -d @body.txt", "names a file"),
        ):
            self.assertIn(cause, str(self.assertRaises(ValueError, Request.from_curl, command)))


class WritingTests(SynchronousTestCase):
    def test_round_trip(self):
        rng = random.Random(1)
        pieces = [*(each.encode() for each in "a '\"$\\`;&\né"), b"\xff", b"$'"]
        for _ in range(200):
            body = b"x" + b"".join(rng.choices(pieces, k=5))
            request = Request(URL + "?a&b", None, "PUT", {"A": ["1", "it's"]}, body, {"c": "2"})
            self.assertEqual(Request.from_curl(request.to_curl()).to_dict(), request.to_dict())

    def test_a_shell_sees_only_text(self):
        body = "'; echo $(echo no) `echo no` '"
        command = Request(URL + "?a&b", body=body).to_curl().replace("curl", r"printf '%s\n'", 1)
        words = subprocess.check_output([require_program("sh"), "-c", command], text=True)
        self.assertEqual(words.splitlines(), ["-X", "GET", URL + "?a&b", "--data-raw", body])

    def test_cookies_with_a_scope(self):
        request = Request(URL, cookies=[{"name": "a", "value": 1, "path": "/"}])
        self.assertEqual(request.to_curl(), f"curl -X GET {URL} --cookie 'a=1'")
