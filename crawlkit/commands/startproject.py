"""`crawlkit startproject NAME [FOLDER]`"""

from __future__ import annotations

import keyword
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from crawlkit.commands import ScrapyCommand, refuse_unknown_options
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.utils.conf import CONFIG_FILE
from crawlkit.utils.template import SUFFIX, render, string_camelcase, templates_folder


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "<project_name> [project_dir]"

    def short_desc(self) -> str:
        return "Create a project"

    @property
    def templates_dir(self) -> str:
        return str(templates_folder(self.settings) / "project")

    def run(self, args: list[str], opts: Namespace) -> None:
        refuse_unknown_options(args)
        if len(args) not in (1, 2):
            raise UsageError("Give the project's name, and its folder if that is to differ.")
        name, folder = args[0], Path(args[-1])
        _check_name(name)
        files = self._render_files(name, folder)
        if existing := sorted(str(file) for file in files if file.exists()):
            raise SetupError(f"Nothing was written, because these exist: {', '.join(existing)}")
        try:
            for file, content in files.items():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        except OSError as error:
            raise SetupError(f"Cannot create the project: {error}") from error
        print(f"Created the project {name!r} in {folder.resolve()}. To add a spider:")
        print(f"    cd {folder}\n    crawlkit genspider example example.com")

    def _render_files(self, name: str, folder: Path) -> dict[Path, bytes]:
        root = Path(self.templates_dir)
        if not root.is_dir():
            raise SetupError(f"TEMPLATES_DIR has no project template: {root} is missing.")
        files = {}
        for source in root.rglob("*"):
            first, *rest = source.relative_to(root).parts
            if source.is_dir() or "__pycache__" in (first, *rest):
                continue
            target = folder.joinpath(name if first == "module" else first, *rest)
            if source.suffix == SUFFIX or source.name == CONFIG_FILE:
                text = render(source, project_name=name, ProjectName=string_camelcase(name))
                files[Path(str(target).removesuffix(SUFFIX))] = text.encode()
            else:
                files[target] = source.read_bytes()
        return files


def _check_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or not name.lstrip("_")[:1].isalpha():
        raise SetupError(
            f"{name!r} cannot name a Python package. Begin with a letter, use only letters, "
            "digits and underscores, and avoid Python's keywords."
        )
    # A bare folder of that name, such as the one the project is to go in, has no origin.
    spec = find_spec(name)
    if spec is not None and (spec.origin or name == "scrapy"):
        raise SetupError(f"Module {name!r} already exists. Choose another name.")
