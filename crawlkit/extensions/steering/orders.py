"""What `crawlkit job` has told a job's crawls to do. It is one note in the store."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from crawlkit.exceptions import SetupError
from crawlkit.frontier.stores.base import Store, StoreError
from crawlkit.settings import BaseSettings
from crawlkit.utils.log import log_level

NOTE = "orders"

#: The numbers that can be changed, each with its type and its least value.
_NUMBERS: dict[str, tuple[type, int]] = {
    "DOWNLOAD_DELAY": (float, 0),
    "CONCURRENT_REQUESTS": (int, 1),
    "CONCURRENT_REQUESTS_PER_DOMAIN": (int, 1),
    "CONCURRENT_REQUESTS_PER_IP": (int, 0),
}
_LARGEST = 1_000_000
CHANGEABLE = (*_NUMBERS, "LOG_LEVEL")


@dataclass
class Orders:
    paused: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    #: The workers that are to stop. No later run has one of their names.
    stop: list[str] = field(default_factory=list)
    #: Rises with each change, so also when requests have been queued from outside.
    serial: int = 0

    @classmethod
    def parse(cls, note: bytes) -> Orders:
        try:
            given = json.loads(note or b"{}")
            orders = cls(**{each.name: given[each.name] for each in fields(cls) if given})
            orders.settings = {key: checked(key, value) for key, value in orders.settings.items()}
        except (ValueError, LookupError, TypeError, AttributeError, SetupError) as error:
            raise StoreError(f"The job's orders cannot be read: {error!r}") from None
        return orders


def change_orders(store: Store, change: Callable[[Orders], object] = lambda orders: None) -> None:
    """Apply `change`, again if another command has written meanwhile."""
    while True:
        orders = Orders.parse(before := store.note(NOTE))
        change(orders)
        orders.serial += 1
        if store.write_notes({NOTE: json.dumps(asdict(orders)).encode()}, {NOTE: before}):
            return


def checked(name: str, given: object) -> Any:
    """The value of a setting that can be changed. Anything else is a `SetupError`."""
    if name == "LOG_LEVEL":
        log_level(BaseSettings({name: given}))
        return str(given).upper()
    if name not in _NUMBERS:
        raise SetupError(
            f"{name} cannot be changed while a job runs. These can: {', '.join(CHANGEABLE)}."
        )
    kind, least = _NUMBERS[name]
    with suppress(ValueError):
        if least <= (value := kind(str(given))) <= _LARGEST:
            return value
    what = "a whole number" if kind is int else "a number of seconds"
    raise SetupError(f"{name} must be {what} from {least} to {_LARGEST:,}, not {given!r}.")
