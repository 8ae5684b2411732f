from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule
from scrapy_redis.spiders import RedisCrawlSpider, RedisSpider


class FedSpider(RedisSpider):
    name = "fed"

    def parse(self, response):
        yield {"name": response.css("h1::text").get(), "order": response.meta["order"]}


class FedCrawlSpider(RedisCrawlSpider):
    name = "fed_rules"
    rules = [Rule(LinkExtractor(allow="/teas/"), callback="parse_tea", follow=True)]

    def parse_tea(self, response):
        yield {"name": response.css("h1::text").get()}
