from twisted.internet.testing import MemoryReactorClock

from crawlkit import Request, signals
from crawlkit.crawler import Crawler
from crawlkit.exceptions import UnsafeRequestError
from crawlkit.http import Response
from crawlkit.net.resolver import Resolver
from crawlkit.pipelines import media
from crawlkit.pipelines.media import MediaPipeline
from crawlkit.testing import Page, Refused
from tests.pipelines.support import SITE, Lister, MediaCase


class Bodies(MediaPipeline):
    def get_media_requests(self, item, info):
        return [url if isinstance(url, Request) else Request(url) for url in item["urls"]]

    def media_downloaded(self, response, request, info):
        return response.body

    def item_completed(self, results, item, info):
        return {"got": [result if ok else result.type for ok, result in results]}


class MediaPipelineTests(MediaCase):
    pipeline = Bodies

    def test_results_keep_their_order_and_a_url_is_downloaded_once(self):
        site = {"/slow": Page(b"slow", delay=5), "/fast": b"fast"}
        item = {"urls": [f"{SITE}/slow", f"{SITE}/fast", f"{SITE}/slow"]}
        crawl = self.crawl(site, item, item)
        self.assertEqual(crawl.items, [{"got": [b"slow", b"fast", b"slow"]}] * 2)
        self.assertEqual(len(crawl.urls), 3)

    def test_a_request_keeps_its_callback_and_errback(self):
        requests = [
            Request(SITE + path, callback=bytes.upper, errback=lambda failure: "recovered")
            for path in ("/up", "/down")
        ]
        crawl = self.crawl({"/up": b"up", "/down": Refused}, {"urls": requests})
        self.assertEqual(crawl.items, [{"got": [b"UP", "recovered"]}])

    def test_hooks_may_be_coroutines_and_open_spider_need_not_call_super(self):
        class Known(Bodies):
            def open_spider(self, spider):
                pass

            async def media_to_download(self, request, info, *, item=None):
                return f"known to {info.spider.name}"

        crawl = self.crawl({}, {"urls": [f"{SITE}/a"]}, pipeline=Known)
        self.assertEqual((crawl.items, len(crawl.urls)), ([{"got": ["known to lister"]}], 1))

    def test_old_outcomes_are_forgotten(self):
        self.patch(media, "REMEMBERED_DOWNLOADS", 2)
        crawl = self.crawl({}, *({"urls": [f"{SITE}/{n}"]} for n in (1, 2, 1, 3, 1)))
        self.assertEqual([url[-1] for url in crawl.urls[1:]], ["1", "2", "3", "1"])


class PublicPage:
    def process_request(self, request):
        return Response(request.url) if request.url == f"{SITE}/" else None


class ReachTests(MediaCase):
    """The real handlers, on a reactor that opens no socket and a resolver that asks nobody."""

    def fetch(self, url, **settings):
        reactor, items = MemoryReactorClock(), []
        settings.update(
            ITEM_PIPELINES={Bodies: 1},
            DOWNLOADER_MIDDLEWARES={PublicPage: 1},
            HTTPPROXY_ENABLED=False,
        )
        crawler = Crawler(Lister, settings, reactor=reactor)

        def fake_resolver():
            crawler.engine.downloader.resolver = Resolver(reactor, 0, 0, lambda host: ["10.0.0.7"])

        crawler.signals.connect(fake_resolver, signals.spider_opened)
        crawler.signals.connect(lambda item: items.extend(item["got"]), signals.item_scraped)
        crawler.crawl(items=[{"urls": [url]}])
        reactor.pump([0.01] * 5)
        outcome = list(items), [client[0] for client in reactor.tcpClients]
        crawler.stop()
        reactor.pump([1] * 10)
        return outcome

    def test_a_remote_page_cannot_name_a_local_file(self):
        secret = self.folder / "secret"
        secret.write_text("tea")
        self.assertEqual(self.fetch(secret.as_uri()), ([UnsafeRequestError], []))
        allowed = self.fetch(secret.as_uri(), DOWNLOAD_ALLOW_REMOTE_TO_FILE=True)
        self.assertEqual(allowed, ([b"tea"], []))

    def test_a_public_page_cannot_name_a_private_address(self):
        for url in "http://10.0.0.7/a.png", "http://inside.test/a.png":
            self.assertEqual(self.fetch(url), ([UnsafeRequestError], []))
            allowed = self.fetch(url, DOWNLOAD_ALLOW_PRIVATE_ADDRESSES=True)
            self.assertEqual(allowed, ([], ["10.0.0.7"]))
