"""crawlkit in a Twisted program that pins its libraries. tox runs this on several sets of pins."""

import os
from importlib.metadata import version

import pytest
from twisted.trial.unittest import SynchronousTestCase

from tests.support import run_python
from tests.support.certificates import trust_authority
from tests.support.servers import reply, serve_raw

PROGRAM = """
import sys
import treq
from twisted.internet.task import react
from twisted.web.client import Agent

import crawlkit
from crawlkit.agent import CrawlAgent

class Front(crawlkit.Spider):
    name, start_urls = "front", sys.argv[1:]
    def parse(self, response):
        yield {"text": response.css("h1::text").get()}

async def main(reactor):
    for settings in {}, {"DOWNLOAD_AGENT": Agent(reactor)}:
        result = await crawlkit.crawl(Front, settings=settings)
        print(*sorted(item["text"] for item in result.items))
    agent = CrawlAgent(reactor, {})
    for url in Front.start_urls:
        response = await treq.get(url, agent=agent)
        print(await response.text())
    await agent.close()

react(main)
"""


@pytest.mark.parametrize("pin", os.environ.get("CRAWLKIT_TEST_PINS", "").split())
def test_installing_crawlkit_kept_the_pin(pin):
    name, pinned = pin.split("==")
    assert version(name) == pinned


class TwistedProgramTests(SynchronousTestCase):
    def test_crawls_and_uses_both_agents_over_http_and_tls(self):
        plain = serve_raw(self, reply(b"<h1>plain</h1>"))
        secure = serve_raw(self, reply(b"<h1>secure</h1>"), tls=trust_authority(self).good)
        self.assertEqual(
            run_python(PROGRAM, plain.url(), secure.url()).stdout.splitlines(),
            ["plain secure", "plain secure", "<h1>plain</h1>", "<h1>secure</h1>"],
        )
