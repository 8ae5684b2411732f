"""Make each logger named scrapy.X and its crawlkit.X twin one logger."""

from __future__ import annotations

import logging

from crawlkit.compat.names import in_package, respell


def install() -> None:
    manager = logging.root.manager
    registry = manager.loggerDict
    plain_get_logger = manager.getLogger

    def get_logger(name: str) -> logging.Logger:
        if not _is_shared(name):
            return plain_get_logger(name)
        # Filed under Scrapy's name, so that a dictConfig naming it spares its children.
        # Parents come first because logging links late ones by comparing names.
        if "." in name:
            get_logger(name.rpartition(".")[0])
        logger = plain_get_logger(respell(name, "scrapy"))
        logger.name = respell(name, "crawlkit")
        return logger

    earlier = [registry.pop(name) for name in sorted(filter(_is_shared, registry))]
    manager.getLogger = get_logger  # type: ignore[method-assign]
    for logger in earlier:
        if isinstance(logger, logging.Logger):
            _merge(logger, into=get_logger(logger.name))


def _is_shared(name: object) -> bool:
    return isinstance(name, str) and (in_package(name, "scrapy") or in_package(name, "crawlkit"))


def _merge(logger: logging.Logger, into: logging.Logger) -> None:
    into.setLevel(logger.level or into.level)
    into.propagate &= logger.propagate
    into.disabled |= logger.disabled
    into.handlers += logger.handlers
    into.filters += logger.filters
    logger.__dict__ = into.__dict__  # Whoever holds the earlier object stays in control.
