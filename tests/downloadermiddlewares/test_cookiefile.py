import subprocess

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.exceptions import SetupError
from crawlkit.testing import Page
from tests.downloadermiddlewares.support import visit
from tests.frontier.support import InSqlite, temporary_folder
from tests.support import require_program
from tests.support.servers import reply, serve_raw

LINES = [
    "# Netscape HTTP Cookie File",
    "",
    ".a.test\tTRUE\t/\tFALSE\t4102444800\twide\t1",
    "#HttpOnly_a.test\tFALSE\t/\tFALSE\t0\tsid\ta b=c",
    "a.test\tFALSE\t/\tTRUE\t0\tsecret\t2",
    "a.test\tFALSE\t/\tFALSE\t1000\told\t3",
    "a.test\tFALSE\t/deep\tFALSE\t0\tdeep\t4",
    "a.test\tFALSE\t/\tFALSE\t0\tempty\t",
]
TEXT = "\n".join(LINES) + "\n"
SENT = {
    "http://a.test/": b"wide=1; sid=a b=c; empty=",
    "https://a.test/deep": b"deep=4; wide=1; sid=a b=c; secret=2; empty=",
    "http://www.a.test/": b"wide=1",
    "http://b.test/": None,
}


class CookieFileTests(InSqlite, SynchronousTestCase):
    def setUp(self):
        super().setUp()
        self.path = temporary_folder(self) / "cookies.txt"

    def sent(self, urls=SENT, setting=None):
        result = visit(lambda _: "ok", {"COOKIES_FILE": setting or self.path}, list(urls))
        return {page.url: page.request.headers.get("Cookie") for page in result.spider.pages}

    def test_the_file_as_people_save_it(self):
        for data in [
            TEXT.encode(),
            TEXT.encode("utf-8-sig"),
            TEXT.encode("utf-16"),
            TEXT.replace("\n", "\r\n").encode(),
            "\n".join(line.rstrip() for line in LINES[2:]).encode(),
            TEXT.replace("\t", "    ").encode(),
            TEXT.replace("TRUE", "true").replace(".a.test", "A.test").encode(),
            TEXT.replace("4102444800", "4102444800.25").replace("\t0\t", "\t\t").encode(),
            TEXT.replace("4102444800", "15746918400000000").replace("\t0\t", "\t-1\t").encode(),
        ]:
            self.path.write_bytes(data)
            self.assertEqual(self.sent(), SENT, data)

    def test_what_curl_and_wget_write(self):
        lines = b"sid=1; HttpOnly", b'quoted="a b"; Max-Age=99', b"empty=", b"deep=2; Path=/deep"
        site = serve_raw(self, lambda _: reply(b"", *(b"Set-Cookie: " + line for line in lines)))
        for program, *words in (
            ("curl", "-q", "-s", "--noproxy", "*", "-c"),
            ("wget", "-qO-", "--no-proxy", "--keep-session-cookies", "--save-cookies"),
        ):
            require_program(program)
            subprocess.run([program, *words, self.path, site.url()], check=True, timeout=30)
            [header] = self.sent([site.url()]).values()
            self.assertCountEqual(header.split(b"; "), [b"sid=1", b'quoted="a b"', b"empty="])

    def test_a_file_for_each_jar(self):
        self.path.write_text(TEXT)
        urls = ["http://a.test/", Request("http://www.a.test/", meta={"cookiejar": "ann"})]
        self.assertEqual(list(self.sent(urls, {"ann": self.path}).values()), [None, b"wide=1"])

    def test_a_bad_file_is_named_and_not_quoted(self):
        self.assertIn("No such file", str(self.assertRaises(SetupError, self.sent)))
        for text, words in ('[{"value": "sesame"}]', "1 is JSON"), (TEXT + "a=sesame", "9 is no"):
            self.path.write_text(text)
            message = str(self.assertRaises(SetupError, self.sent))
            self.assertIn(f"cookies.txt: line {words}", message)
            self.assertNotIn("sesame", message)

    def test_a_job_loads_the_file_again_only_if_it_has_changed(self):
        sent = []

        def site(request):
            sent.append(request.headers["Cookie"])
            return Page(headers={"Set-Cookie": "sid=renewed"})

        for number, value in enumerate(["first", "first", "second"]):
            self.path.write_text(f"a.test\tFALSE\t/\tFALSE\t0\tsid\t{value}\n")
            members = {
                "name": "job",
                "start_urls": [f"http://a.test/{number}"],
                "parse": lambda *_: None,
            }
            self.crawl(type("Once", (Spider,), members), site, {"COOKIES_FILE": self.path})
        self.assertEqual(sent, [b"sid=first", b"sid=renewed", b"sid=second"])
