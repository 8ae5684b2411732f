import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tests.support import child_environment


class FolderTestCase(SynchronousTestCase):
    """Gives each test an empty folder in which to run `crawlkit`."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()

    def write(self, name, text=""):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text), "utf-8")
        return file

    def read(self, name):
        return (self.folder / name).read_text("utf-8")

    def write_project(self, settings="", spiders=""):
        self.write("scrapy.cfg", "[settings]\ndefault = shop.settings\n")
        self.write("shop/__init__.py")
        own = "BOT_NAME = 'shop'\nSPIDER_MODULES = ['shop.spiders']\n"
        self.write("shop/settings.py", own + textwrap.dedent(settings))
        self.write("shop/spiders.py", "import scrapy\n" + textwrap.dedent(spiders))

    def crawlkit(self, *words, status=0, cwd=".", stdin="", **environment):
        done = subprocess.run(
            [sys.executable, "-m", "crawlkit", *words],
            cwd=self.folder / cwd,
            env=child_environment(**environment),
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def refusal(self, *words, status=1, **options):
        """Run a command that must fail with a message and no traceback."""
        message = self.crawlkit(*words, status=status, **options).stderr
        self.assertNotIn("Traceback", message)
        return message

    def serve_demo(self):
        """Start the demo site and return its URL."""
        server = subprocess.Popen(
            [sys.executable, "-m", "crawlkit", "demo", "--serve", "--port", "0"],
            env=child_environment(),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        return server.stdout.readline().strip()
