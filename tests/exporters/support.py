import io
from dataclasses import dataclass, field

from crawlkit.item import Field, Item


class Tea(Item):
    name = Field()
    price = Field(serializer="€{:.2f}".format)
    tags = Field()


@dataclass
class Cup:
    size: int
    colour: str = field(default="white", metadata={"serializer": str.upper})


def export(exporter_class, items, **options):
    file = io.BytesIO()
    exporter = exporter_class(file, **options)
    exporter.start_exporting()
    for item in items:
        exporter.export_item(item)
    exporter.finish_exporting()
    return file.getvalue()
