from twisted.trial.unittest import SynchronousTestCase

from crawlkit.addons import AddonManager
from crawlkit.exceptions import NotConfigured
from crawlkit.settings import Settings
from crawlkit.utils.test import get_crawler


class Green:
    def update_settings(self, settings):
        settings.set("TEA", "green", "addon")

    @classmethod
    def update_pre_crawler_settings(cls, settings):
        settings.add_to_list("TEAS", "green")


class Black:
    def update_settings(self, settings):
        settings.set("TEA", "black", "addon")


class Off:
    def update_settings(self, settings):
        raise NotConfigured


class AddonTests(SynchronousTestCase):
    def test_addons_run_in_order(self):
        crawler = get_crawler(settings_dict={"ADDONS": {Green: 3, Off: 2, Black: 1}})
        self.assertEqual([type(addon) for addon in crawler.addons.addons], [Black, Green])
        self.assertEqual(crawler.settings["TEA"], "green")

    def test_the_project_outranks_an_addon(self):
        crawler = get_crawler(settings_dict={"ADDONS": {Green: 1}, "TEA": "white"})
        self.assertEqual(crawler.settings["TEA"], "white")

    def test_settings_from_before_the_crawler(self):
        settings = Settings({"ADDONS": {Green: 1, Black: 2}})
        AddonManager.load_pre_crawler_settings(settings)
        self.assertEqual(settings["TEAS"], ["green"])
