import tracemalloc

from protego import Protego
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.robotstxt import ProtegoRobotParser, PythonRobotParser

RULES = "User-agent: slow\nCrawl-delay: 3\nDisallow: /s\n\nUser-agent: *\nDisallow: /private\n"


class RobotParserTests(SynchronousTestCase):
    def test_files_as_people_save_them(self):
        files = [
            RULES.encode(),
            RULES.encode("utf-8-sig"),
            RULES.encode("utf-16"),
            RULES.replace("\n", "\r\n").encode(),
            RULES.replace("\n", "\r").encode(),
            RULES.replace("Disallow", "DISALLOW").encode(),
            b"# caf\xe9\n" + RULES.encode(),
        ]
        for cls in (ProtegoRobotParser, PythonRobotParser):
            for body in files:
                rules = cls.from_crawler(None, body)
                self.assertFalse(rules.allowed("http://a.test/private/x", b"any"), body)
                self.assertFalse(rules.allowed(b"http://a.test/s", "slow/1.0"), body)
                self.assertTrue(rules.allowed("http://a.test/s", "any"))
                self.assertEqual((rules.crawl_delay(b"slow"), rules.crawl_delay("any")), (3, None))

    def test_what_is_no_robots_txt_forbids_nothing(self):
        for cls in (ProtegoRobotParser, PythonRobotParser):
            for body in (b"", b"<html>Not here</html>", bytes(range(256))):
                self.assertTrue(cls.from_crawler(None, body).allowed("http://a.test/x", "any"))

    def test_a_group_applies_to_its_product_token(self):
        browser = "Mozilla/5.0 (X11; Linux) Chrome/120.0 Safari/537.36"
        for name, agent, applies in [
            ("teabot", "TeaBot/1.0", True),
            ("Teabot/2.0", "teabot", True),
            ("teabot*", "Mozilla/5.0 (compatible; Teabot/1.0; +http://t.test/)", True),
            ("Tea Web Spider", "tea web spider/4.0(+http://t.test)", True),
            ("t.test_bot", "Mozilla/5.0 (compatible; t.test_bot +http://t.test)", True),
            ("teabot", b"caf\xe9 teabot", True),
            ("tea", "Teabot/1.0", False),
            ("bot", "Teabot/1.0", False),
            ("teabot", "Teabot-Images/1.0", False),
            ("bot", "Teas/1 (+https://t.test/bot)", False),
            ("bot", "Teas/1 (t.test/bot; bot@t.test; bot.test)", False),
            ("Mozilla/5.0 (compatible; Badbot)", browser, False),
            ("", "Teabot", False),
        ]:
            for cls in (ProtegoRobotParser, PythonRobotParser):
                rules = cls.from_crawler(None, f"User-agent: {name}\nDisallow: /".encode())
                self.assertEqual(
                    not rules.allowed("http://a.test/x", agent), applies, (name, agent)
                )

    def test_the_groups_of_one_name_are_merged_and_replace_the_general_one(self):
        body = (
            b"User-agent: *\nDisallow: /\nUser-agent: mozilla\nDisallow: /\n"
            b"User-agent: tea\nSitemap: /s\n\nUser-agent: other\nDisallow: /a\n"
            b"User-agent: TEA/1\nDisallow: /b\nUser-agent: idle"
        )
        rules = ProtegoRobotParser.from_crawler(None, body)
        verdicts = [rules.allowed(f"http://a.test/{path}", "Mozilla/5.0 (Tea)") for path in "abc"]
        self.assertEqual(verdicts, [False, False, True])
        self.assertTrue(rules.allowed("http://a.test/a", "idle"))
        self.assertEqual(list(rules.rp.sitemaps), ["/s"])

    def test_memory_does_not_grow_with_the_names_times_the_rules(self):
        body = "".join(
            f"{field}{n}\n" for field in ("User-agent: a", "Disallow: /") for n in range(1500)
        )
        ProtegoRobotParser.from_crawler(None, b"")
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        rules = ProtegoRobotParser.from_crawler(None, body.encode())
        self.assertFalse(rules.allowed("http://a.test/7", "a9"))
        self.assertLess(tracemalloc.get_traced_memory()[1], 100 * len(body))

    def test_a_subclass_may_bring_its_own_parser(self):
        class Own(ProtegoRobotParser):
            def __init__(self, body, spider):
                self.rp = Protego.parse(RULES)

        self.assertFalse(Own.from_crawler(None, b"").allowed("http://a.test/s", "slow"))

    def test_one_bad_line_does_not_spoil_the_file(self):
        for cls in (ProtegoRobotParser, PythonRobotParser):
            for line in ("Disallow: //[", "Crawl-delay: ²", "Crawl-delay: " + "5" * 400):
                rules = cls.from_crawler(None, f"User-agent: a\n{line}\nDisallow: /x".encode())
                self.assertFalse(rules.allowed("http://a.test/x", "a"))
                self.assertIsInstance(rules.crawl_delay("a") or 0.0, float)
