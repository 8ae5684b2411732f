from datetime import timedelta
from decimal import Decimal

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import HtmlResponse, Response
from crawlkit.item import Field, Item
from crawlkit.loader import ItemLoader
from crawlkit.loader.processors import Join, MapCompose, TakeFirst
from crawlkit.selector import Selector

PAGE = HtmlResponse("http://example.com/", body=b"<h1> Tea </h1><ul><li>a<li>b</ul>")


class Product(Item):
    name = Field(input_processor=MapCompose(str.strip), output_processor=TakeFirst())
    tags = Field(output_processor=Join(","))


class ItemLoaderTests(SynchronousTestCase):
    def test_a_zero_is_a_value_and_a_blank_is_not(self):
        def load(value):
            loader = ItemLoader({})
            loader.n_in, loader.n_out = (lambda _: value), TakeFirst()
            loader.add_value("n", "text")
            return loader.load_item()

        for zero in 0, 0.0, False, Decimal(0), timedelta():
            self.assertIs(load(zero)["n"], zero)
        for blank in None, "", [], {}:
            self.assertEqual(load(blank), {})

    def test_loads_from_a_response(self):
        loader = ItemLoader(Product(), response=PAGE)
        loader.add_css("name", "h1::text")
        loader.nested_xpath("//ul").add_xpath("tags", "li/text()")
        self.assertEqual(dict(loader.load_item()), {"name": "Tea", "tags": "a,b"})

    def test_a_selector_wins_and_the_response_is_context(self):
        loader = ItemLoader(selector=Selector(text="<h1>Other"), response=PAGE, unit="kg")
        self.assertEqual(loader.get_css("h1::text"), ["Other"])
        self.assertEqual((loader.context["response"], loader.context["unit"]), (PAGE, "kg"))

    def test_a_binary_response_gives_no_selector(self):
        loader = ItemLoader(response=Response("http://example.com/"))
        self.assertIsNone(loader.selector)
        self.assertIsInstance(loader.item, Item)
