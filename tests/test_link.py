from twisted.trial.unittest import SynchronousTestCase

from crawlkit.link import Link


class LinkTests(SynchronousTestCase):
    def test_links_are_equal_when_every_part_is(self):
        links = [Link("a"), Link("a", "text"), Link("a", fragment="f"), Link("a", nofollow=True)]
        self.assertEqual(len({*links, Link("a")}), 4)

    def test_the_url_is_text(self):
        self.assertRaises(TypeError, Link, b"http://a/")
