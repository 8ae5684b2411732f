"""One entry of FEEDS, with its classes loaded."""

from __future__ import annotations

import io
import logging
from functools import cached_property
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import RequestLost, SetupError
from crawlkit.exporters import CsvItemExporter
from crawlkit.exporters.base import FileItemExporter
from crawlkit.extensions.postprocessing import PostProcessingManager
from crawlkit.http.urls import mask_url
from crawlkit.utils.misc import arg_to_iter, build_from_crawler, load_setting
from crawlkit.utils.overrides import warn_of_dead_overrides

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)


class Feed:
    """What the batches of one feed have in common."""

    def __init__(
        self, crawler: Crawler, template: str, options: dict[str, Any], exporter: Any, filter: Any
    ) -> None:
        self.crawler = crawler
        self.template = template
        self.name = mask_url(template)
        self.options = options
        self.filter = filter
        self.batch_size: int = options["batch_item_count"]
        self.batch_id = 0
        self.in_job = False
        self.broken = False
        #: Whether it takes the rows that another feed may not have.
        self.is_rejected = False
        self.finish_reason = "finished"
        #: The values in the URI of the latest batch.
        self.uri_params: dict[str, Any] | None = None
        #: The local files that this run has opened in order to replace them.
        self.overwritten: list[str] = []
        self._exporter_class = load_setting(exporter, "FEED_EXPORTERS")
        self.exporter_options = {
            "fields_to_export": options["fields"],
            "encoding": options["encoding"],
            "indent": options["indent"],
            **(options["item_export_kwargs"] or {}),
        }
        listed = arg_to_iter(options.get("postprocessing"))
        self.plugins = [load_setting(plugin, "FEEDS postprocessing") for plugin in listed]
        built_in = self.exports_with(FileItemExporter) and self._exporter_class.can_resume()
        self.is_table = self.exports_with(FileItemExporter) and self._exporter_class.is_table
        # Whether crawlkit knows the format well enough to add items to a finished file.
        self.can_continue = built_in and all(
            hasattr(each, "reader") and not self.is_table for each in self.plugins
        )

    def check_options(self) -> None:
        """Try out crawlkit's own exporter and plugins. A user's may do more than write."""
        if not self.can_continue:
            return
        PostProcessingManager(self.plugins, io.BytesIO(), self.options).close()
        try:
            self.build_exporter(io.BytesIO())
        except (TypeError, ValueError) as error:
            raise SetupError(f"FEEDS: {self.name}: item_export_kwargs: {error}") from error

    def exports_with(self, classes: type | tuple[type, ...]) -> bool:
        return isinstance(self._exporter_class, type) and issubclass(self._exporter_class, classes)

    def build_exporter(self, file: Any) -> Any:
        crawler = self.crawler
        exporter = build_from_crawler(self._exporter_class, crawler, file, **self.exporter_options)
        if self.batch_id == 1:
            warn_of_dead_overrides(exporter)
        if self.is_table:
            exporter.folder = crawler.settings["FEED_TEMPDIR"] or None
        if isinstance(exporter, CsvItemExporter) and "escape_formulas" not in self.exporter_options:
            exporter.escape_formulas &= crawler.settings.getbool("FEED_EXPORT_ESCAPE_FORMULAS")
        return exporter

    @cached_property
    def _trial(self) -> tuple[Any, io.BytesIO] | None:
        """A second exporter, whose output is thrown away. A user's may do more than write."""
        module = getattr(self._exporter_class, "__module__", "")
        if not module.startswith("crawlkit.exporters."):
            return None
        exporter = self.build_exporter(file := io.BytesIO())
        exporter.start_exporting()
        return exporter, file

    def check_item(self, item: Any) -> None:
        """Raise if this feed wants `item` and is known to be unable to write it."""
        try:
            require_item(item)
            if self._trial:
                exporter, file = self._trial
                file.seek(0)
                (exporter.row_of if self.is_table else exporter.export_item)(item)
        except Exception as error:
            if self.filter.accepts(item):
                self.log_left_out(item, error)
                raise

    def log_left_out(self, item: object, error: Exception) -> None:
        import reprlib

        brief = reprlib.Repr()
        brief.maxdict, brief.maxstring, brief.maxother = 20, 80, 200
        logger.error(
            "An item was left out of %s. %s: %s. The item: %s",
            *(self.name, type(error).__name__, error, brief.repr(item)),
            extra={"spider": self.crawler.spider},
        )

    def give_up(self, uri: str, error: BaseException) -> None:
        """Stop the crawl, whose items now have nowhere to go."""
        self.broken = True
        sequel = "Run the job again to complete it." if self.in_job else "It is incomplete."
        message = f"Cannot write the feed {mask_url(uri)}: {describe(error)}. {sequel}"
        self.crawler.abort("feed_error", message)


def require_item(item: Any) -> None:
    if item is None:
        raise RequestLost("a pipeline returned None in place of the item", reason="no item")


def describe(error: BaseException) -> str:
    plain = isinstance(error, OSError | ValueError | SetupError)
    return (str(error) if plain else f"{type(error).__name__}: {error}").rstrip(".")
