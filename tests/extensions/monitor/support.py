"""A small shop with a few faults, and readers for what is written about it."""

from parsel import Selector

from crawlkit import Request, Spider
from crawlkit.testing import Page


class Shop(Spider):
    name = "shop"

    async def start(self):
        for number in range(10):
            yield Request(f"http://a.test/{number}")
        yield Request("http://b.test/broken?api_key=hunter2hunter2")
        yield Request("http://b.test/gone")

    def parse(self, response):
        number = int(response.url.rpartition("/")[2])
        yield {"number": number, "price": 0 if number < 4 else None, "note": " "}


def shop(request):
    status = 500 if "broken" in request.url else 404 if "gone" in request.url else 200
    return Page(status=status, delay=0.2)


def table(html, title):
    """The rows of a report's section, as lists of texts."""
    rows = Selector(html).xpath("//section[starts-with(h2, $title)]//tr[td]", title=title)
    return [
        [" ".join(" ".join(cell.css("::text").getall()).split()) for cell in row.css("td")]
        for row in rows
    ]


def tiles(html):
    return {
        each.css("dt::text").get(): each.css("dd::text").get()
        for each in Selector(html).css("dl div")
    }


def samples(text, spider="shop"):
    """A spider's metrics, by name and then the values of their other labels."""
    from prometheus_client.parser import text_string_to_metric_families

    found = {}
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            if labels.pop("spider") == spider:
                key = " ".join([name.removeprefix("crawlkit_"), *labels.values()])
                assert key not in found, key
                found[key] = value
    return found
