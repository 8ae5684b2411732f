"""`crawlkit parse URL`"""

from __future__ import annotations

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from itemadapter import is_item
from twisted.python.failure import Failure

from crawlkit.commands import BaseRunSpiderCommand, only_argument
from crawlkit.commands._spiders import leave_project_data_alone, spider_for, starting_with
from crawlkit.exceptions import SetupError
from crawlkit.http import Request, Response
from crawlkit.spiders import Spider
from crawlkit.utils.display import pprint
from crawlkit.utils.spider import with_output


class Command(BaseRunSpiderCommand):
    requires_project = True

    def syntax(self) -> str:
        return "[options] <url>"

    def short_desc(self) -> str:
        return "Show what a spider's callback makes of a URL"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--spider", help="use this spider, not the one that handles the URL")
        add("-c", "--callback", help="the name of the method to call")
        add("-r", "--rules", action="store_true", help="find the callback by CrawlSpider's rules")
        add("-m", "--meta", type=_json_object, help="the request's meta, as JSON")
        add("--cbkwargs", type=_json_object, help="the callback's keyword arguments, as JSON")
        add("-d", "--depth", type=int, default=1, help="how many levels of pages to fetch (1)")
        add("--pipelines", action="store_true", help="send the items through the pipelines")
        add("--noitems", action="store_true", help="leave the items out")
        add("--nolinks", action="store_true", help="leave the requests out")
        add("--nocolour", action="store_true", help="print no colour")
        add("-v", "--verbose", action="store_true", help="print each level, not only the last")

    def process_options(self, args: list[str], opts: Namespace) -> None:
        leave_project_data_alone(self.settings, *([] if opts.pipelines else ["ITEM_PIPELINES"]))
        super().process_options(args, opts)

    def run(self, args: list[str], opts: Namespace) -> None:
        url = only_argument(args, "URL")
        process = self.crawler_process
        spider_class = spider_for(process.spider_loader, opts.spider, url)
        if spider_class is None:
            raise SetupError("No single spider handles that URL. Name one with --spider.")
        if opts.callback and not callable(getattr(spider_class, opts.callback, None)):
            raise SetupError(f"Cannot find callback {opts.callback!r} in {spider_class.name}.")
        recorder = _Recorder(opts)
        process.crawl(
            starting_with(spider_class, lambda spider: [recorder.first_request(spider, url)]),
            **opts.spargs,
        )
        process.start()
        if not recorder.levels:
            raise SetupError(f"No callback finished for {Request(url)}. The log says why.")
        recorder.print_levels()


class _Recorder:
    """Stands in for each callback, to note its output and to stop at the depth asked for."""

    def __init__(self, opts: Namespace) -> None:
        self._opts = opts
        self.levels: dict[int, list[Any]] = defaultdict(list)

    def first_request(self, spider: Spider, url: str) -> Request:
        request = Request(
            url, meta=self._opts.meta, cb_kwargs=self._opts.cbkwargs, dont_filter=True
        )
        if self._opts.callback:
            request.callback = getattr(spider, self._opts.callback)
        elif self._opts.rules:
            request.callback = _callback_by_rules(spider, url)
        return self._watched(request, spider, level=1)

    def _watched(self, request: Request, spider: Spider, level: int) -> Request:
        callback = request.callback or spider._parse

        def record(output: list[Any]) -> list[Any]:
            self.levels[level] += output
            items = list(filter(is_item, output))
            if level >= self._opts.depth:
                return items
            return items + [self._watched(link, spider, level + 1) for link in _requests(output)]

        def watch(response: Response, **cb_kwargs: Any) -> Any:
            # Callbacks that repeat a request must find their own callback on it.
            assert response.request is not None
            response.request.callback = request.callback
            return with_output(callback(response, **cb_kwargs), record)

        def watch_failure(failure: Failure) -> Any:
            result = request.errback(failure) if request.errback else failure
            return result if isinstance(result, Failure) else with_output(result, record)

        return request.replace(callback=watch, errback=watch_failure)

    def print_levels(self) -> None:
        if self._opts.verbose:
            for level, output in sorted(self.levels.items()):
                self._print(f"DEPTH LEVEL: {level}", output, output)
        else:
            last = max(self.levels)
            everything = [one for output in self.levels.values() for one in output]
            self._print(f"STATUS DEPTH LEVEL {last}", everything, self.levels[last])

    def _print(self, title: str, items_from: list[Any], requests_from: list[Any]) -> None:
        print(f"\n>>> {title} <<<")
        for hidden, heading, values in (
            (self._opts.noitems, "Scraped Items", list(filter(is_item, items_from))),
            (self._opts.nolinks, "Requests", _requests(requests_from)),
        ):
            if not hidden:
                print(f"# {heading}  ".ljust(77, "-"))
                pprint(values, colorize=not self._opts.nocolour)


def _requests(output: list[Any]) -> list[Request]:
    return [one for one in output if isinstance(one, Request)]


def _callback_by_rules(spider: Spider, url: str) -> Callable[..., Any]:
    for rule in getattr(spider, "rules", ()):
        if rule.link_extractor.matches(url):
            callback = rule.callback or "parse"
            return callback if callable(callback) else getattr(spider, callback)  # type: ignore[no-any-return]
    raise SetupError(f"No rule of {spider.name} matches {Request(url)}. Name a --callback.")


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ArgumentTypeError("""give a JSON object, such as '{"page": 2}'""")
    return value
