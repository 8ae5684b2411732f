"""An FTP server on loopback."""

import logging
import shutil
import tempfile
import threading
from pathlib import Path

from tests.support import require_module

PASSWORD = "hush/p@ss"
LOGIN = "me:hush%2Fp%40ss"


class FTPSite:
    """Serves `folder` to the user "me" and to anyone, until `test` ends.

    `overrides` are attributes of pyftpdlib's handler, and `commands` lists the lines received.
    """

    def __init__(self, test, rights="elradfmw", certificate=None, anonymous=True, **overrides):
        require_module("pyftpdlib")
        from pyftpdlib import authorizers, handlers, ioloop, servers

        self.folder = Path(tempfile.mkdtemp())
        test.addCleanup(shutil.rmtree, self.folder)
        logger = logging.getLogger("pyftpdlib")
        test.patch(logger, "handlers", [logging.NullHandler()])
        test.patch(logger, "propagate", False)
        users = authorizers.DummyAuthorizer()
        users.add_user("me", PASSWORD, str(self.folder), rights)
        if anonymous:
            users.add_anonymous(str(self.folder))
        base = handlers.FTPHandler
        if certificate:
            base = handlers.TLS_FTPHandler
            overrides.update(
                certfile=certificate, tls_control_required=True, tls_data_required=True
            )
        self.commands = []

        def pre_process_command(handler, line, *parts):
            self.commands.append(line)
            base.pre_process_command(handler, line, *parts)

        overrides.update(
            authorizer=users, auth_failed_timeout=0.001, pre_process_command=pre_process_command
        )
        self.handler = type("Handler", (base,), overrides)
        server = servers.FTPServer(("127.0.0.1", 0), self.handler, ioloop.IOLoop())
        self.port = server.address[1]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, args=[server], daemon=True)
        self._thread.start()
        test.addCleanup(self.stop)

    def _serve(self, server):
        while not self._stopping.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def url(self, path, login=LOGIN, scheme="ftp"):
        return f"{scheme}://{login + '@' if login else ''}127.0.0.1:{self.port}/{path}"

    def files(self):
        """The contents of the files, by path."""
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in found}
