import threading

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import SetupError
from crawlkit.item import Item
from crawlkit.link import Link
from crawlkit.settings import BaseSettings, Settings, overridden_settings


class PriorityTests(SynchronousTestCase):
    def test_a_value_gives_way_only_to_an_equal_or_higher_priority(self):
        settings = BaseSettings({"A": 1}, "spider")
        settings.set("A", 2, "project")
        self.assertEqual(settings["A"], 1)
        settings.set("A", 3, 30)
        self.assertEqual((settings["A"], settings.getpriority("A")), (3, 30))

    def test_other_settings_bring_their_priorities(self):
        settings = BaseSettings({"A": 1, "B": 1})
        other = BaseSettings({"A": 2}, "default")
        other.set("B", 2, "cmdline")
        settings.update(other)
        self.assertEqual(dict(settings), {"A": 1, "B": 2})

    def test_delete_respects_priority(self):
        settings = BaseSettings({"A": 1}, "spider")
        settings.delete("A")
        self.assertIn("A", settings)
        settings.delete("A", "cmdline")
        self.assertNotIn("A", settings)

    def test_a_dict_is_replaced_whole_and_laid_over_its_base(self):
        settings = Settings({"FEED_STORAGES": {"a": 1}})
        settings.set("FEED_STORAGES", '{"b": 2, "file": null}', "cmdline")
        merged = settings.getwithbase("FEED_STORAGES")
        self.assertEqual((merged["b"], merged["file"], "a" in merged), (2, None, False))
        self.assertIn("stdout", merged)

    def test_pipelines_may_be_listed_in_order(self):
        settings = Settings({"ITEM_PIPELINES": ["b.B", "a.A"]})
        self.assertEqual(settings.getdict("ITEM_PIPELINES"), {"b.B": 0, "a.A": 1})

    def test_frozen_settings_refuse_every_change(self):
        frozen = BaseSettings({"A": 1}).frozencopy()
        self.assertRaises(TypeError, frozen.set, "A", 2)
        self.assertRaises(TypeError, frozen.update, {"B": 2})
        self.assertRaises(TypeError, frozen.pop, "A")
        self.assertEqual(frozen.pop("B", 5), 5)

    def test_overridden_settings(self):
        settings = Settings({"BOT_NAME": "tea", "RETRY_TIMES": 2, "MINE": 1})
        self.assertEqual(dict(overridden_settings(settings)), {"BOT_NAME": "tea"})


class ReadingTests(SynchronousTestCase):
    def test_command_line_strings(self):
        for reader, text, value in [
            ("getbool", "False", False),
            ("getbool", "TRUE", True),
            ("getbool", "0", False),
            ("getint", "12", 12),
            ("getfloat", "0.5", 0.5),
            ("getlist", "a, b", ["a", "b"]),
            ("getlist", '["a, b"]', ["a, b"]),
            ("getlist", "", []),
            ("getlist", "404", ["404"]),
            ("getdict", '{"a": 1}', {"a": 1}),
            ("getdictorlist", '{"a": "A"}', {"a": "A"}),
            ("getdictorlist", "a,b", ["a", "b"]),
        ]:
            self.assertEqual(getattr(BaseSettings({"X": text}), reader)("X"), value, text)

    def test_none_reads_as_the_default(self):
        settings = BaseSettings({"X": None})
        self.assertEqual((settings.get("X", 1), settings.getint("X", 2)), (1, 2))
        self.assertEqual((settings.getlist("X"), settings.getdict("X")), ([], {}))

    def test_a_bad_value_names_its_setting(self):
        for reader, value in [
            ("getbool", "on"),
            ("getint", "1.5"),
            ("getfloat", [1]),
            ("getlist", 3),
            ("getdict", "{a}"),
            ("getdict", 3),
            ("getdictorlist", 3),
        ]:
            read = getattr(BaseSettings({"MY_SETTING": value}), reader)
            error = self.assertRaises(ValueError, read, "MY_SETTING")
            self.assertIsInstance(error, SetupError)
            self.assertIn("MY_SETTING", str(error))

    def test_bad_json_is_named_but_not_repeated(self):
        error = self.assertRaises(ValueError, Settings, {"FEEDS": "{s3://me:secret@bucket}"})
        self.assertIn("FEEDS", str(error))
        self.assertNotIn("secret", str(error))


class CopyTests(SynchronousTestCase):
    def test_containers_are_copied_and_other_objects_shared(self):
        lock = threading.Lock()
        settings = Settings({"NESTED": {"a": [1]}, "LOCK": lock})
        clone = settings.copy()
        clone["NESTED"]["a"].append(2)
        clone["FEEDS"]["x.json"] = {}
        self.assertEqual((settings["NESTED"], settings.getdict("FEEDS")), ({"a": [1]}, {}))
        self.assertIs(clone["LOCK"], lock)

    def test_defaults_are_not_shared(self):
        Settings()["RETRY_HTTP_CODES"].append(418)
        self.assertNotIn(418, Settings()["RETRY_HTTP_CODES"])

    def test_copy_to_dict(self):
        settings = BaseSettings({"A": BaseSettings({Item: 1})})
        self.assertEqual(settings.copy_to_dict(), {"A": {str(Item): 1}})


class EditingTests(SynchronousTestCase):
    def test_lists_change_whatever_their_priority(self):
        settings = BaseSettings({"L": "a,b"}, "cmdline")
        settings.add_to_list("L", "c")
        settings.add_to_list("L", "c")
        settings.remove_from_list("L", "a")
        self.assertEqual((settings["L"], settings.getpriority("L")), (["b", "c"], 40))
        self.assertRaises(ValueError, settings.remove_from_list, "L", "a")

    def test_a_component_is_known_under_every_spelling(self):
        settings = BaseSettings({"C": {"scrapy.item.Item": 1, "gone.Thing": None}})
        settings.setdefault_in_component_priority_dict("C", Item, 2)
        settings.replace_in_component_priority_dict("C", Item, Link)
        self.assertEqual(settings["C"], {"gone.Thing": None, Link: 1})
        settings.set_in_component_priority_dict("C", Link, None)
        self.assertRaises(KeyError, settings.replace_in_component_priority_dict, "C", Link, Item)

    def test_a_class_disables_its_path_in_the_base(self):
        base = {"crawlkit.item.Item": 1, "crawlkit.link.Link": 2}
        settings = BaseSettings({"C_BASE": base, "C": {Item: None}})
        merged = settings.get_component_priority_dict_with_base("C")
        self.assertEqual(dict(merged), {"crawlkit.link.Link": 2})
