from crawlkit.downloadermiddlewares.retry import RetryMiddleware
from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.testing import CrawlTestCase
from tests.support.crawls import URL, any_page, capture_log, spider_with

RETRY = "downloadermiddlewares.retry.RetryMiddleware"


class Plain:
    def process_request(self, request):
        pass


class LoadingTests(CrawlTestCase):
    def names(self, middlewares, **settings):
        result = self.crawl(
            spider_with(), any_page, {"DOWNLOADER_MIDDLEWARES": middlewares, **settings}
        )
        return [type(m).__name__ for m in result.crawler.engine.downloader.middleware.middlewares]

    def refusal(self, middlewares, kind=SetupError):
        return str(self.assertRaises(kind, self.names, middlewares))

    def test_a_component_is_not_imported_until_one_of_its_switches_is_set(self):
        listed, switches = {"absent.Part": 1}, {"absent.Part": ["PART_FILE", "PART_ENABLED"]}
        for off in (None, "", "0", "False", False):
            names = self.names(listed, COMPONENT_SWITCHES=switches, PART_ENABLED=off)
            self.assertEqual(names, self.names({}))
        with self.assertRaisesRegex(SetupError, "absent.Part"):
            self.names(listed, COMPONENT_SWITCHES=switches, PART_ENABLED="1")

    def test_the_setting_merges_over_the_base_by_order(self):
        names = self.names({f"{__name__}.Plain": 549.5})
        self.assertEqual(names[names.index("Plain") + 1], "RetryMiddleware")

    def test_every_spelling_of_a_key_names_the_same_component(self):
        for key in (f"scrapy.{RETRY}", f"crawlkit.{RETRY}", RetryMiddleware):
            self.assertNotIn("RetryMiddleware", self.names({key: None}))
            moved = self.names({key: 1})
            self.assertEqual((moved[0], moved.count("RetryMiddleware")), ("RetryMiddleware", 1))

    def test_disabling_what_crawlkit_lacks_is_harmless_but_a_typo_is_pointed_out(self):
        log = capture_log(self)
        self.names({}, EXTENSIONS={"scrapy.extensions.telnet.TelnetConsole": None})
        self.assertEqual(log, [])
        self.names({f"{__name__}.Plian": None})
        self.assertIn("Plian", log[0])

    def test_disabling_either_offsite_middleware_disables_both(self):
        def parse(self, response):
            return response.follow("http://elsewhere.test/")

        spider = spider_with(allowed_domains=["site.test"], parse=parse)
        self.assertEqual(self.crawl(spider, any_page).urls, [URL])
        for chain in ("downloader", "spider"):
            off = {f"scrapy.{chain}middlewares.offsite.OffsiteMiddleware": None}
            result = self.crawl(spider, any_page, {f"{chain.upper()}_MIDDLEWARES": off})
            self.assertEqual(result.urls, [URL, "http://elsewhere.test/"])

    def test_not_configured_leaves_a_component_out_wherever_it_is_raised(self):
        def refuse(*arguments):
            raise NotConfigured

        for factory in ("from_crawler", "from_settings", "__init__"):
            self.assertNotIn("Off", self.names({type("Off", (), {factory: refuse}): 1}))

    def test_an_older_from_settings_wins_over_a_built_ins_from_crawler(self):
        class Older(RetryMiddleware):
            @classmethod
            def from_settings(cls, settings):
                return Plain()

        self.assertIn("Plain", self.names({Older: 1}))

    def test_a_factory_that_returns_none_is_named(self):
        forgetful = type("Forgetful", (), {"from_crawler": lambda crawler: None})
        self.assertIn(
            "Forgetful.from_crawler returned None", self.refusal({forgetful: 1}, TypeError)
        )

    def test_a_path_that_does_not_import_is_named_with_its_setting(self):
        self.assertEqual(
            self.refusal({"nowhere.Thing": 1}),
            "DOWNLOADER_MIDDLEWARES: cannot load 'nowhere.Thing': No module named 'nowhere'",
        )

    def test_an_order_must_be_a_number(self):
        self.assertIn("Plain is '543'. Give a number", self.refusal({Plain: "543"}))

    def test_a_hook_without_self_is_refused(self):
        for hook in (lambda request, spider: None, lambda req, spider: None, lambda request: None):
            selfless = type("Selfless", (), {"process_request": hook})
            self.assertIn("Selfless.process_request has no self", self.refusal({selfless: 1}))

    def test_a_plugin_may_swap_a_method_of_a_running_chain(self):
        swapped = []

        def parse(spider, response):
            methods = spider.crawler.engine.downloader.middleware.methods["process_request"]
            methods[0] = lambda request: swapped.append(request.url)
            return response.follow("next")

        self.crawl(spider_with(parse=parse), any_page)
        self.assertEqual(swapped, [URL + "next"])

    def test_a_near_miss_gets_the_right_spelling(self):
        log = capture_log(self)
        hooks = {"process_reqeust": Plain.process_request, "process_results": Plain.process_request}
        self.names({type("Typo", (), hooks): 1})
        self.assertEqual(log, ["Typo.process_reqeust is never used. Did you mean process_request?"])

    def test_a_spiders_near_misses_get_the_right_spelling_unless_it_uses_them(self):
        log = capture_log(self)
        self.crawl(spider_with(allowed_domain="a", start_request=lambda self: ()), any_page)
        self.crawl(spider_with(allowed_domain="", parse=lambda self, _: {1: self.allowed_domain}))
        self.assertEqual(
            log,
            [
                "Sample.allowed_domain is never used. Did you mean allowed_domains?",
                "Sample.start_request is never used. Did you mean start_requests?",
            ],
        )

    def test_a_module_or_a_factory_without_classmethod_is_refused(self):
        self.assertIn("os.path is a module. Name the class", self.refusal({"os.path": 1}))
        unbound = type("Unbound", (), {"from_crawler": lambda cls, crawler: cls()})
        self.assertIn("Unbound.from_crawler needs @classmethod", self.refusal({unbound: 1}))

    def test_a_hook_that_returns_its_own_request_is_told_to_return_none(self):
        class Echo:
            def process_request(self, request):
                request.meta["turn"] = request.meta.get("turn", 0) + 1
                return request if request.meta["turn"] < 4 else None

        log = capture_log(self)
        self.names({Echo: 1})
        self.assertEqual(len(log), 1)
        self.assertIn("Echo.process_request returned the request that it was given", log[0])

    def test_a_component_in_the_wrong_setting_is_pointed_out(self):
        log = capture_log(self)
        self.names({}, SPIDER_MIDDLEWARES={Plain: 1})
        self.assertIn("Plain has process_request, which this chain never calls", log[0])

    def test_an_override_that_nothing_calls_is_pointed_out(self):
        class BuiltIn:
            _never_called = ("_gone", "_kept")

        class Child(BuiltIn):
            def process_request(self, request):
                self._kept()

            def _gone(self):
                super()._gone()

            def _kept(self):
                pass

        log = capture_log(self)
        self.names({Child: 1})
        self.assertEqual(len(log), 1)
        self.assertIn("Child._gone overrides a private method", log[0])
