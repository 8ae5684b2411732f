from dataclasses import dataclass

import attrs
from twisted.internet.task import deferLater

from crawlkit import Field, Item
from crawlkit.exceptions import DropItem
from crawlkit.pipelines import ItemPipelineManager
from crawlkit.testing import CrawlTestCase
from tests.support.crawls import any_page, capture_log, spider_with


class ItemTests(CrawlTestCase):
    def send(self, items, *pipelines, settings=(), **options):
        chain = {pipeline: order for order, pipeline in enumerate(pipelines)}
        spider = spider_with(parse=lambda self, response: items)
        return self.crawl(spider, any_page, {"ITEM_PIPELINES": chain, **dict(settings)}, **options)

    def test_every_kind_of_item_is_taken_alone_or_among_others(self):
        class Declared(Item):
            n = Field()

        @dataclass
        class Data:
            n: int

        @attrs.define
        class Defined:
            n: int

        items = [{"n": 1}, Declared(n=1), Data(1), Defined(1)]
        self.assertEqual(self.send(items).items, items)
        self.assertEqual([self.send(item).items[0] for item in items], items)

    def test_pipelines_of_every_style_run_in_order(self):
        class Plain:
            def process_item(self, item, spider):
                return {"via": item["via"] + spider.name}

        class Deferring:
            def process_item(_, item):
                return deferLater(self.clock, 1, dict, via=item["via"] + " deferred")

        class Awaiting:
            async def process_item(self, item):
                return {"via": item["via"] + " awaited"}

        result = self.send({"via": ""}, Plain, Deferring, Awaiting)
        self.assertEqual(result.items, [{"via": "sample deferred awaited"}])

    def test_a_dropped_or_failed_item_spares_the_others(self):
        class Picky:
            def process_item(self, item):
                if item["n"] < 0:
                    raise DropItem("negative")
                return {"n": 6 // item["n"]}

        result = self.send([{"n": -1}, {"n": 0}, {"n": 2}], Picky, allow_errors=True)
        self.assertEqual((result.items, result.dropped_items), ([{"n": 3}], [{"n": -1}]))
        self.assertEqual([failure.type for failure in result.errors], [ZeroDivisionError])

    def test_no_more_than_concurrent_items_wait_at_once(self):
        class Slow:
            def process_item(_, item):
                return deferLater(self.clock, 1, lambda: item)

        result = self.send([{}] * 12, Slow, settings={"CONCURRENT_ITEMS": 4})
        self.assertEqual((len(result.items), result.elapsed), (12, 3))

    def test_a_pipeline_that_returns_nothing_is_named_once(self):
        class Forgetful:
            def process_item(self, item):
                pass

        log = capture_log(self)
        self.send([{}, {}], Forgetful)
        self.assertEqual(len(log), 1)
        self.assertIn("Forgetful.process_item returned None", log[0])

    def test_a_pipeline_that_cannot_open_fails_the_start_and_the_others_close(self):
        closed = []

        class Sound:
            def close_spider(self, spider):
                closed.append(type(self))

        class Faulty(Sound):
            def open_spider(self):
                raise OSError("no database")

        self.assertRaises(OSError, self.send, {}, Sound, Faulty)
        self.assertEqual((closed, self.clock.getDelayedCalls()), ([Sound], []))

    def test_an_item_processor_may_override_either_eras_method(self):
        class Older(ItemPipelineManager):
            def process_item(self, item, spider):
                return super().process_item({"era": "older"}, spider)

        class Newer(ItemPipelineManager):
            async def process_item_async(self, item):
                return await super().process_item_async({"era": "newer"})

        for processor, era in ((Older, "older"), (Newer, "newer")):
            result = self.send({}, settings={"ITEM_PROCESSOR": processor})
            self.assertEqual(result.items, [{"era": era}])
