import pstats

import crawlkit
from tests.commands.support import FolderTestCase

HELLO = """
    from scrapy.commands import ScrapyCommand
    class Hello(ScrapyCommand):
        requires_crawler_process = False
        default_settings = {"GREETING": "hello"}
        def short_desc(self):
            return "Greet someone"
        def add_options(self, parser):
            ScrapyCommand.add_options(self, parser)
            parser.add_option("--times", type="int", default=1, help="100% optional (%default)")
        def run(self, args, opts):
            print(*[self.settings["GREETING"]] * opts.times, *args)
            self.exitcode = 3
"""


class DispatchTests(FolderTestCase):
    def test_the_overview_lists_every_command(self):
        output = self.crawlkit().stdout
        self.assertIn("no active project", output)
        self.assertRegex(output, r"\n  crawl .*\(needs a project\)\n")
        self.assertRegex(output, r"\n  startproject +Create a project\n")

    def test_usage_errors(self):
        self.assertIn("Did you mean runspider?", self.refusal("runspidr", status=2))
        self.assertIn("needs a project", self.refusal("crawl", "x", status=2))
        self.assertIn("-s NAME=VALUE", self.refusal("version", "-s", "X", status=2))
        self.assertIn("Unknown log level", self.refusal("version", "-L", "loud", status=2))
        self.assertIn("Unknown option: --gte", self.refusal("settings", "--gte", "X", status=2))

    def test_version_works_with_broken_settings(self):
        self.write_project("raise ValueError('broken settings')")
        self.assertEqual(self.crawlkit("--version").stdout, f"crawlkit {crawlkit.__version__}\n")
        self.assertRegex(self.crawlkit("version", "-v").stdout, r"\nTwisted +: \d")
        self.assertIn("broken settings", self.crawlkit("list", status=1).stderr)

    def test_ctrl_c_outside_a_crawl(self):
        self.write_project("raise KeyboardInterrupt")
        self.assertEqual(self.refusal("list", status=130), "")

    def test_settings(self):
        self.write_project("DOWNLOAD_DELAY = 2\nITEM_PIPELINES = {'a.B': 1}")
        words = ["--get", "ITEM_PIPELINES", "--getfloat", "DOWNLOAD_DELAY", "--getlist", "X"]
        output = self.crawlkit("settings", *words, "-s", "X=a=1,b").stdout
        self.assertEqual(output.splitlines(), ['{"a.B": 1}', "2.0", "['a=1', 'b']"])
        self.assertIn("BOT_NAME", self.refusal("settings", "--getint", "BOT_NAME"))

    def test_pidfile_and_profile(self):
        self.crawlkit("version", "--pidfile", "pid", "--profile", "stats")
        self.assertGreater(int(self.read("pid")), 0)
        self.assertIn(
            "run", pstats.Stats(str(self.folder / "stats")).get_stats_profile().func_profiles
        )

    def test_a_projects_command_in_optparse_style_replaces_a_built_in(self):
        self.write_project("COMMANDS_MODULE = 'shop.commands'")
        self.write("shop/commands/__init__.py")
        self.write("shop/commands/run.py", HELLO)
        output = self.crawlkit("run", "--times", "2", "you", status=3).stdout
        self.assertEqual(output, "hello hello you\n")
        self.assertIn("100% optional (1)", self.crawlkit("run", "-h").stdout)
        self.assertIn("Greet someone", self.crawlkit().stdout)

    def test_a_command_has_its_own_names_and_can_always_reach_the_process(self):
        self.write_project(
            "COMMANDS_MODULE = 'shop.commands'", "class Tea(scrapy.Spider): name = 'tea'"
        )
        self.write("shop/commands/__init__.py")
        self.write(
            "shop/commands/count.py",
            """
            import scrapy.commands.list
            class Command(scrapy.commands.list.Command):
                def parse_arguments(self):
                    return self.crawler_process.spider_loader.list()
                def run(self, args, opts):
                    print(self.parse_arguments())
            """,
        )
        self.assertEqual(self.crawlkit("count").stdout, "['tea']\n")

    def test_a_missing_module_is_blamed_on_what_names_it(self):
        for setting in "COMMANDS_MODULE", "SPIDER_MODULES", "NEWSPIDER_MODULE":
            self.write_project(f"{setting} = 'shopp.part'")
            self.assertIn(f"{setting} names shopp.part", self.refusal("genspider", "a", "b"))
        message = self.refusal("list", SCRAPY_SETTINGS_MODULE="shop.gone")
        self.assertIn("SCRAPY_SETTINGS_MODULE names shop.gone", message)
        (self.folder / "shop/settings.py").unlink()
        self.assertIn("scrapy.cfg names shop.settings", self.refusal("list"))

    def test_a_failed_import_inside_a_module_shows_its_line(self):
        self.write_project(spiders="import shop.spider")
        self.assertIn('spiders.py", line 2', self.crawlkit("list", status=1).stderr)

    def test_a_plugins_command(self):
        self.write("plugin.py", HELLO)
        self.write("plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
        self.write("plugin-1.dist-info/entry_points.txt", "[scrapy.commands]\nhi = plugin:Hello\n")
        self.assertEqual(self.crawlkit("hi", "-s", "GREETING=hi", status=3).stdout, "hi\n")
