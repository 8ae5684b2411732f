"""The rule alone: nothing here looks a host up or connects to one."""

import warnings
from ipaddress import ip_address
from types import SimpleNamespace

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.downloadermiddlewares.offsite import OffsiteMiddleware
from crawlkit.exceptions import UnsafeRequestError
from crawlkit.http import Request, Response
from crawlkit.http.reach import Reach, is_public, kind_of_page
from crawlkit.settings import Settings
from crawlkit.utils.url import url_is_from_spider


def led(kind, url):
    request = Request(url)
    request.led_from = kind
    return request


class AddressTests(SynchronousTestCase):
    def test_private_addresses_in_any_dress(self):
        private = (
            "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 "
            "255.255.255.255 :: ::1 fe80::1 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 "
            "64:ff9b::10.0.0.1 2002:7f00:1::"
        )
        self.assertEqual([address for address in private.split() if is_public(address)], [])

    def test_public_addresses(self):
        for address in ("93.184.216.34", "2606:2800::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"):
            self.assertTrue(is_public(address), address)

    def test_a_page_is_private_where_a_public_one_could_not_lead(self):
        for host in ("10.0.0.1", "127.1", "app.localhost", "[64:ff9b::a00:1]"):
            self.assertEqual(kind_of_page(Response(f"http://{host}/")), "private", host)
        self.assertEqual(kind_of_page(Response("http://a.test/")), "public")
        inside = Response("http://a.test/", ip_address=ip_address("10.0.0.1"))
        self.assertEqual(kind_of_page(inside), "private")


class GuardTests(SynchronousTestCase):
    def test_a_name_is_judged_by_its_addresses(self):
        allowed = Reach().guard(led("public", "http://a.test/"), Settings())
        self.assertEqual(allowed("a.test", ["10.0.0.1", "1.2.3.4"]), ["1.2.3.4"])
        self.assertRaises(UnsafeRequestError, allowed, "a.test", ["10.0.0.1"])

    def test_an_address_is_refused_at_once(self):
        request = led("public", "http://10.0.0.1/")
        self.assertRaises(UnsafeRequestError, Reach().guard, request, Settings())

    def test_media_get_the_trust_of_the_least_trusted_page(self):
        reach, found = Reach(), []
        for page in ("file:///a", "http://10.0.0.1/", "http://a.test/", "http://10.0.0.1/"):
            reach.page_read(Response(page))
            reach.made_for_item(request := Request("http://b.test/"))
            found.append(request.led_from)
        self.assertEqual(found, [None, "private", "public", "public"])


class AllowedDomainsTests(SynchronousTestCase):
    def test_each_reader_gives_its_answer_from_the_same_entries(self):
        for entries, host, onsite, may_be_private, chooses_spider in [
            ("a.test, b.test", "b.test", True, True, True),
            ("a.test", "t", False, False, False),
            ([" B.Test "], "b.test:81", True, True, True),
            (["b.test"], "www.b.test", True, False, True),
            (["bücher.test"], "bücher.test", True, True, True),
            (["xn--bcher-kva.test"], "bücher.test", True, True, True),
            (["*.b.test"], "www.b.test", True, False, True),
            (["*.b.test", ".b.test"], "b.test", True, False, True),
            (["*", " ", None], "b.test", False, False, False),
            (["b.test:81"], "b.test:81", False, False, True),
            (["b.test:81"], "b.test:82", False, False, False),
            (["http://b.test/docs"], "b.test", False, False, False),
        ]:
            spider = SimpleNamespace(name="spider", allowed_domains=entries)
            url, reach = f"http://{host}/", Reach()
            reach.spider_opened(spider)
            with warnings.catch_warnings(record=True):
                warnings.simplefilter("always")
                found = (
                    OffsiteMiddleware(None).should_follow(Request(url), spider),
                    reach.guard(led("public", url), Settings()) is None,
                    url_is_from_spider(url, spider),
                )
            self.assertEqual(found, (onsite, may_be_private, chooses_spider), (entries, host))
