from crawlkit.utils.project import find_projects
from tests.commands.support import FolderTestCase
from tests.support import run_python

REPORT = """
    from crawlkit.utils.project import *
    print(inside_project(), get_project_settings()["BOT_NAME"], data_path("cache"))
"""


class ProjectTests(FolderTestCase):
    def report(self, cwd=".", **environment):
        return run_python(REPORT, cwd=self.folder / cwd, env=environment).stdout.split()

    def test_outside_a_project(self):
        self.assertEqual(self.report(), ["False", "crawlkit", ".scrapy/cache"])

    def test_from_a_folder_inside_one(self):
        self.write_project()
        self.assertEqual(self.report("shop"), ["True", "shop", f"{self.folder}/.scrapy/cache"])

    def test_a_config_saved_on_windows_with_two_projects(self):
        self.write("other.py", "BOT_NAME = 'other'")
        config = "\ufeff[settings]\r\ndefault = gone\r\nsecond = other\r\n"
        (self.folder / "scrapy.cfg").write_bytes(config.encode())
        self.assertEqual(self.report(SCRAPY_PROJECT="second")[1], "other")

    def test_a_malformed_config_is_named(self):
        self.write("scrapy.cfg", "default = shop.settings")
        self.assertIn(str(self.folder / "scrapy.cfg"), self.refusal("list"))

    def test_a_settings_module_needs_no_config(self):
        self.write("mine.py", "BOT_NAME = 'mine'")
        report = self.report(SCRAPY_SETTINGS_MODULE="mine")
        self.assertEqual(report, ["True", "mine", ".scrapy/cache"])

    def test_find_projects(self):
        for name in ("a", "a/inner", "b/c", ".hidden", "skipped"):
            self.write(f"{name}/scrapy.cfg")
        found = find_projects(self.folder, ignored_dirs=["skipped"])
        self.assertEqual(list(found), [self.folder / "a", self.folder / "b/c"])
        self.assertEqual(len(list(find_projects(self.folder, max_depth=1))), 2)
