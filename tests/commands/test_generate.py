import json
import runpy

from tests.commands.support import FolderTestCase


class StartProjectTests(FolderTestCase):
    def test_every_template_crawls(self):
        url = self.serve_demo()
        self.crawlkit("startproject", "tea_shop", ".")
        settings = self.read("tea_shop/settings.py")
        for name in "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "ITEM_PIPELINES":
            settings = settings.replace(f"# {name}", name)
        self.write("tea_shop/settings.py", settings + "DOWNLOAD_DELAY = 0\n")
        self.write("feed.xml", "<rss><item><title>Assam</title></item></rss>")
        for template, start, expected in [
            ("basic", url, {"url": url, "title": "Tea shop"}),
            ("crawl", url, {"url": f"{url}teas/sencha", "title": "Sencha"}),
            ("csvfeed", f"{url}teas.csv", {"name": "Assam", "price": "4.5"}),
            ("xmlfeed", (self.folder / "feed.xml").as_uri(), {"title": "Assam"}),
        ]:
            self.crawlkit("genspider", "-t", template, f"my-{template}", start)
            items = json.loads(self.crawlkit("crawl", f"my-{template}", "-o", "-:json").stdout)
            self.assertTrue(any(expected.items() <= item.items() for item in items), items)
        self.assertEqual(len(self.crawlkit("list").stdout.split()), 4)

    def test_bad_names(self):
        for name in "my-shop", "1shop", "class":
            self.assertIn("cannot name a Python package", self.refusal("startproject", name))
        self.assertIn("already exists", self.refusal("startproject", "json"))

    def test_nothing_is_overwritten(self):
        self.write("shop/shop/settings.py", "mine")
        self.assertIn("settings.py", self.refusal("startproject", "shop"))
        self.assertEqual([file.name for file in self.folder.rglob("*.*")], ["settings.py"])

    def test_own_templates(self):
        self.write("own/project/module/notes.txt.tmpl", "$ProjectName costs $5")
        self.write("own/project/plain.txt", "$project_name")
        self.crawlkit("startproject", "tea_shop", "out", "-s", "TEMPLATES_DIR=own")
        self.assertEqual(self.read("out/tea_shop/notes.txt"), "TeaShop costs $5")
        self.assertEqual(self.read("out/plain.txt"), "$project_name")


class GenSpiderTests(FolderTestCase):
    def test_text_stays_text_in_the_new_file(self):
        self.crawlkit("genspider", '1 "tea"', 'tea.example:8080/a\\b"')
        spider = runpy.run_path(str(self.folder / "a1__tea_.py"))["A1TeaSpider"]
        self.assertEqual(
            (spider.name, spider.allowed_domains, spider.start_urls),
            ('1 "tea"', ["tea.example"], ['https://tea.example:8080/a\\b"']),
        )

    def test_only_force_overwrites(self):
        self.write("tea.py", "mine")
        self.assertIn("--force", self.refusal("genspider", "tea", "tea.example"))
        self.assertEqual(self.read("tea.py"), "mine")
        done = self.crawlkit("genspider", "--force", "-e", "tea", "tea.example", EDITOR="cat -n")
        self.assertIn("class TeaSpider", done.stdout)

    def test_the_name_comes_first(self):
        message = self.refusal("genspider", "https://tea.example", "tea", status=2)
        self.assertIn("name comes first", message)

    def test_templates(self):
        self.assertIn("  csvfeed\n", self.crawlkit("genspider", "-l").stdout)
        self.assertIn("$classname", self.crawlkit("genspider", "-d", "basic").stdout)
        self.assertIn("Unable to find template", self.refusal("genspider", "-t", "no", "a", "b"))

    def test_edit(self):
        self.write_project(spiders="class Tea(scrapy.Spider): name = 'tea'")
        self.assertIn("class Tea", self.crawlkit("edit", "tea", EDITOR="cat").stdout)
        self.assertIn("EDITOR", self.refusal("edit", "tea", EDITOR="no-such-editor"))
