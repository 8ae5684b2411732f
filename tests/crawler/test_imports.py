"""What a crawl imports, and when."""

import json
import tempfile
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.settings.default_settings import COMPONENT_SWITCHES
from tests.support import run_python
from tests.support.certificates import certificates, trust_authority
from tests.support.servers import reply, serve_raw

HEAVY = {
    *("OpenSSL", "cryptography", "service_identity", "certifi", "h2", "twisted.web"),
    *("lxml", "parsel", "cssselect", "jmespath", "itemadapter", "itemloaders", "protego"),
    *("sqlite3", "redis", "boto3", "botocore", "PIL", "pyarrow", "openpyxl", "playwright"),
    *("crawlkit.frontier.job", "crawlkit.selector", "crawlkit.net.ftp", "crawlkit.workers"),
    *("crawlkit.browser.renderer", "crawlkit.core.downloader.handlers.disk", "crawlkit.net.http2"),
    *(path.rpartition(".")[0] for path in COMPONENT_SWITCHES),
}

SPIDER = """
import json, sys
from crawlkit import Spider

class Plain(Spider):
    name = "plain"
    start_urls = [%r]

    def parse(self, response):
        yield {"size": len(response.body)}

    def closed(self, reason):
        print(json.dumps([self.crawler.stats.get_value("item_scraped_count"), *sys.modules]))
"""

SCRIPT = """
from crawlkit.crawler import CrawlerProcess
process = CrawlerProcess({"FEEDS": {"out.jsonl": {"format": "jsonlines"}}})
process.crawl(Plain)
process.start()
"""

COMMAND = """
import runpy, sys
sys.argv[1:] = ["runspider", "plain.py", "-O", "out.jsonl"]
runpy.run_module("crawlkit", run_name="__main__")
"""


class ProcessTests(SynchronousTestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def heavy_modules(self, code):
        items, *modules = json.loads(run_python(code, cwd=self.folder).stdout)
        self.assertEqual(items, 1)
        return HEAVY.intersection(modules)

    def test_a_plain_http_crawl_imports_no_heavy_library(self):
        spider = SPIDER % serve_raw(self, reply(b"<p>a", b"Content-Type: text/html")).url("/")
        (self.folder / "plain.py").write_text(spider)
        self.assertEqual(self.heavy_modules(spider + SCRIPT), set())
        self.assertEqual(self.heavy_modules(COMMAND), set())

    def test_https_imports_openssl(self):
        site = serve_raw(self, reply(), tls=trust_authority(self).good)
        self.assertIn("OpenSSL", self.heavy_modules(SPIDER % site.url("/") + SCRIPT))

    def test_the_reactors_own_tls_still_works(self):
        code = """
            import sys
            from crawlkit.crawler import CrawlerProcess
            CrawlerProcess()
            from twisted.internet import interfaces, protocol, reactor
            assert "OpenSSL" not in sys.modules and interfaces.IReactorSSL.providedBy(reactor)
            from twisted.internet import ssl
            from twisted.protocols import tls
            assert isinstance(tls.TLSMemoryBIOFactory, type) and ssl.__file__

            class Server(protocol.Protocol):
                def connectionMade(self):
                    self.transport.write(b"secret")

            class Client(protocol.Protocol):
                def connectionMade(self):
                    self.transport.startTLS(ssl.CertificateOptions())

                def dataReceived(self, data):
                    print(data)
                    reactor.stop()

            options = ssl.PrivateCertificate.loadPEM(open(sys.argv[1]).read()).options()
            port = reactor.listenSSL(
                0, protocol.Factory.forProtocol(Server), options, interface="127.0.0.1"
            )
            factory = protocol.ClientFactory.forProtocol(Client)
            reactor.connectTCP("127.0.0.1", port.getHost().port, factory)
            reactor.run()
        """
        done = run_python(code, certificates().good, timeout=60)
        self.assertEqual(done.stdout, "b'secret'\n")


class GuestTests(SynchronousTestCase):
    def test_a_first_crawl_imports_no_part_of_the_package_on_the_hosts_loop(self):
        code = """
import asyncio, sys
from crawlkit import Spider
%s

class Page(Spider):
    name = "page"
    start_urls = sys.argv[1:]

    def parse(self, response):
        print(response.css("p::text").get())

async def main():
    before = set(sys.modules)
    await start(Page)
    late = set(sys.modules) - before
    print(sorted(name for name in late if name.startswith(("crawlkit", "OpenSSL", "lxml"))))

asyncio.run(main())
"""
        page = reply(b"<p>a", b"Content-Type: text/html")
        url = serve_raw(self, page, tls=trust_authority(self).good).url("/")
        for opening in (
            "from crawlkit import crawl as start",
            "from crawlkit.crawler import AsyncCrawlerRunner; start = AsyncCrawlerRunner().crawl",
        ):
            self.assertEqual(run_python(code % opening, url).stdout, "a\n[]\n")
