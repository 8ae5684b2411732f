import scrapy
from scrapy_splash import SplashFormRequest, SplashRequest

SCRIPT = "function main(splash) --[[ The stand-in does not run this. ]] end"


class RenderSpider(scrapy.Spider):
    name = "render"

    def start_requests(self):
        yield self.rendered(self.url)

    def rendered(self, url):
        return SplashRequest(url, args={"wait": 0.5})

    def parse(self, response):
        if name := response.css("h1::text").get():
            yield {"name": name, "url": response.url, "class": type(response).__name__}
        for link in response.css("a::attr(href)").getall():
            yield self.rendered(response.urljoin(link))


class ScriptSpider(RenderSpider):
    name = "script"

    def rendered(self, url):
        return SplashRequest(
            url, endpoint="execute", args={"lua_source": SCRIPT}, cache_args=["lua_source"]
        )


class FencedSpider(RenderSpider):
    name = "fenced"
    allowed_domains = ["localhost"]


class PasswordSpider(RenderSpider):
    name = "password"
    http_user = "splash"
    http_pass = "secret"
    http_auth_domain = None


class FormSpider(RenderSpider):
    name = "form"

    def parse(self, response):
        yield SplashFormRequest.from_response(
            response, formdata={"tea": "assam"}, callback=super().parse
        )
