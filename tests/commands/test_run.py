from tests.commands.support import FolderTestCase

WHO = "import scrapy, sys; print(scrapy.Item.__module__, *sys.argv[1:], flush=True)\n"


class RunTests(FolderTestCase):
    def test_a_script_gets_its_own_arguments_and_exit_status(self):
        self.write("script.py", WHO + "sys.exit(7)")
        output = self.crawlkit("run", "script.py", "-h", "--", "-s", status=7).stdout
        self.assertEqual(output, "crawlkit.item -h -- -s\n")

    def test_children_have_the_alias_and_a_scrapy_command(self):
        self.write("child.py", WHO)
        self.write(
            "parent.py",
            """
            import subprocess, sys
            subprocess.run([sys.executable, "child.py"])
            for program in ["scrapy"], [sys.executable, "-m", "scrapy"], \\
                    [sys.executable, "-m", "scrapy.cmdline"]:
                subprocess.run([*program, "settings", "--get", "BOT_NAME"])
            """,
        )
        output = self.crawlkit("run", "-m", "parent").stdout
        self.assertEqual(output.split(), ["crawlkit.item", "crawlkit", "crawlkit", "crawlkit"])

    def test_the_users_sitecustomize_still_runs(self):
        self.write("site/sitecustomize.py", "import sys; sys.customized = True")
        code = "import sys; print(sys.customized)"
        done = self.crawlkit("run", "-c", code, PYTHONPATH=str(self.folder / "site"))
        self.assertEqual(done.stdout, "True\n")

    def test_the_project_around_it_does_not_leak_into_the_environment(self):
        self.write_project()
        code = "import os; print('SCRAPY_SETTINGS_MODULE' in os.environ)"
        self.assertEqual(self.crawlkit("run", "-c", code).stdout, "False\n")

    def test_a_missing_script(self):
        self.assertIn("File not found", self.refusal("run", "nothing.py", status=2))
