"""Handlers from outside crawlkit. Nothing here is looked up or dialled."""

from ipaddress import ip_address

from twisted.internet.defer import maybeDeferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.core.downloader.handlers import DownloadHandlers
from crawlkit.exceptions import DownloadCancelledError, UnsafeRequestError
from crawlkit.http import Response
from crawlkit.utils.test import get_crawler

ADDRESSES = {"public.test": "93.184.216.34", "inside.test": "10.0.0.7"}


class Names:
    asked = []

    def __init__(self, reactor):
        pass

    def getHostByName(self, name):
        self.asked.append(name)
        return ADDRESSES[name]


class Theirs:
    """Answers with the arguments in `meta["reply"]`."""

    asked = []

    def download_request(self, request, spider):
        self.asked.append(request.url)
        return Response(**{"url": request.url, **request.meta.get("reply", {})})


class Careful(Theirs):
    guards_addresses = True


class ForeignHandlerTests(SynchronousTestCase):
    def setUp(self):
        self.patch(Theirs, "asked", [])
        self.patch(Names, "asked", [])

    def fetch(self, url, led_from="public", handler=Theirs, settings=None, **meta):
        schemes = dict.fromkeys(("http", "file", "bucket"), handler)
        settings = {"DOWNLOAD_HANDLERS": schemes, "DNS_RESOLVER": Names, **(settings or {})}
        crawler = get_crawler(Spider, settings, reactor=Clock())
        crawler.spider = Spider("test")
        request = Request(url, meta=meta)
        request.led_from = led_from
        return maybeDeferred(DownloadHandlers(crawler).download_request, request)

    def test_what_is_out_of_reach_never_gets_to_the_handler(self):
        for url in ("http://inside.test/", "http://10.0.0.7/", "bucket://10.0.0.7/", "file:///a"):
            self.failureResultOf(self.fetch(url), UnsafeRequestError)
        self.assertEqual(Theirs.asked, [])

    def test_public_and_unknown_hosts_get_to_it(self):
        for url in ("http://public.test/", "http://unknown.test/"):
            self.assertEqual(self.successResultOf(self.fetch(url)).url, url)

    def test_nothing_is_looked_up_where_the_rule_does_not_apply(self):
        url = "http://inside.test/"
        for fetched in (
            self.fetch(url, led_from=None),
            self.fetch(url, led_from="private"),
            self.fetch(url, proxy="http://10.0.0.1/", reply={"ip_address": ip_address("10.0.0.1")}),
            self.fetch(url, handler=Careful),
            self.fetch(url, settings={"DOWNLOAD_ALLOW_PRIVATE_ADDRESSES": True}),
            self.fetch("bucket://inside.test/"),
        ):
            self.successResultOf(fetched)
        self.assertEqual(Names.asked, [])

    def test_a_reply_from_somewhere_private_is_withheld(self):
        for reply in (
            {"ip_address": ip_address("10.0.0.7")},
            {"url": "http://inside.test/"},
            {"url": "file:///a"},
        ):
            self.failureResultOf(self.fetch("http://public.test/", reply=reply), UnsafeRequestError)

    def test_a_body_over_the_limit_is_withheld(self):
        options = {"settings": {"DOWNLOAD_MAXSIZE": 3}, "reply": {"body": b"four"}}
        failure = self.failureResultOf(self.fetch("http://public.test/", **options))
        self.assertIsInstance(failure.value, DownloadCancelledError)
        self.assertIn("DOWNLOAD_MAXSIZE", str(failure.value))
        self.successResultOf(self.fetch("http://public.test/", download_maxsize=4, **options))
