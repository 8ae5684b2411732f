"""Fill in the templates of new projects and spiders."""

from __future__ import annotations

import os
import re
from pathlib import Path
from string import Template
from typing import Any

from crawlkit.settings import BaseSettings

SUFFIX = ".tmpl"


def templates_folder(settings: BaseSettings) -> Path:
    return Path(settings["TEMPLATES_DIR"] or Path(__file__).parents[1] / "templates")


def render(template: Path, **values: Any) -> str:
    """Return the text of `template` with `values` in place of its $names."""
    return Template(template.read_text("utf-8")).safe_substitute(values)


def render_templatefile(path: str | os.PathLike[str], **kwargs: Any) -> None:
    """Replace the template at `path` with its rendering, whose name has no .tmpl."""
    template = Path(path)
    template.write_text(render(template, **kwargs), "utf-8")
    template.replace(str(template).removesuffix(SUFFIX))


def string_camelcase(string: str) -> str:
    """Turn "tea-shop" or "tea_shop" into "TeaShop"."""
    return re.sub(r"[\W_]", "", string.title())
