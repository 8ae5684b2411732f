"""Send mail from a crawl without blocking it."""

from __future__ import annotations

import logging
import smtplib
import ssl
from collections.abc import Callable, Iterable, Mapping
from email.message import EmailMessage
from email.utils import formatdate
from typing import IO, TYPE_CHECKING, Any

from crawlkit.utils.defer import in_thread
from crawlkit.utils.misc import arg_to_iter
from crawlkit.utils.overrides import warn_of_dead_overrides
from crawlkit.utils.python import to_bytes, to_unicode
from crawlkit.utils.reactor import global_reactor

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred
    from twisted.python.failure import Failure
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)

#: How many seconds the server may take over each step.
TIMEOUT = 60


def format_stats(stats: Mapping[str, Any]) -> str:
    """A crawl's stats as the text of a mail."""
    return "".join(f"{name}: {stats[name]}\n" for name in sorted(stats, key=str))


class MailSender:
    """Sends through one SMTP server. A password goes only over TLS, to a verified server."""

    _never_called = ("_sent_ok", "_sent_failed", "_create_sender_factory")

    def __init__(
        self,
        smtphost: str = "localhost",
        mailfrom: str = "crawlkit@localhost",
        smtpuser: str | None = None,
        smtppass: str | None = None,
        smtpport: int = 25,
        smtptls: bool = False,
        smtpssl: bool = False,
        debug: bool = False,
    ) -> None:
        self.smtphost, self.smtpport = smtphost, int(smtpport)
        self.smtpuser, self.smtppass = smtpuser, smtppass
        self.smtptls, self.smtpssl = smtptls, smtpssl
        self.mailfrom = mailfrom
        self.debug = debug
        self._reactor: Any = None
        warn_of_dead_overrides(self)

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Self:
        """A sender for the `MAIL_*` settings."""
        return cls(
            smtphost=settings["MAIL_HOST"],
            smtpport=settings.getint("MAIL_PORT"),
            smtpuser=settings["MAIL_USER"],
            smtppass=settings["MAIL_PASS"],
            smtptls=settings.getbool("MAIL_TLS"),
            smtpssl=settings.getbool("MAIL_SSL"),
            mailfrom=settings["MAIL_FROM"],
        )

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        """A sender for the crawl's `MAIL_*` settings, on its reactor."""
        sender = cls.from_settings(crawler.settings)
        sender._reactor = crawler.reactor
        return sender

    def send(
        self,
        to: str | Iterable[str],
        subject: str,
        body: str | bytes,
        cc: str | Iterable[str] | None = None,
        attachs: Iterable[tuple[str, str, IO[Any]]] = (),
        mimetype: str = "text/plain",
        charset: str | None = None,
        _callback: Callable[..., object] | None = None,
    ) -> Deferred[None] | None:
        """Send a mail, with attachments as (name, media type, file). A failure is logged.

        Returns a Deferred that fires when that is over; with `debug`, sends nothing.
        """
        to, cc, attachs = list(arg_to_iter(to)), list(arg_to_iter(cc)), list(attachs)
        charset = charset or "utf-8"
        message = EmailMessage()
        headers = {"From": self.mailfrom, "To": ", ".join(to), "Cc": ", ".join(cc)}
        for name, value in {**headers, "Subject": subject, "Date": formatdate(usegmt=True)}.items():
            if value:
                message[name] = " ".join(value.splitlines())
        text_kind = mimetype.partition("/")[2]
        message.set_content(to_unicode(body, charset), text_kind, charset, cte="quoted-printable")
        for name, media_type, file in attachs:
            kind, _, subkind = media_type.partition("/")
            message.add_attachment(to_bytes(file.read(), charset), kind, subkind, filename=name)
        if _callback is not None:
            _callback(to=to, subject=subject, body=body, cc=cc, attach=attachs, msg=message)
        if self.debug:
            logger.debug("Not sending the mail %r to %s: debug is on", subject, to)
            return None

        def sent(refused: Mapping[str, Any] | None) -> None:
            if refused:
                logger.error("The server refused the mail %r for %s", subject, sorted(refused))
            else:
                logger.info("Sent the mail %r to %s", subject, to)

        def failed(failure: Failure) -> None:
            server = f"{self.smtphost}:{self.smtpport}"
            logger.error("Cannot send the mail %r through %s: %r", subject, server, failure.value)

        raw = message.as_bytes(policy=message.policy.clone(linesep="\r\n"))
        return self._sendmail([*to, *cc], raw).addCallbacks(sent, failed)

    def _sendmail(self, to_addrs: list[str], msg: bytes) -> Deferred[Any]:
        return in_thread(self._reactor or global_reactor(), self._deliver, to_addrs, msg)

    def _deliver(self, recipients: list[str], raw: bytes) -> Mapping[str, Any]:
        address = self.smtphost, self.smtpport
        with (
            smtplib.SMTP_SSL(*address, timeout=TIMEOUT, context=ssl.create_default_context())
            if self.smtpssl
            else smtplib.SMTP(*address, timeout=TIMEOUT)
        ) as server:
            if not self.smtpssl and (self.smtptls or self.smtpuser):
                server.starttls(context=ssl.create_default_context())
            if self.smtpuser:
                server.login(to_unicode(self.smtpuser), to_unicode(self.smtppass or ""))
            return server.sendmail(self.mailfrom, recipients, raw)
