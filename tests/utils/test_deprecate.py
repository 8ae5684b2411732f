import threading

from twisted.trial.unittest import TestCase

from crawlkit.utils import decorators, deprecate


class New:
    def brew(self, leaves, minutes=3):
        return leaves


class DeprecationTests(TestCase):
    def warnings(self):
        return [warning["message"] for warning in self.flushWarnings()]

    def test_an_old_class_name_warns_and_stands_for_the_new(self):
        old = deprecate.create_deprecated_class("Old", New)
        self.assertIsInstance(New(), old)
        self.assertEqual(self.warnings(), [])
        self.assertIsInstance(old(), New)
        [warning] = self.warnings()
        self.assertIn(f"{__name__}.Old is deprecated", warning)

    def test_only_the_first_heir_is_warned(self):
        old = deprecate.create_deprecated_class("Old", New)
        first, second = (type(name, (old,), {}) for name in ("First", "Second"))
        self.assertNotIsInstance(first(), second)
        [warning] = self.warnings()
        self.assertIn("First inherits from deprecated class", warning)

    def test_old_paths(self):
        self.patch(deprecate, "DEPRECATION_RULES", [("old.", "new.")])
        paths = [deprecate.update_classpath(path) for path in ("old.A", "other.A", New)]
        self.assertEqual((paths, len(self.warnings())), (["new.A", "other.A", New], 1))

    def test_attributes(self):
        deprecate.attribute(New(), "steep", "brew")
        deprecate.warn_on_deprecated_spider_attribute("delay", "DOWNLOAD_DELAY")
        renamed, moved = self.warnings()
        self.assertIn("use New.brew", renamed)
        self.assertIn("DOWNLOAD_DELAY", moved)

    def test_inspection(self):
        same, changed = type("Same", (New,), {}), type("Changed", (New,), {"brew": print})
        self.assertFalse(deprecate.method_is_overridden(same, New, "brew"))
        self.assertTrue(deprecate.method_is_overridden(changed, New, "brew"))
        names = ("leaves", "minutes", "milk")
        required = [deprecate.argument_is_required(New.brew, name) for name in names]
        self.assertEqual(required, [True, False, False])

    def test_deprecated_functions(self):
        self.assertEqual(
            decorators.deprecated(len)("a") + decorators.deprecated("size")(len)("a"), 2
        )
        bare, advised = self.warnings()
        self.assertEqual(advised, bare + " Use size instead.")

    def test_defers(self):
        self.assertEqual(self.successResultOf(decorators.defers(int)("1")), 1)
        self.failureResultOf(decorators.defers(int)("one"), ValueError)

    def test_inthread(self):
        ran_in = decorators.inthread(threading.get_ident)()
        return ran_in.addCallback(self.assertNotEqual, threading.get_ident())
