import gzip
import tempfile
from io import BytesIO
from pathlib import Path

import treq
from twisted.internet import reactor
from twisted.internet.defer import CancelledError, Deferred, gatherResults
from twisted.trial.unittest import SynchronousTestCase, TestCase
from twisted.web.client import readBody
from twisted.web.iweb import IAgent, IResponse
from zope.interface.verify import verifyObject

from crawlkit.agent import CrawlAgent
from crawlkit.exceptions import DownloadCancelledError, IgnoreRequest, SetupError
from crawlkit.http import Response
from tests.net.memory import Network
from tests.support.servers import reply, serve_raw


class TreqTests(TestCase):
    timeout = 30

    def agent(self, **settings):
        agent = CrawlAgent(reactor, settings)
        self.addCleanup(agent.close)
        return agent

    def folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return folder.name

    async def test_it_is_an_agent(self):
        answer = reply(
            gzip.compress(b"text"), b"Content-Encoding: gzip", b"Odd name: x", status=404
        )
        url, agent = serve_raw(self, answer).url().encode(), self.agent()
        verifyObject(IAgent, agent)
        response = await agent.request(b"GET", url)
        verifyObject(IResponse, response)
        self.assertEqual((response.code, response.phrase, response.length), (404, b"Not Found", 4))
        self.assertEqual((response.request.absoluteURI, await readBody(response)), (url, b"text"))
        self.assertEqual(await (await treq.get(url, agent=agent)).text(), "text")

    async def test_a_retry_sends_the_upload_again(self):
        server = serve_raw(self, lambda visit: reply(status=200 if visit.earlier else 500))
        agent = self.agent()
        response = await treq.post(
            server.url(), files={"f": ("a.txt", BytesIO(b"data"))}, agent=agent
        )
        self.assertEqual(response.code, 200)
        self.assertEqual(
            [b"\r\n\r\ndata\r\n" in visit.body for visit in server.visits], [True, True]
        )
        self.assertEqual(agent.crawler.stats.get_value("retry/count"), 1)

    async def test_redirects_and_cookies_stay_with_treq(self):
        moved = reply(b"", b"Location: /end", b"Set-Cookie: a=b", status=302)
        server, agent = serve_raw(self, {"/": moved, "/end": reply()}), self.agent()
        response = await treq.get(server.url(), agent=agent)
        self.assertEqual(([each.code for each in response.history()], response.code), ([302], 200))
        response = await treq.get(server.url(), agent=agent, allow_redirects=False)
        self.assertEqual(response.code, 302)
        self.assertEqual(
            [visit.headers.get("cookie") for visit in server.visits], [None, "a=b", None]
        )

    async def test_cache_robots_and_own_middlewares(self):
        class Signs:
            def process_request(self, request):
                request.headers["X-Signed"] = "yes"

        server = serve_raw(
            self, {"/robots.txt": reply(b"User-agent: *\nDisallow: /no"), "/": reply()}
        )
        agent = self.agent(
            ROBOTSTXT_OBEY=True,
            HTTPCACHE_ENABLED=True,
            HTTPCACHE_DIR=self.folder(),
            DOWNLOADER_MIDDLEWARES={Signs: 500},
        )
        for _ in range(2):
            self.assertEqual(await (await treq.get(server.url(), agent=agent)).text(), "ok")
        await self.assertFailure(treq.get(server.url("/no"), agent=agent), IgnoreRequest)
        seen = [(visit.target, visit.headers["x-signed"]) for visit in server.visits]
        self.assertEqual(seen, [("/robots.txt", "yes"), ("/", "yes")])

    async def test_a_project_s_feeds_and_limits_are_left_alone(self):
        folder, url = self.folder(), serve_raw(self, reply()).url()
        agent = self.agent(FEEDS={f"{folder}/a.json": {}}, JOBDIR=folder, CLOSESPIDER_PAGECOUNT=1)
        for _ in range(3):
            self.assertEqual((await treq.get(url, agent=agent)).code, 200)
        await agent.close()
        self.assertEqual(list(Path(folder).iterdir()), [])


class TimingTests(SynchronousTestCase):
    def setUp(self):
        self.clock = clock = Network()
        self.departures = departures = []

        class Instant:
            def download_request(self, request):
                departures.append(clock.seconds())
                return Deferred() if "stall" in request.url else Response(request.url)

        self.settings = {"DOWNLOAD_HANDLERS": {"http": Instant}, "HTTPPROXY_ENABLED": False}

    def test_requests_are_throttled_and_closing_leaves_no_timer(self):
        delay = {"DOWNLOAD_DELAY": 10, "RANDOMIZE_DOWNLOAD_DELAY": False}
        agent = CrawlAgent(self.clock, self.settings | delay)
        results = gatherResults([agent.request(b"GET", b"http://a.invalid/") for _ in range(3)])
        self.clock.pump([1] * 100)
        self.successResultOf(results)
        self.assertEqual(self.departures, [0, 10, 20])
        closed = agent.close()
        self.clock.advance(0)
        self.successResultOf(closed)
        self.assertEqual(self.clock.getDelayedCalls(), [])
        self.failureResultOf(agent.request(b"GET", b"http://a.invalid/"), DownloadCancelledError)

    def test_a_cancelled_request_is_not_retried(self):
        result = CrawlAgent(self.clock, self.settings).request(b"GET", b"http://a.invalid/stall")
        result.cancel()
        self.clock.pump([1] * 10)
        self.failureResultOf(result, CancelledError)
        self.assertEqual(self.departures, [0])

    def test_a_mistake_in_the_settings_fails_every_request(self):
        agent = CrawlAgent(self.clock, self.settings | {"DOWNLOADER_MIDDLEWARES": {"no.Such": 1}})
        for _ in range(2):
            self.failureResultOf(agent.request(b"GET", b"http://a.invalid/"), SetupError)
        self.successResultOf(agent.close())
