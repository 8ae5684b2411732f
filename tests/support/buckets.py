"""A file system in memory that stands in for Google Cloud Storage."""

from unittest import mock

from tests.support import require_module


def fake_gcs(test, object_store=False):
    """Serve gs:// until `test` ends. The class keeps its arguments and those of each write."""
    fsspec = require_module("fsspec")

    class Bucket(fsspec.get_filesystem_class("memory")):
        protocol, async_impl, cachable = "gs", object_store, False
        store, pseudo_dirs, arguments, writes = {}, [""], {}, []

        def __init__(self, **arguments):
            super().__init__()
            self.arguments.update(arguments)

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("gs://"))

        def open(self, path, mode="rb", **details):
            if "w" in mode:
                self.writes.append(details)
            return super().open(path, mode)

        @classmethod
        def files(cls):
            return {path[1:]: file.getvalue() for path, file in cls.store.items()}

    find = fsspec.get_filesystem_class

    def choose(scheme):
        return Bucket if scheme == "gs" else find(scheme)

    # fsspec has no way to undo a registration.
    for name in "fsspec", "fsspec.core", "fsspec.registry":
        patch = mock.patch.object(require_module(name), "get_filesystem_class", choose)
        patch.start()
        test.addCleanup(patch.stop)
    return Bucket
