import sys
import warnings

from crawlkit import Request
from crawlkit.settings import Settings
from crawlkit.spiderloader import get_spider_loader
from tests.commands.support import FolderTestCase

SPIDERS = """
    from crawlkit import Spider
    from crawlkit.utils.spider import DefaultSpider
    class Base(Spider):
        allowed_domains = ["tea.example"]
    class Green(Base):
        name = "green"
    Alias = Green
"""


class SpiderLoaderTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        self.package = f"spiders_{self.id().rpartition('.')[2]}"
        self.patch(sys, "path", [str(self.folder), *sys.path])
        self.write(f"{self.package}/__init__.py")
        self.write(f"{self.package}/nested/__init__.py", SPIDERS)

    def loader(self, **settings):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")  # Such as of what earlier tests left or imported.
            warnings.simplefilter("always", UserWarning)
            warnings.filterwarnings("always", "(?!coroutine )", RuntimeWarning)
            loader = get_spider_loader(Settings({"SPIDER_MODULES": [self.package], **settings}))
        return loader, [str(warning.message) for warning in caught]

    def test_only_named_spiders_defined_there_are_found(self):
        loader, warned = self.loader()
        self.assertEqual((loader.list(), warned), (["green"], []))
        self.assertEqual(loader.load("green").__name__, "Green")
        self.assertRaises(KeyError, loader.load, "black")

    def test_find_by_request(self):
        loader, _ = self.loader()
        self.assertEqual(loader.find_by_request(Request("http://www.tea.example")), ["green"])
        self.assertEqual(loader.find_by_request(Request("http://coffee.example")), [])

    def test_a_shared_name_warns_with_both_places(self):
        self.write(f"{self.package}/again.py", SPIDERS)
        _, [warning] = self.loader()
        self.assertIn(f"{self.package}.again", warning)
        self.assertIn(f"{self.package}.nested", warning)

    def test_a_broken_module_raises_unless_told_to_warn(self):
        self.write(f"{self.package}/broken.py", "import no_such_module")
        self.assertRaises(ImportError, self.loader)
        loader, [warning] = self.loader(SPIDER_LOADER_WARN_ONLY=True)
        self.assertIn("no_such_module", warning)
        self.assertEqual(loader.list(), ["green"])
