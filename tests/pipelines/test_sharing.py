import os
from pathlib import Path

import pytest

from crawlkit.exceptions import SetupError
from crawlkit.pipelines.files import FilesPipeline
from crawlkit.pipelines.sharing import refuse_file_writers
from crawlkit.settings import Settings


class AtTheEnd:
    def close_spider(self, spider):
        Path("all").write_text("")


class Heir(AtTheEnd):
    pass


class Lazy:
    def process_item(self, item):
        self.files[item["year"]] = open(item["year"], mode="wb")  # noqa: SIM115


class Rewriter:
    def process_item(self, item):
        with open("all", "w") as file:
            file.write("")


class Vouched(Lazy):
    safe_with_workers = True


class FileForEachItem(FilesPipeline):
    def open_spider(self, spider):
        self.words = open("words", "rb")  # noqa: SIM115

    def process_item(self, item):
        with open(item["name"], "w") as file:
            file.write("")


class FileForEachProcess:
    def open_spider(self, spider):
        self.file = open(f"items-{os.getpid()}", "w")  # noqa: SIM115


@pytest.mark.parametrize(
    "pipeline, method",
    [
        (AtTheEnd, "close_spider"),
        (Heir, "close_spider"),
        (Lazy, "process_item"),
        (Rewriter, "process_item"),
        (Vouched, None),
        (FileForEachItem, None),
        (FileForEachProcess, None),
    ],
)
def test_only_a_file_that_workers_would_share_is_refused(pipeline, method):
    refusal = None
    try:
        refuse_file_writers(Settings({"ITEM_PIPELINES": {pipeline: 1}}))
    except SetupError as error:
        refusal = str(error).partition(",")[0]
    assert refusal == (method and f"{pipeline.__name__} writes a file in {method}")
