from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Spider
from crawlkit.http import HtmlResponse, encoding
from crawlkit.http.encoding import encode_text
from crawlkit.http.response import text
from crawlkit.testing import run_crawl

URL = "https://shop.test/"


class DecodingTests(SynchronousTestCase):
    def test_unlabelled_pages(self):
        filler = "<a href=/item>Some words in English</a>\n" * 200
        for codec, words in (
            ("cp1252", "£4.50"),
            ("cp1252", "Café: £4, US£5, ££ or\xa0£\xa06. It\u2019s ½ price"),
            ("cp1252", "5 ± 2, ¥500"),
            ("cp1252", "« Bonjour »"),
            ("cp1250", "Łódź leży w środkowej Polsce, nad rzeką Łódką © 2020"),
            ("iso8859-2", "Łódź leży w środkowej Polsce, nad rzeką Łódką"),
            ("cp1251", "Купить чай"),
            ("cp932", "これは日本語のページです ･ 茶"),
            ("gbk", "欢迎光临我们的商店"),
        ):
            for markup in (f"<p>{words}</p>", f"{filler}<p>{words}</p>{filler}"):
                response = HtmlResponse(URL, body=markup.encode(codec))
                self.assertEqual(response.css("p::text").get(), words)

    def test_a_label_is_believed(self):
        self.assertEqual(HtmlResponse(URL, body=b"<meta charset=latin2>\xa34").text[-2:], "Ł4")

    def test_gbk_is_read_as_gb18030_under_each_of_its_labels(self):
        body = "茶𠀀".encode("gb18030") + b"\x80"
        for label in ("gbk", "GB2312", "x-gbk", "chinese", "gb18030"):
            headers = {"Content-Type": f"text/html; charset={label}"}
            meta = f"<meta charset={label}>".encode()
            self.assertEqual(HtmlResponse(URL, body=body, headers=headers).text, "茶𠀀€")
            self.assertEqual(HtmlResponse(URL, body=meta + body).text[-3:], "茶𠀀€")

    def test_a_codec_that_browsers_lack(self):
        self.assertEqual(HtmlResponse(URL, body=b"\x82", encoding="cp437").text, "é")


class EncodingTests(SynchronousTestCase):
    def test_what_a_page_held_goes_back_as_it_came(self):
        for codec, body in (("cp1252", b"\x81\x8d"), ("gbk", b"\x80"), ("euc_jp", b"\xad\xa1")):
            self.assertEqual(encode_text(encoding.decode_page(body, codec), codec), body)

    def test_a_character_that_the_encoding_lacks(self):
        self.assertEqual(encode_text("é茶", "cp437"), b"\x82&#33590;")


class PanicException(BaseException):
    """As PyO3 raises it."""


class Reader(Spider):
    name = "reader"
    start_urls = [f"{URL}bad", f"{URL}good"]

    def parse(self, response):
        yield {"text": response.css("p::text").get()}


class PanicTests(SynchronousTestCase):
    def check(self, module, name):
        real = getattr(module, name)

        def panicking(body, *args, **kwargs):
            if b"bad" in body:
                raise PanicException("index out of bounds")
            return real(body, *args, **kwargs)

        self.patch(module, name, panicking)
        site = {f"{URL}bad": "<p>bad", f"{URL}good": "<p>good"}
        with self.assertRaisesRegex(RuntimeError, r"panicked \(index out of bounds\)"):
            HtmlResponse(URL, body=b"<p>bad").css("p")
        self.assertEqual(run_crawl(Reader, site, allow_errors=True).items, [{"text": "good"}])

    def test_in_decoding(self):
        self.check(encoding, "decode")

    def test_in_detection(self):
        self.check(encoding, "detect_encoding")

    def test_in_finding_the_base(self):
        self.check(text, "navigation")
