from importlib.machinery import PathFinder
from pathlib import Path

import crawlkit
from crawlkit.compat import names
from tests.commands.support import FolderTestCase
from tests.support import run_python

INSTALL = "import crawlkit.compat; crawlkit.compat.install()"


class AliasTests(FolderTestCase):
    def run_code(self, code):
        return run_python(code.replace("INSTALL", INSTALL), cwd=self.folder).stdout.splitlines()

    def test_modules_and_classes_are_the_same_objects(self):
        code = """
            INSTALL; INSTALL
            import crawlkit.http, pickle, scrapy.http.request.form as form
            from scrapy import *
            import scrapy
            print(scrapy.http is crawlkit.http, Spider is crawlkit.Spider, form.__spec__.name)
            print(pickle.loads(b"cscrapy.item\\nItem\\n.") is crawlkit.Item)
        """
        self.assertEqual(self.run_code(code), ["True True crawlkit.http.request.form", "True"])

    def test_only_the_alias_reports_scrapys_version(self):
        code = """
            INSTALL
            import scrapy
            print(scrapy.version_info[:2], scrapy.__version__[:4], crawlkit.__version__)
        """
        self.assertEqual(self.run_code(code), [f"(2, 13) 2.13 {crawlkit.__version__}"])

    def test_submodules_need_no_import(self):
        code = """
            INSTALL
            import scrapy
            print(scrapy.utils.conf.arglist_to_dict(["a=1"]), hasattr(scrapy.utils, "nothing"))
        """
        self.assertEqual(self.run_code(code), ["{'a': '1'} False"])

    def test_dir_shows_the_classes_before_they_load(self):
        self.assertEqual(
            self.run_code("INSTALL; import scrapy; print('Item' in dir(scrapy))"), ["True"]
        )

    def test_a_real_scrapy_is_never_reached(self):
        self.write("scrapy/__init__.py", "raise SystemExit('real Scrapy')")
        self.write("scrapy/webservice.py")
        code = """
            INSTALL
            for line in "import scrapy.webservice", "from scrapy import webservice", \\
                    "from scrapy.http import Nothing", "import scrapy.contrib.nothing":
                try:
                    exec(line)
                except ImportError as error:
                    print("crawlkit" in str(error))
        """
        self.assertEqual(self.run_code(code), ["True"] * 4)

    def test_it_refuses_to_mix_with_an_imported_scrapy(self):
        self.write("scrapy/__init__.py")
        done = run_python(f"import scrapy; {INSTALL}", cwd=self.folder, check=False)
        self.assertIn("Scrapy is already imported", done.stderr)

    def test_it_imports_nothing_heavy(self):
        code = """
            INSTALL
            import scrapy, sys
            print({"twisted", "lxml", "parsel", "w3lib"} & set(sys.modules))
        """
        self.assertEqual(self.run_code(code), ["set()"])

    def test_every_old_name_resolves(self):
        code = """
            import crawlkit.item  # Loaded before the alias, and still given its old names.
            INSTALL
            from pkgutil import resolve_name
            from crawlkit.compat.names import OLD_NAMES
            for old, new in OLD_NAMES.items():
                for package in "scrapy", "crawlkit":
                    if resolve_name(f"{package}.{old}") is not resolve_name(new):
                        print(package, old)
            print("done")
        """
        self.assertEqual(self.run_code(code), ["done"])

    def test_no_old_name_hides_a_module(self):
        for old in (*names.OLD_NAMES, *names.GONE_PACKAGES):
            *folders, name = old.split(".")
            folder = Path(crawlkit.__file__).parent.joinpath(*folders)
            self.assertIsNone(PathFinder.find_spec(name, [str(folder)]), old)

    def test_old_selectors_and_request_dicts(self):
        code = """
            INSTALL
            from scrapy.http import HtmlResponse, Request
            from scrapy.selector import HtmlXPathSelector
            from scrapy.utils.reqser import request_from_dict, request_to_dict
            page = HtmlResponse("http://a.example/", body=b"<p><b>tea</b></p>")
            print(HtmlXPathSelector(page).select("//p").select("b")[0].select("text()").extract())
            print(request_from_dict(request_to_dict(Request(page.url, method="PUT"))))
        """
        self.assertEqual(self.run_code(code), ["['tea']", "<PUT http://a.example/>"])
