from itertools import product

from twisted.internet.defer import succeed

from crawlkit import Request, signals
from crawlkit.core.outcomes import MAX_REASONS, Loss, Outcomes
from crawlkit.downloadermiddlewares.retry import RetryMiddleware, get_retry_request
from crawlkit.exceptions import CloseSpider, DropItem, IgnoreRequest, RequestLost, StopDownload
from crawlkit.linkextractors import LinkExtractor
from crawlkit.spiders import CrawlSpider, CSVFeedSpider, Rule, XMLFeedSpider
from crawlkit.testing import CrawlTestCase, Page, Refused
from tests.core.test_engine import listening
from tests.support.crawls import URL, any_page, capture_log, spider_with


def with_errback(errback, **members):
    def start_requests(self):
        yield Request(URL, errback=self.failed)

    return spider_with(start_requests=start_requests, failed=errback, **members)


def raising(error):
    def hook(*arguments):
        raise error

    return hook


def component(**hooks):
    return {type("Component", (), hooks): 1}


class AccountCase(CrawlTestCase):
    def account(self, spider, site=any_page, **settings):
        """The counts, by their stats' names. Each loss must have been announced, too."""
        self.losses = []
        listener = listening(loss_recorded=lambda loss: self.losses.append(loss))
        settings = {"RETRY_ENABLED": False, **listener, **settings}
        result = self.crawl(spider, site, settings, allow_errors=True)
        self.outcomes = result.crawler.outcomes
        counts = {k[9:]: n for k, n in result.stats.items() if k.startswith("outcomes/")}
        self.assertEqual(len(self.losses), sum(n for k, n in counts.items() if "/lost/" in k))
        return counts


class DownloadTests(AccountCase):
    def test_a_status_is_an_answer_or_a_loss(self):
        statuses = {304: 0, 403: 0, 404: 0, 429: 1, 500: 1, 503: 1, 999: 1}
        for status, is_lost in statuses.items():
            outcome = "lost" if is_lost else "filtered"
            self.assertEqual(
                self.account(spider_with(), {URL: status}), {f"request/{outcome}/HTTP {status}": 1}
            )
        self.assertEqual(self.losses, [Loss("request", URL, "HTTP 999", "", 999)])

    def test_a_status_that_the_spider_asked_for_is_done(self):
        spider = spider_with(handle_httpstatus_list=[503])
        self.assertEqual(self.account(spider, {URL: 503}), {"request/done": 1})

    def test_retries_and_redirects_are_one_request(self):
        replies = iter([500, Page(status=302, headers={"Location": "/b"}), "ok"])
        counts = self.account(spider_with(), lambda _: next(replies), RETRY_ENABLED=True)
        self.assertEqual(counts, {"request/done": 1})

    def test_a_rule_does_not_hide_a_loss(self):
        class Rules(CrawlSpider):
            name, start_urls, rules = "rules", [URL], [Rule(LinkExtractor())]

        site = {URL: "<a href=a>a</a><a href=b>b</a>", f"{URL}a": 502, f"{URL}b": Refused}
        self.account(Rules, site)
        causes = {loss.url: loss.cause for loss in self.losses}
        self.assertEqual(
            causes, {f"{URL}a": "HTTP 502", f"{URL}b": "DownloadConnectionRefusedError"}
        )

    def test_what_a_downloader_middleware_raises(self):
        for error, outcome in (
            (IgnoreRequest("no"), "filtered/IgnoreRequest"),
            (IgnoreRequest("no", reason="paywall"), "filtered/paywall"),
            (StopDownload(), "filtered/StopDownload"),
            (RequestLost("no", reason="captcha"), "lost/captcha"),
            (KeyError("no"), "lost/KeyError"),
        ):
            middlewares = component(process_request=raising(error))
            counts = self.account(spider_with(), DOWNLOADER_MIDDLEWARES=middlewares)
            self.assertEqual(counts, {f"request/{outcome}": 1})

    def test_a_duplicate_is_filtered_but_a_filtered_retry_is_lost(self):
        spider = spider_with(start_requests=lambda self: [Request(URL), Request(URL)])
        again = component(process_response=lambda self, request, response: request.copy())
        self.assertEqual(
            self.account(spider, DOWNLOADER_MIDDLEWARES=again),
            {"request/filtered/duplicate": 1, "request/lost/retry filtered as a duplicate": 1},
        )

    def test_a_password_is_not_kept(self):
        self.account(spider_with(start_urls=["http://ann:hunter2@site.test/"]), lambda _: 500)
        self.assertNotIn("hunter2", self.losses[0].url)


class ErrbackTests(AccountCase):
    def both(self, errback):
        """The outcomes after a 503 and after a network error, with the cause taken off."""
        found = []
        for reply in (503, Refused):
            site = {URL: reply, f"{URL}other": "ok"}
            counts = self.account(with_errback(errback), site)
            found.append({"/".join(name.split("/")[:2]): n for name, n in counts.items()})
        self.assertEqual(*found)
        return found[0]

    def test_one_that_only_logs_leaves_the_loss_and_that_is_logged(self):
        lines = capture_log(self)
        self.assertEqual(self.both(lambda self, failure: None), {"request/lost": 1})
        self.assertIn(f"Lost <GET {URL}>: HTTP 503", lines)

    def test_one_that_yields_something_undoes_it(self):
        async def coroutine(self, failure):
            return {"gap": 1}

        async def generator(self, failure):
            yield {"gap": 1}

        for errback in (coroutine, generator, lambda *_: succeed([{"gap": 1}])):
            self.assertEqual(self.both(errback), {"request/done": 1, "item/done": 1})
        self.assertEqual(self.both(lambda *_: Request(f"{URL}other")), {"request/done": 2})

    def test_one_that_says_handled_undoes_it(self):
        handle = lambda self, failure: setattr(failure, "handled", True)  # noqa: E731
        self.assertEqual(self.both(handle), {"request/done": 1})

    def test_asking_again_in_vain_undoes_nothing(self):
        self.assertEqual(
            self.both(lambda self, failure: [None, failure.request.copy()]),
            {"request/lost": 1, "request/filtered": 1},
        )

    def test_one_that_raises_after_yielding_undoes_nothing(self):
        def errback(self, failure):
            yield {"gap": 1}
            failure.raiseException()

        self.assertEqual(self.both(errback), {"request/lost": 1, "item/done": 1})

    def test_one_that_raises_over_a_404_is_a_loss(self):
        counts = self.account(with_errback(raising(KeyError("sku"))), {URL: 404})
        self.assertEqual(counts, {"request/lost/KeyError": 1})


class CallbackTests(AccountCase):
    def half_way(self, **settings):
        def parse(self, response):
            yield {"n": 1}
            raise ValueError("no price")

        return self.account(spider_with(parse=parse), **settings)

    def test_an_exception_is_a_loss(self):
        self.assertEqual(self.half_way(), {"item/done": 1, "request/lost/ValueError": 1})
        self.assertEqual(str(self.losses[0]), "ValueError: no price")
        self.assertIsInstance(self.losses[0].exception, ValueError)

    def test_an_exception_hook_is_judged_as_an_errback_is(self):
        def handle(self, response, exception):
            exception.handled = True
            return []

        def collect(self, response, result):
            return list(result)

        for hook, expected in (
            (lambda *_: [], {"item/done": 1, "request/lost/ValueError": 1}),
            (lambda *_: [{"n": 2}], {"item/done": 2, "request/done": 1}),
            (handle, {"item/done": 1, "request/done": 1}),
        ):
            middlewares = component(process_spider_exception=hook, process_spider_output=collect)
            self.assertEqual(self.half_way(SPIDER_MIDDLEWARES=middlewares), expected)

    def test_an_input_hook_may_filter(self):
        middlewares = component(process_spider_input=raising(IgnoreRequest()))
        counts = self.account(spider_with(), SPIDER_MIDDLEWARES=middlewares)
        self.assertEqual(counts, {"request/filtered/IgnoreRequest": 1})

    def test_a_value_that_is_no_item_is_a_loss(self):
        counts = self.account(spider_with(parse=lambda *_: [[{"n": 1}]]))
        self.assertEqual(counts, {"request/done": 1, "item/lost/invalid output": 1})

    def test_close_spider_leaves_its_page_unless_the_reason_is_finished(self):
        for reason, outcome in (("banned", "left"), ("finished", "done")):
            counts = self.account(spider_with(parse=raising(CloseSpider(reason))))
            self.assertEqual(counts, {f"request/{outcome}": 1})
            self.assertEqual(self.outcomes.is_complete(reason), outcome == "done")

    def test_what_a_limit_leaves_is_no_loss(self):
        spider = spider_with(parse=lambda *_: [Request(f"{URL}{n}") for n in range(5)])
        counts = self.account(spider, CLOSESPIDER_PAGECOUNT=1)
        self.assertEqual(counts, {"request/done": 1, "request/left": 5})
        self.assertTrue(self.outcomes.is_complete("closespider_pagecount"))


class GeneratorReturnTests(AccountCase):
    LOST = "request/lost/output returned by a generator"

    def returning(self, value):
        def method(self, *arguments):
            yield {"n": 1}
            return value

        return method

    def test_output_that_is_returned_is_a_loss(self):
        for value in ({"n": 2}, [{"n": 2}], Request(f"{URL}a"), ({} for _ in "a")):
            counts = self.account(spider_with(parse=self.returning(value)))
            self.assertEqual(counts, {"item/done": 1, self.LOST: 1})
            self.assertIn("method has a `yield`", self.losses[0].message)

    def test_so_it_is_behind_a_condition(self):
        def parse(spider, response):
            yield {"n": 1}
            return {"n": 2} if response.body else None

        counts = self.account(spider_with(parse=parse), {URL: "a"})
        self.assertEqual(counts, {"item/done": 1, self.LOST: 1})

    def test_other_values_and_what_was_also_yielded_are_not(self):
        def parse(spider, response):
            items = [{"n": 1}]
            yield from items
            return items

        for callback in (parse, *map(self.returning, (None, [], False, 3, "done", ["a"]))):
            counts = self.account(spider_with(parse=callback))
            self.assertEqual(counts, {"item/done": 1, "request/done": 1})

    def test_errbacks_and_the_start(self):
        method = self.returning([Request(f"{URL}a")])
        for spider in (with_errback(method), spider_with(start_requests=method)):
            self.assertEqual(self.account(spider, {URL: 404}), {"item/done": 1, self.LOST: 1})

    def test_a_middleware_that_returns_its_input_unread(self):
        def hook(stream):
            return stream
            yield

        async def start(spider):
            yield Request(URL)

        hooks = {
            "process_spider_output": lambda mw, response, result, spider: hook(result),
            "process_start_requests": lambda mw, start_requests, spider: hook(start_requests),
        }
        starts = {"start": start}, {"start_requests": lambda spider: [Request(URL)]}, {}
        for (name, method), members in product(hooks.items(), starts):
            spider = spider_with(parse=lambda *_: {"n": 1}, **members)
            counts = self.account(spider, SPIDER_MIDDLEWARES=component(**{name: method}))
            self.assertEqual(counts, {self.LOST: 1})

    def test_a_middleware_may_return_what_it_has_read(self):
        def hook(stream):
            yield from stream
            return stream

        middleware = component(
            process_spider_output=lambda mw, response, result, spider: hook(result),
            process_start_requests=lambda mw, start_requests, spider: hook(start_requests),
        )
        spider = spider_with(parse=lambda *_: {"n": 1})
        counts = self.account(spider, SPIDER_MIDDLEWARES=middleware)
        self.assertEqual(counts, {"item/done": 1, "request/done": 1})

    def test_an_exception_hook(self):
        middleware = component(process_spider_exception=self.returning([{"n": 2}]))
        counts = self.account(spider_with(parse=raising(KeyError())), SPIDER_MIDDLEWARES=middleware)
        self.assertEqual(counts, {"item/done": 1, self.LOST: 1})

    def test_a_response_that_names_another_request(self):
        def process_response(mw, request, response, spider):
            return response.replace(request=request.copy())

        spider = spider_with(parse=self.returning({"n": 2}))
        middleware = component(process_response=process_response)
        counts = self.account(spider, DOWNLOADER_MIDDLEWARES=middleware)
        self.assertEqual(counts, {"item/done": 1, self.LOST: 1})

    def test_rules_are_still_followed(self):
        class Rules(CrawlSpider):
            name, start_urls, rules = "rules", [URL], [Rule(LinkExtractor())]
            parse_start_url = self.returning({"n": 2})

        counts = self.account(Rules, {URL: "<a href=a>a</a>", f"{URL}a": "<p>"})
        self.assertEqual(counts, {"item/done": 1, "request/done": 1, self.LOST: 1})

    def test_a_feed_is_still_read_to_its_end(self):
        method = self.returning({"n": 2})
        members = {"name": "feed", "start_urls": [URL], "parse_node": method, "parse_row": method}
        for base, feed in ((XMLFeedSpider, "<a><item/><item/></a>"), (CSVFeedSpider, "a\n1\n2")):
            counts = self.account(type("Feed", (base,), members), {URL: feed})
            self.assertEqual(counts, {"item/done": 2, self.LOST: 1})


class ItemTests(AccountCase):
    spider = spider_with(parse=lambda *_: {"n": 1})

    def test_pipelines(self):
        for error, outcome in ((DropItem(), "filtered/DropItem"), (OSError(), "lost/OSError")):
            counts = self.account(
                self.spider, ITEM_PIPELINES=component(process_item=raising(error))
            )
            self.assertEqual(counts, {"request/done": 1, f"item/{outcome}": 1})
        self.assertEqual(self.losses[0].url, URL)

    def test_a_receiver_that_fails_loses_the_item(self):
        async def later():
            raise OSError

        for receiver in (raising(OSError()), later):

            def from_crawler(cls, crawler, receiver=receiver):
                crawler.signals.connect(receiver, signals.item_scraped)
                return cls()

            pipelines = component(from_crawler=classmethod(from_crawler))
            counts = self.account(self.spider, ITEM_PIPELINES=pipelines)
            self.assertEqual(counts, {"request/done": 1, "item/lost/OSError": 1})


class OutcomesTests(CrawlTestCase):
    def test_tolerance_holds_for_each_kind_and_for_the_job(self):
        outcomes = Outcomes()
        for _ in range(10):
            outcomes.done("request")
            outcomes.done("item")
        outcomes.lose(Loss("item", URL, "OSError"), was_done=True)
        self.assertEqual([outcomes.is_complete("finished", t) for t in (0.09, 0.1)], [False, True])
        outcomes.job_failed = outcomes.job_done = 5
        self.assertFalse(outcomes.is_complete("finished", 0.4))

    def test_causes_are_bounded_and_survive_the_stats(self):
        outcomes = Outcomes()
        for number in range(2 * MAX_REASONS):
            outcomes.lose(Loss("request", URL, f"a/{number}"))
        self.assertEqual(len(outcomes.examples), MAX_REASONS + 1)
        self.assertEqual(outcomes.total("lost"), 2 * MAX_REASONS)
        self.assertEqual(Outcomes.from_stats(outcomes.as_stats()).counts, outcomes.counts)


class GivingUpTests(AccountCase):
    LOST = {"request/lost/retries used up": 1}

    def test_a_callback_with_no_retry_left_loses_its_page_unless_it_copes(self):
        def plain(self, response):
            yield get_retry_request(response.request, spider=self, reason="no price")

        async def with_a_copy(self, response):
            return get_retry_request(response.request.replace(priority=1), spider=self)

        def falls_back(self, response):
            yield get_retry_request(response.request, spider=self) or {"price": None}

        def accepts(self, response):
            response.handled = True
            return get_retry_request(response.request, spider=self)

        for parse, counts in [
            (plain, self.LOST | {"request/done": 2}),
            (with_a_copy, self.LOST | {"request/done": 2}),
            (falls_back, {"request/done": 3, "item/done": 1}),
            (accepts, {"request/done": 3}),
        ]:
            self.assertEqual(self.account(spider_with(start_urls=[URL], parse=parse)), counts)

    def test_a_middleware_that_gives_up_on_a_ban_page_loses_it(self):
        class Passes(RetryMiddleware):
            def process_response(self, request, response, spider):
                return self._retry(request, "banned", spider) or response

        class Ignores:
            def process_response(self, request, response, spider):
                if again := get_retry_request(request.copy(), spider=spider, reason="banned"):
                    return again
                raise IgnoreRequest

        class StartsAnew:
            def process_response(self, request, response, spider):
                if "proxied" in request.meta:
                    return response
                if again := get_retry_request(request, spider=spider):
                    return again
                request.meta["proxied"] = True
                return request

        def account(spider, middleware, site=any_page):
            chain = {middleware: 560}
            return self.account(spider, site, RETRY_ENABLED=True, DOWNLOADER_MIDDLEWARES=chain)

        unaware = spider_with(start_urls=[URL], parse=lambda *_: {"price": None})
        self.assertEqual(account(unaware, Passes), self.LOST | {"item/done": 1})
        self.assertEqual(self.losses[0].message, "banned")
        self.assertEqual(account(unaware, Ignores), self.LOST)
        self.assertEqual(account(unaware, Passes, {URL: 403}), {"request/filtered/HTTP 403": 1})
        self.assertEqual(account(unaware, StartsAnew), {"request/done": 1, "item/done": 1})
        copes = with_errback(lambda *_: {"banned": True})
        self.assertEqual(account(copes, Ignores), {"request/done": 1, "item/done": 1})

    def test_a_status_that_is_let_through_after_its_retries_is_the_callbacks_to_judge(self):
        spider = spider_with(start_urls=[URL], parse=lambda *_: None, handle_httpstatus_list=[500])
        self.assertEqual(self.account(spider, {URL: 500}, RETRY_ENABLED=True), {"request/done": 1})


class ReceiverTests(CrawlTestCase):
    def test_one_that_queues_or_stores_and_raises_fails_the_crawl(self):
        statuses = {
            "spider_opened": 1,
            "spider_idle": 1,
            "spider_closed": 1,
            "response_received": 0,
        }
        for signal, status in statuses.items():
            settings = listening(**{signal: raising(OSError("the database is down"))})
            result = self.crawl(
                spider_with(start_urls=[URL]), any_page, settings, allow_errors=True
            )
            self.assertEqual((len(result.responses), result.crawler.exit_status), (1, status))
