"""scrapy-magicfields, which imports names that Scrapy has since removed."""

from tests.plugins.support import TEAS, PluginTestCase


class MagicFieldsTests(PluginTestCase):
    settings = {
        "BOT_NAME": "teabot",
        "SPIDER_MODULES": ["tests.plugins.spiders.shop"],
        "SPIDER_MIDDLEWARES": {"scrapy_magicfields.MagicFieldsMiddleware": 100},
        "MAGIC_FIELDS": {
            "url": "$response:url",
            "source": "$field:name by $spider:name of $setting:BOT_NAME",
        },
    }

    def check_fields(self, spider):
        expected = [
            {
                "name": tea,
                "url": self.site.url(f"/teas/{tea}"),
                "source": f"{tea} by {spider} of teabot",
            }
            for tea in TEAS
        ]
        self.assertCountEqual(self.crawl(spider).items, expected)

    def test_dicts_gain_the_fields(self):
        self.check_fields("shop")

    def test_items_gain_the_fields(self):
        self.check_fields("items")
