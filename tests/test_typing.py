"""A user's strict mypy accepts the examples of the manual."""

import re
import tempfile
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tests.support import ROOT, require_module, run_python
from tests.test_docs import PAGES, examples

#: Pages whose examples have annotations. In the others, only their absence is overlooked.
ANNOTATED = ("docs_embedding",)
CONFIG = """
[mypy]
strict = True
# Some examples use packages that have no types, or that are not installed.
ignore_missing_imports = True
allow_untyped_defs = True
allow_incomplete_defs = True
allow_untyped_calls = True
"""


class TypingTests(SynchronousTestCase):
    def test_the_manuals_examples(self):
        require_module("mypy")
        with tempfile.TemporaryDirectory() as scratch:
            for page in PAGES:
                package = re.sub(r"\W", "_", str(page.relative_to(ROOT).with_suffix("")))
                self.save(page, Path(scratch, package))
            strict = "allow_untyped_defs = False\nallow_untyped_calls = False\n"
            sections = "".join(f"[mypy-{name}.*]\n{strict}" for name in ANNOTATED)
            Path(scratch, "mypy.ini").write_text(f"{CONFIG}{sections}")
            code = "from mypy import api; print(*api.run(['.'])[:2])"
            done = run_python(code, cwd=scratch, timeout=600)
        self.assertIn("Success", done.stdout, done.stdout)

    def save(self, page, folder):
        """Write a page's Python as one package, whose modules import one another by its name."""
        found = [
            (Path(name), body)
            for name, _, body in examples(page.read_text(encoding="utf-8"))
            if name and name.endswith(".py") and "import scrapy" not in body
        ]
        names = "|".join(path.stem for path, _ in found)
        for number, (path, body) in enumerate(found):
            is_module = path.name != "example.py"
            folder.mkdir(exist_ok=True)
            (folder / "__init__.py").touch()
            body = re.sub(rf"^from ({names}) import", r"from .\1 import", body, flags=re.M)
            (folder / (path.name if is_module else f"example{number}.py")).write_text(body)
