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
