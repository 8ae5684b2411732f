from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from crawlkit.downloadermiddlewares.proxyrotation import ProxyRotationMiddleware
from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.testing import Refused
from tests.downloadermiddlewares.support import answer, build, redirect_to, sent, visit

URL = "http://a.test/"
P, Q, R = (f"http://{name}.test" for name in "pqr")


def used(result):
    return [request.meta.get("proxy") for request in result.requests]


class RotationTests(SynchronousTestCase):
    def test_off_without_proxies(self):
        self.assertRaises(NotConfigured, build, ProxyRotationMiddleware)

    def test_a_bad_entry_fails_the_start_without_showing_its_password(self):
        settings = {"PROXIES": [P, "q.test:81:u:sesame"]}
        error = self.assertRaises(SetupError, build, ProxyRotationMiddleware, settings)
        self.assertIn("Entry 2 of PROXIES", str(error))
        self.assertNotIn("sesame", str(error))

    def test_every_remote_scheme_gets_a_proxy(self):
        rotation = build(ProxyRotationMiddleware, {"PROXIES": [P]})
        requests = [sent(rotation, Request(url)) for url in ("ftp://a.test/", "s3://b/c", "data:,")]
        self.assertEqual([request.meta.get("proxy") for request in requests], [P, P, None])

    def test_lists_as_people_type_them(self):
        for proxies in ([P, Q], f"{P},{Q}", f"p.test\r\n\r\n {Q}/\r\n", f'["{P}", "{Q}"]'):
            result = visit({}, {"PROXIES": proxies}, [f"{URL}{number}" for number in range(4)])
            self.assertEqual(used(result), [P, Q, P, Q])

    def test_each_proxy_gets_only_its_own_credentials(self):
        site = {URL: redirect_to("/1"), f"{URL}1": [500, "ok"]}
        result = visit(site, {"PROXIES": ["a:b@p.test", Q, "c:d@p.test"]})
        headers = [request.headers.get("Proxy-Authorization") for request in result.requests]
        self.assertEqual((used(result), headers), ([P, Q, P], [b"Basic YTpi", None, b"Basic Yzpk"]))

    def test_a_proxy_on_the_request_is_left_alone(self):
        for own in (None, "http://own.test"):
            result = visit({URL: Refused}, {"PROXIES": [P, Q]}, [Request(URL, meta={"proxy": own})])
            self.assertEqual(used(result), [own] * 3)

    def test_a_proxy_put_in_place_of_ours_is_left_alone(self):
        rotation = build(ProxyRotationMiddleware, {"PROXIES": [P, Q]})
        request = sent(build(HttpProxyMiddleware), sent(rotation, Request(URL)))
        request.meta["proxy"] = "http://not-p.test"
        self.assertEqual(sent(rotation, request).meta["proxy"], "http://not-p.test")

    def test_dead_proxies_cost_no_retries_and_no_pages(self):
        def site(request):
            return {P: Refused, Q: 407, R: "ok"}[request.meta["proxy"]]

        urls = [f"{URL}{number}" for number in range(20)]
        result = visit(site, {"PROXIES": [P, Q, R], "RETRY_TIMES": 0}, urls)
        self.assertEqual(sorted(page.url for page in result.spider.pages), sorted(urls))
        self.assertEqual((used(result).count(P), used(result).count(Q)), (1, 1))
        self.assertEqual(result.stats["proxies/rests"], 2)

    def test_when_all_fail_the_request_fails_and_never_goes_direct(self):
        result = visit({URL: Refused}, {"PROXIES": [P, Q]})
        self.assertEqual((used(result), len(result.spider.failures)), ([P, Q, P, Q], 1))

    def test_switches_are_limited(self):
        settings = {"PROXIES": [f"p{number}.test" for number in range(20)], "PROXY_MAX_SWITCHES": 3}
        self.assertEqual(len(visit({URL: 407}, settings).urls), 4)
        once = [Request(URL, meta={"dont_retry": True})]
        self.assertEqual(len(visit({URL: 407}, settings, once).urls), 1)

    def test_rests_double_to_their_cap_until_the_proxy_works(self):
        settings = {"PROXIES": [P, Q], "PROXY_BACKOFF": 10, "PROXY_BACKOFF_MAX": 25}
        rotation = build(ProxyRotationMiddleware, settings)
        clock = rotation.crawler.reactor

        def next_through_p():
            while (request := sent(rotation, Request(URL))).meta["proxy"] != P:
                clock.advance(1)
            return request

        def rest_after_failing():
            request, start = next_through_p(), clock.seconds()
            answer(rotation, request, 407)
            answer(rotation, request, 407)  # As from a second request that was under way.
            next_through_p()
            return clock.seconds() - start

        self.assertEqual([rest_after_failing() for _ in range(3)], [10, 20, 25])
        answer(rotation, next_through_p())
        self.assertEqual(rest_after_failing(), 10)
