import scrapy
from scrapy_playwright.page import PageMethod


class ClickSpider(scrapy.Spider):
    name = "click"

    def start_requests(self):
        methods = [PageMethod("click", "button"), PageMethod("wait_for_selector", "h1")]
        yield scrapy.Request(
            self.url, meta={"playwright": True, "playwright_page_methods": methods}
        )

    def parse(self, response):
        yield {"name": response.css("h1::text").get(), "flags": response.flags}
        yield from response.follow_all(css="a")


class PageSpider(scrapy.Spider):
    name = "page"

    async def start(self):
        yield scrapy.Request(self.url, meta={"playwright": True, "playwright_include_page": True})

    async def parse(self, response):
        page = response.meta["playwright_page"]
        await page.click("button")
        yield {"name": await page.inner_text("h1")}
        await page.close()
