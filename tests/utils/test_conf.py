from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import UsageError
from crawlkit.settings import BaseSettings, Settings
from crawlkit.utils.conf import (
    build_component_list,
    feed_complete_default_values_from_settings,
    feed_process_params_from_cli,
)


class ComponentListTests(SynchronousTestCase):
    def test_sorted_without_the_disabled(self):
        self.assertEqual(build_component_list({"a": 2, "b": 0.5, "c": None}), ["b", "a"])
        self.assertEqual(build_component_list({"a": 2}, {"a": None, "b": 1}), ["b"])

    def test_an_order_must_be_a_number(self):
        error = self.assertRaises(ValueError, build_component_list, {"a.B": "1"})
        self.assertIn("a.B", str(error))

    def test_two_spellings_need_different_priorities(self):
        orders = BaseSettings({"a": 1, "A": 3, "b": 2})
        self.assertRaises(ValueError, build_component_list, orders, convert=str.upper)
        orders.set("A", 3, "cmdline")
        self.assertEqual(build_component_list(orders, convert=str.upper), ["B", "A"])


class FeedOptionTests(SynchronousTestCase):
    def test_the_format_comes_from_the_name_or_follows_a_colon(self):
        for argument, uri, feed_format in [
            ("a.json", "a.json", "json"),
            ("A.CSV", "A.CSV", "csv"),
            ("a.txt:xml", "a.txt", "xml"),
            ("-:jl", "stdout:", "jl"),
            ("s3://key:secret@bucket/a.csv", "s3://key:secret@bucket/a.csv", "csv"),
            (r"C:\a.csv", r"C:\a.csv", "csv"),
        ]:
            feeds = feed_process_params_from_cli(Settings(), [argument])
            self.assertEqual(feeds, {uri: {"format": feed_format}})

    def test_a_gz_file_is_compressed(self):
        feed = feed_process_params_from_cli(Settings(), ["a.jl.gz"])["a.jl.gz"]
        self.assertEqual(feed["format"], "jl")
        self.assertEqual(feed["postprocessing"], ["crawlkit.extensions.postprocessing.GzipPlugin"])

    def test_the_projects_feeds_and_their_options_stay(self):
        settings = Settings({"FEEDS": {"a.csv": {"fields": ["x"]}, "b.xml": {}}})
        feeds = feed_process_params_from_cli(settings, None, overwrite_output=["a.csv"])
        own = {"fields": ["x"], "format": "csv", "overwrite": True}
        self.assertEqual(feeds, {"a.csv": own, "b.xml": {}})

    def test_mistakes(self):
        for arguments in (["a.txt"],), (["a.json:yaml"],), (["-"],), (["a.jl"], None, ["b.jl"]):
            self.assertRaises(UsageError, feed_process_params_from_cli, Settings(), *arguments)

    def test_settings_fill_in_missing_options(self):
        settings = Settings({"FEED_EXPORT_FIELDS": "a,b", "FEED_EXPORT_INDENT": None})
        feed = feed_complete_default_values_from_settings({"encoding": "latin-1"}, settings)
        self.assertEqual(
            (feed["fields"], feed["indent"], feed["encoding"]), (["a", "b"], None, "latin-1")
        )
