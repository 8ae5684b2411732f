"""`crawlkit genspider NAME URL`"""

from __future__ import annotations

import keyword
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from crawlkit.commands import ScrapyCommand, refuse_unknown_options
from crawlkit.commands.edit import open_editor
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.spiderloader import get_spider_loader
from crawlkit.utils.conf import import_configured
from crawlkit.utils.template import SUFFIX, render, templates_folder
from crawlkit.utils.template import render_templatefile as render_templatefile
from crawlkit.utils.template import string_camelcase as string_camelcase


def sanitize_module_name(module_name: str) -> str:
    """Return a name that Python can import."""
    name = re.sub(r"\W", "_", module_name)
    return name if name[:1].isalpha() and not keyword.iskeyword(name) else f"a{name}"


def verify_url_scheme(url: str) -> str:
    """Return `url`, with https:// in front if it has no scheme."""
    return url if "://" in url else f"https://{url.lstrip('/')}"


def extract_domain(url: str) -> str:
    return urlsplit(verify_url_scheme(url)).hostname or ""


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] <name> <domain or URL>"

    def short_desc(self) -> str:
        return "Create a spider from a template"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("-l", "--list", action="store_true", help="list the templates")
        add("-e", "--edit", action="store_true", help="open the new spider in the editor")
        add("-d", "--dump", metavar="TEMPLATE", help="print a template")
        add("-t", "--template", default="basic", help="a template's name, or a .tmpl file")
        add("--force", action="store_true", help="overwrite a spider of the same name")

    @property
    def templates_dir(self) -> str:
        return str(templates_folder(self.settings) / "spiders")

    def run(self, args: list[str], opts: Namespace) -> None:
        refuse_unknown_options(args)
        if opts.list:
            self._list_templates()
        elif opts.dump:
            print(self._find_template(opts.dump).read_text("utf-8"))
        elif len(args) == 2:
            self._create(args[0], verify_url_scheme(args[1]), opts)
        else:
            raise UsageError("Give the spider's name and the domain or URL to start from.")

    def _create(self, name: str, url: str, opts: Namespace) -> None:
        if "://" in name:
            raise UsageError("The spider's name comes first, and then the URL.")
        module = sanitize_module_name(name)
        if module == self.settings["BOT_NAME"]:
            raise SetupError("Cannot create a spider with the same name as your project.")
        if not opts.force and self._spider_exists(name):
            raise SetupError(f"Spider {name!r} already exists. --force overwrites it.")
        self._genspider(module, name, url, opts.template, self._find_template(opts.template))
        if opts.edit:
            self.exitcode = open_editor(self.settings["EDITOR"], self._spider_file(module))

    def _genspider(
        self, module: str, name: str, url: str, template_name: str, template_file: Any
    ) -> None:
        values = self._generate_template_variables(module, name, url, template_name)
        file = self._spider_file(module)
        try:
            file.write_text(render(Path(template_file), **values), "utf-8")
        except OSError as error:
            raise SetupError(f"Cannot create the spider: {error}") from error
        print(f"Created spider {name!r} using template {template_name!r} in {file}")

    def _generate_template_variables(
        self, module: str, name: str, url: str, template_name: str
    ) -> dict[str, Any]:
        try:
            domain = extract_domain(url)
        except ValueError as error:
            raise UsageError(f"That is no domain or URL: {error}") from None
        project = self.settings["BOT_NAME"]
        return {
            "project_name": project,
            "ProjectName": string_camelcase(project),
            "module": module,
            "name": _inside_quotes(name),
            "url": _inside_quotes(url),
            "domain": _inside_quotes(domain),
            "classname": f"{string_camelcase(module)}Spider",
        }

    def _find_template(self, template: str) -> Path:
        given = template.endswith(SUFFIX)
        file = Path(template) if given else Path(self.templates_dir, template + SUFFIX)
        if not file.is_file():
            raise SetupError(f"Unable to find template: {template}. --list shows all.")
        return file

    def _list_templates(self) -> None:
        print("Available templates:")
        for file in sorted(Path(self.templates_dir).glob(f"*{SUFFIX}")):
            print(f"  {file.stem}")

    def _spider_exists(self, name: str) -> bool:
        file = self._spider_file(sanitize_module_name(name))
        return file.exists() or name in get_spider_loader(self.settings).list()

    def _spider_file(self, module: str) -> Path:
        package = self.settings["NEWSPIDER_MODULE"]
        if not package:
            return Path(f"{module}.py")
        folder, *_ = import_configured(package, "NEWSPIDER_MODULE").__path__
        return Path(folder, f"{module}.py")


def _inside_quotes(text: str) -> str:
    """Escape `text` for a Python string in either kind of quotes."""
    return re.sub(r"""[\\'"]""", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
