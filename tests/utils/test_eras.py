from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import SetupError
from crawlkit.utils.eras import bind_hook


def call(function):
    return bind_hook(function, ("request", "response"), "X.hook")("request", "response", "spider")


class BindingTests(SynchronousTestCase):
    def test_every_way_to_write_a_hook_gets_the_right_arguments(self):
        for function in (
            lambda request, response, spider: (request, response, spider),
            lambda a, b, c: (a, b, c),
            lambda request, response, spider=None: (request, response, spider),
            lambda request, response, *, spider: (request, response, spider),
            lambda response, spider, request: (request, response, spider),
            lambda *arguments: arguments,
            lambda **named: (named["request"], named["response"], named["spider"]),
            lambda request, response: (request, response, "spider"),
            lambda response, request: (request, response, "spider"),
            lambda a, b: (a, b, "spider"),
        ):
            self.assertEqual(call(function), ("request", "response", "spider"))

    def test_a_hook_that_cannot_take_its_arguments_is_shown_the_right_form(self):
        error = self.assertRaises(SetupError, call, lambda request: None)
        self.assertIn("write it as (self, request, response, spider)", str(error))
