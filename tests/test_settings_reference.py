import re

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.settings import default_settings
from tests.support import ROOT

ROW = re.compile(r"^\| `([A-Z0-9_]+)` \| (.*?) \| .+ \|$", re.M)


class SettingsReferenceTests(SynchronousTestCase):
    def setUp(self):
        self.rows = ROW.findall((ROOT / "docs/reference/settings.md").read_text(encoding="utf-8"))
        self.defaults = {name: v for name, v in vars(default_settings).items() if name.isupper()}

    def test_every_setting_has_one_row(self):
        self.assertEqual(sorted(name for name, _ in self.rows), sorted(self.defaults))

    def test_each_row_shows_the_default_unless_that_is_long(self):
        for name, shown in self.rows:
            default = repr(self.defaults[name])
            self.assertEqual(shown, f"`{default}`" if len(default) <= 70 else "built in", name)
