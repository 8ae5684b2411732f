"""Extensions: components with no hooks, which act on signals."""

from crawlkit.middleware import MiddlewareManager


class ExtensionManager(MiddlewareManager):
    component_name = "extension"
    setting = "EXTENSIONS"
