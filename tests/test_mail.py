import contextlib
import email
import email.policy
import socketserver
import ssl
import threading
from base64 import b64decode
from io import BytesIO

from twisted.internet.defer import inlineCallbacks
from twisted.trial.unittest import TestCase

from crawlkit.extensions.statsmailer import StatsMailer
from crawlkit.mail import MailSender
from tests.extensions.support import start_counting
from tests.support.servers import closed_port, trust_authority


class Session(socketserver.BaseRequestHandler):
    """Just enough SMTP to take one mail."""

    def handle(self):
        with contextlib.suppress(OSError):
            if self.server.tls_first:
                self.secure()
            self.converse()
        self.request.close()

    def secure(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.server.certificate)
        self.request = context.wrap_socket(self.request, server_side=True)

    def read(self, end):
        data = b""
        while not data.endswith(end):
            if not (byte := self.request.recv(1)):
                raise ConnectionError
            data += byte
        return data.removesuffix(end)

    def converse(self):
        self.request.sendall(b"220 hello\r\n")
        while True:
            verb, _, rest = self.read(b"\r\n").decode().partition(" ")
            verb = verb.upper()
            self.server.heard.setdefault(verb, []).append(rest)
            starttls = b"250-STARTTLS\r\n" if self.server.certificate else b""
            replies = {
                "EHLO": b"250-hello\r\n" + starttls + b"250 AUTH PLAIN",
                "STARTTLS": b"220 go on",
                "AUTH": b"235 welcome",
                "DATA": b"354 go on",
                "QUIT": b"221 bye",
            }
            self.request.sendall(replies.get(verb, b"250 ok") + b"\r\n")
            if verb == "STARTTLS":
                self.secure()
            elif verb == "DATA":
                raw = self.read(b"\r\n.\r\n")
                self.server.mail = email.message_from_bytes(raw, policy=email.policy.default)
                self.request.sendall(b"250 taken\r\n")


class MailTests(TestCase):
    def serve(self, certificate=None, tls_first=False):
        server = socketserver.TCPServer(("127.0.0.1", 0), Session)
        server.certificate, server.tls_first, server.heard = certificate, tls_first, {}
        server.timeout = 10
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        self.addCleanup(server.server_close)
        self.addCleanup(thread.join)
        return server

    def sender(self, server, **options):
        return MailSender("127.0.0.1", smtpport=server.server_address[1], **options)

    @inlineCallbacks
    def test_text_attachments_and_recipients_arrive(self):
        server = self.serve()
        attachment = ("teas.csv", "text/csv", BytesIO(b"a,\xff"))
        subject = "Чай\r\nBcc: eve@a.test"
        yield self.sender(server).send("a@a.test", subject, "чай", ["b@a.test"], [attachment])
        recipients = [argument.lower() for argument in server.heard["RCPT"]]
        self.assertEqual(recipients, ["to:<a@a.test>", "to:<b@a.test>"])
        self.assertEqual(
            (server.mail["Subject"], server.mail["Bcc"]), ("Чай Bcc: eve@a.test", None)
        )
        self.assertEqual(server.mail.get_body().get_content().strip(), "чай")
        [file] = server.mail.iter_attachments()
        self.assertEqual(
            (file.get_filename(), file.get_payload(decode=True)), ("teas.csv", b"a,\xff")
        )

    @inlineCallbacks
    def test_a_login_goes_over_either_kind_of_tls(self):
        for tls_first in False, True:
            server = self.serve(trust_authority(self).good, tls_first)
            sender = self.sender(server, smtpuser="me", smtppass="secret", smtpssl=tls_first)
            yield sender.send("a@a.test", "Tea", "ready")
            self.assertEqual(b64decode(server.heard["AUTH"][0].split()[1]), b"\0me\0secret")
            self.assertEqual(server.mail["Subject"], "Tea")

    @inlineCallbacks
    def test_a_login_never_goes_to_a_plain_or_unverified_server(self):
        for certificate in None, trust_authority(self).wrong_name:
            server = self.serve(certificate)
            with self.assertLogs("crawlkit.mail", "ERROR") as logs:
                yield self.sender(server, smtpuser="me", smtppass="secret").send("a@a.test", "", "")
            self.assertNotIn("AUTH", server.heard)
            self.assertNotIn("secret", logs.output[0])

    @inlineCallbacks
    def test_a_failure_is_logged_and_not_raised(self):
        with self.assertLogs("crawlkit.mail", "ERROR") as logs:
            yield MailSender("127.0.0.1", smtpport=closed_port(self)).send("a@a.test", "Tea", "")
        self.assertIn("ConnectionRefusedError", logs.output[0])

    def test_debug_builds_the_mail_and_sends_nothing(self):
        seen = {}
        sender = MailSender("127.0.0.1", smtpport=closed_port(self), debug=True)
        self.assertIsNone(
            sender.send("a@a.test", "", "<p>", mimetype="text/html", _callback=seen.update)
        )
        self.assertEqual(seen["msg"].get_content_type(), "text/html")

    def test_the_final_stats_are_mailed(self):
        server = self.serve()
        settings = {"EXTENSIONS": {StatsMailer: 500}, "STATSMAILER_RCPTS": "a@a.test"}
        settings.update(MAIL_HOST="127.0.0.1", MAIL_PORT=server.server_address[1])
        start_counting(settings, pages=2).finish()
        self.assertIn("item_scraped_count: 2", server.mail.get_content())
        self.assertIn("finish_reason: finished", server.mail.get_content())
