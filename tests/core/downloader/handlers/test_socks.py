import os
from unittest import mock

from crawlkit.crawler import CrawlerRunner
from crawlkit.net.errors import TunnelError
from tests.core.downloader.handlers.case import HandlerTestCase
from tests.support.crawls import spider_with
from tests.support.http2 import nginx
from tests.support.servers import closed_port, microsocks, reply, serve_raw


class SocksTests(HandlerTestCase):
    async def test_both_schemes_carry_http_https_and_http2(self):
        proxy = microsocks(self, "me", "p@ss")
        plain, secure = serve_raw(self, reply()), nginx(self)[0] + "/about"
        for scheme in ("socks5", "socks5h"):
            meta = {"proxy": f"{scheme}://me:p%40ss@{proxy}"}
            response = await self.fetch(plain.url("/a?b", "localhost"), meta=meta)
            self.assertEqual((response.body, plain.visits[-1].target), (b"ok", "/a?b"))
            self.assertNotIn("proxy-authorization", plain.visits[-1].headers)
            for http2, protocol in ((False, "HTTP/1.1"), (True, "h2")):
                response = await self.fetch(secure, {"DOWNLOAD_HTTP2": http2}, meta=meta)
                self.assertEqual(response.protocol, protocol)

    async def test_refusals(self):
        proxy, url = microsocks(self, "me", "right"), f"http://127.0.0.1:{closed_port(self)}/"
        for login, words in [
            ("", "wants credentials"),
            ("me:sesame@", "user name or password"),
            ("me:right@", "refused the connection"),
        ]:
            meta = {"proxy": f"socks5://{login}{proxy}"}
            problem = str(await self.failure(TunnelError, url, meta=meta))
            self.assertIn(words, problem)
            self.assertNotIn("sesame", problem)

    async def test_a_crawl_takes_the_proxy_from_the_environment_or_the_rotation(self):
        proxy = "socks5h://me:caf%C3%A9%E2%82%AC@" + microsocks(self, "me", "café€")
        dead = f"socks5://127.0.0.1:{closed_port(self)}"
        used = []
        spider = spider_with(
            start_urls=[serve_raw(self, reply()).url()],
            parse=lambda self, response: used.append(response.meta["proxy"]),
        )
        others = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        for variables, settings in (({"all_proxy": proxy}, {}), ({}, {"PROXIES": [dead, proxy]})):
            with mock.patch.dict(os.environ, others | variables, clear=True):
                await CrawlerRunner(settings).crawl(spider)
        self.assertEqual(used, ["socks5h://" + proxy.partition("@")[2]] * 2)
