"""A user's strict mypy accepts the examples of the manual."""

import ast
import re
import tempfile
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tests.support import ROOT, require_module, run_python
from tests.test_docs import PAGES, examples

#: Pages whose examples are checked as they stand. The others are annotated first, as a user would.
ANNOTATED = ("docs_embedding",)
#: The type of a parameter, by its name. Any other is `Any`.
TYPES = {
    "crawler": "crawlkit.crawler.Crawler",
    "request": "crawlkit.Request",
}
IMPORTS = "import typing, crawlkit.browser, crawlkit.crawler, crawlkit.http"
CONFIG = """
[mypy]
strict = True
# Some examples use packages that have no types, or that are not installed.
ignore_missing_imports = True
# Much of Twisted has no annotations, such as the assertions that a test case inherits.
untyped_calls_exclude = twisted,docs_testing
"""


def response_type(function, source):
    if function == "get_processed_item":
        return "crawlkit.http.Response | None"
    if function.startswith("process_") or function == "file_path":
        return "crawlkit.http.Response"
    is_rendered = "response.screenshot" in source or "response.script_result" in source
    return "crawlkit.browser.BrowserResponse" if is_rendered else "crawlkit.http.HtmlResponse"


def annotated(source):
    """`source`, with a type for each parameter and result that has none."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        node.returns = node.returns or ast.Name("None" if node.name == "__init__" else "typing.Any")
        given = node.args
        optional = given.args[len(given.args) - len(given.defaults) :]
        for each in (*given.args, *given.kwonlyargs, given.vararg, given.kwarg):
            if each and each.arg not in ("self", "cls") and not each.annotation:
                name = TYPES.get(each.arg, "typing.Any")
                if each.arg == "response":
                    name = response_type(node.name, source)
                each.annotation = ast.Name(f"{name} | None" if each in optional else name)
    return f"{IMPORTS}\n{ast.unparse(tree)}"


class TypingTests(SynchronousTestCase):
    def test_the_manuals_examples(self):
        require_module("mypy")
        with tempfile.TemporaryDirectory() as scratch:
            for page in PAGES:
                package = re.sub(r"\W", "_", str(page.relative_to(ROOT).with_suffix("")))
                self.save(page, Path(scratch, package))
            Path(scratch, "mypy.ini").write_text(CONFIG)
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
            body = body if folder.name in ANNOTATED else annotated(body)
            (folder / (path.name if is_module else f"example{number}.py")).write_text(body)
