import json

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.useragent import UserAgentMiddleware
from tests.downloadermiddlewares.support import build, sent

AGENTS = ["One (KHTML, like Gecko)", "Two", "Three"]


def agent(middleware, **options):
    value = sent(middleware, Request("http://a.test/", **options)).headers.get("User-Agent")
    return value and value.decode()


class UserAgentTests(SynchronousTestCase):
    def test_the_request_beats_the_spider_which_beats_the_settings(self):
        settings = {"USER_AGENT": "setting"}
        self.assertEqual(agent(build(UserAgentMiddleware, settings)), "setting")
        named = build(UserAgentMiddleware, {**settings, "USER_AGENTS": AGENTS}, user_agent="spider")
        self.assertEqual(agent(named), "spider")
        self.assertEqual(agent(named, headers={"User-Agent": "own"}), "own")
        self.assertIsNone(agent(named, headers={"User-Agent": None}))

    def test_a_list_in_any_form_is_used_in_turn(self):
        for value in (AGENTS, tuple(AGENTS), json.dumps(AGENTS), "\r\n\r\n".join(AGENTS)):
            rotating = build(UserAgentMiddleware, {"USER_AGENTS": value})
            self.assertEqual([agent(rotating) for _ in range(6)], AGENTS * 2)

    def test_a_named_jar_keeps_its_agent_even_in_another_crawl(self):
        jars = [0, 1, 2, *"abcdefghijkl", ("x", 1)]
        first, second = (build(UserAgentMiddleware, {"USER_AGENTS": AGENTS}) for _ in range(2))
        chosen = [agent(first, meta={"cookiejar": jar}) for jar in jars]
        agent(second)
        self.assertEqual([agent(second, meta={"cookiejar": jar}) for jar in jars], chosen)
        self.assertEqual(set(chosen[:3]), set(AGENTS))
        self.assertEqual(set(chosen[3:]), set(AGENTS))

    def test_a_setting_of_another_shape_is_left_to_the_project(self):
        settings = {"USER_AGENTS": [{"ua": "x"}], "USER_AGENT": "plain"}
        with self.assertLogs("crawlkit", "WARNING") as logs:
            self.assertEqual(agent(build(UserAgentMiddleware, settings)), "plain")
        self.assertIn("USER_AGENTS is not a list of strings", logs.output[0])
        settings["DOWNLOADER_MIDDLEWARES"] = {"project.RandomAgent": 1}
        self.assertEqual(agent(build(UserAgentMiddleware, settings)), "plain")

    def test_a_subclass_need_not_call_the_constructor(self):
        class Custom(UserAgentMiddleware):
            def __init__(self, user_agent=""):
                self.user_agent = f"{user_agent}!"

        self.assertEqual(agent(build(Custom, {"USER_AGENT": "x"})), "x!")
