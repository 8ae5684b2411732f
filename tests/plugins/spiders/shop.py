import scrapy


class Tea(scrapy.Item):
    name = scrapy.Field()
    url = scrapy.Field()
    source = scrapy.Field()


class ShopSpider(scrapy.Spider):
    name = "shop"

    def start_requests(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        if name := response.css("h1::text").get():
            yield self.make_item(name)
        yield from response.follow_all(css="a")

    def make_item(self, name):
        return {"name": name}


class ItemSpider(ShopSpider):
    name = "items"

    def make_item(self, name):
        return Tea(name=name)


class AsyncSpider(ShopSpider):
    name = "async"

    async def start(self):
        yield scrapy.Request(self.url)

    async def parse(self, response):
        for output in super().parse(response):
            yield output
