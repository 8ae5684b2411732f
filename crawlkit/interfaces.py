"""Zope interfaces that older components declare."""

from zope.interface import Interface


class ISpiderLoader(Interface):
    """Marks a spider loader. `spiderloader.SpiderLoaderProtocol` lists the methods."""
