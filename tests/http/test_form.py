import email
import email.policy
from urllib.parse import parse_qsl

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import FormRequest, HtmlResponse, Upload

URL = "http://tea.example/shop/order?step=1"


def submit(html, **options):
    return FormRequest.from_response(HtmlResponse(URL, body=html, encoding="utf-8"), **options)


def sent(controls, **options):
    request = submit(f"<form method=post>{controls}</form>", **options)
    return parse_qsl(request.body.decode(), keep_blank_values=True)


def parts(request):
    head = b"Content-Type: " + request.headers["Content-Type"] + b"\r\n\r\n"
    return list(
        email.message_from_bytes(head + request.body, policy=email.policy.HTTP).iter_parts()
    )


class FormRequestTests(SynchronousTestCase):
    def test_the_layout_of_the_markup_is_no_part_of_a_value(self):
        controls = "<select name=s><option>Earl\n  Grey</select><textarea name=t>\r\n a</textarea>"
        self.assertEqual(sent(controls), [("s", "Earl Grey"), ("t", " a")])

    def test_post(self):
        request = FormRequest(URL, formdata={"a": ["1", b"\xff"], "b&": "é =", "n": 2})
        self.assertEqual((request.method, request.url), ("POST", URL))
        self.assertEqual(request.body, b"a=1&a=%FF&b%26=%C3%A9+%3D&n=2")
        self.assertEqual(request.headers["Content-Type"], b"application/x-www-form-urlencoded")

    def test_get_replaces_the_query(self):
        request = FormRequest(URL + "#top", method="GET", formdata=[("a", "1")])
        self.assertEqual(request.url, "http://tea.example/shop/order?a=1#top")

    def test_a_character_that_the_encoding_lacks(self):
        request = FormRequest(URL, formdata={"a": "é茶"}, encoding="cp1252")
        self.assertEqual(request.body, b"a=%E9%26%2333590%3B")

    def test_bad_values_are_named(self):
        error = self.assertRaises(TypeError, FormRequest, URL, formdata={"size": None})
        self.assertIn("'size'", str(error))
        self.assertRaises(ValueError, FormRequest, URL, formdata="a=1")


class UploadTests(SynchronousTestCase):
    def test_files_and_fields_arrive(self):
        content = bytes(range(256)) * 1000
        files = [Upload("leaf.png", content), Upload("é.x", "text", "text/x-tea")]
        request = FormRequest(URL, formdata={"note": "é", "file": files})
        note, image, text = parts(request.copy())
        self.assertEqual(note.get_payload(decode=True), "é".encode())
        self.assertEqual(
            (image.get_filename(), image.get_content_type()), ("leaf.png", "image/png")
        )
        self.assertEqual(image.get_payload(decode=True), content)
        self.assertEqual((text.get_filename(), text.get_content_type()), ("é.x", "text/x-tea"))

    def test_equal_uploads_have_equal_bodies(self):
        first, second = (FormRequest(URL, formdata={"f": Upload("a", b"1")}) for _ in range(2))
        self.assertEqual(first.body, second.body)

    def test_names_cannot_add_a_header(self):
        [part] = parts(FormRequest(URL, formdata={"f\r\nX: 1": Upload('a"\r\nX: 1', b"1")}))
        self.assertNotIn("X", part)

    def test_multipart_without_a_file(self):
        headers = {"Content-Type": "multipart/form-data"}
        [part] = parts(FormRequest(URL, formdata={"a": "1"}, headers=headers))
        self.assertEqual(part.get_payload(), "1")

    def test_fills_a_file_input(self):
        html = "<form method=post><input type=file name=f></form>"
        [part] = parts(submit(html, formdata={"f": Upload("a.txt", b"1")}))
        self.assertEqual(part.get_filename(), "a.txt")

    def test_parts_keep_the_order_of_the_form(self):
        html = """<form method=post enctype=multipart/form-data><input name=z><input name=y>
            <input type=file name=f><input type=file name=e><input name=a>"""
        request = submit(html, formdata={"new": "1", "f": Upload("a", b"1"), "z": "2", "y": None})
        names = [part.get_param("name", header="Content-Disposition") for part in parts(request)]
        self.assertEqual(names, ["z", "f", "e", "a", "new"])
        self.assertIn(b'name="e"; filename=""', request.body)

    def test_a_multipart_form_with_no_fields(self):
        request = submit("<form method=post enctype=multipart/form-data>")
        boundary = request.headers["Content-Type"].partition(b"boundary=")[2]
        self.assertEqual(request.body, b"--%s--\r\n" % boundary)

    def test_a_content_type_cannot_add_a_header(self):
        formdata = {"f": Upload("a", b"1", "text/plain\r\nX: 1")}
        self.assertRaises(ValueError, FormRequest, URL, formdata=formdata)

    def test_get_cannot_upload(self):
        formdata = {"f": Upload("a", b"1")}
        self.assertRaises(ValueError, FormRequest, URL, method="GET", formdata=formdata)


class ControlTests(SynchronousTestCase):
    def test_inputs(self):
        controls = """
            <input name=a value=1><input name=b><input value=nameless>
            <input type=CHECKBOX name=c checked><input type=checkbox name=d>
            <input type=radio name=e value=1><input type=radio name=e value=2 checked>
            <input type=reset name=f><textarea name=g>x &amp; y</textarea>
        """
        expected = [("a", "1"), ("b", ""), ("c", "on"), ("e", "2"), ("g", "x & y")]
        self.assertEqual(sent(controls), expected)

    def test_selects(self):
        controls = """
            <select name=a><option disabled>0<option> 1 <option>2</select>
            <select name=b><option>1<optgroup><option value=x selected>2</optgroup></select>
            <select name=c multiple><option selected>1<option>2<option selected>3</select>
            <select name=d multiple><option>1</select><select name=e></select>
        """
        self.assertEqual(sent(controls), [("a", "1"), ("b", "x"), ("c", "1"), ("c", "3")])

    def test_a_control_elsewhere_can_name_its_form(self):
        html = "<input form=f name=a value=1><form id=f method=post></form><input name=b>"
        self.assertEqual(submit(html).body, b"a=1")

    def test_formdata_replaces_adds_and_removes(self):
        controls = "<input name=a value=1><input name=b value=2><input name=c value=3>"
        formdata = {b"a": "x", "b": None, "d": "y"}
        self.assertEqual(sent(controls, formdata=formdata), [("c", "3"), ("a", "x"), ("d", "y")])

    def test_buttons(self):
        controls = """
            <button type=button name=no></button><input type=submit name=go value=1>
            <input type=submit name=go value=2><button name=other value=3></button>
        """
        self.assertEqual(sent(controls), [("go", "1")])
        self.assertEqual(sent(controls, dont_click=True), [])
        self.assertEqual(sent(controls, clickdata={"nr": 1}), [("go", "2")])
        self.assertEqual(sent(controls, clickdata={"name": "other"}), [("other", "3")])
        for unclear in ({"name": "go"}, {"name": 'it\'s "missing"'}, {"nr": 9}):
            self.assertRaises(ValueError, sent, controls, clickdata=unclear)


class OwnerTests(SynchronousTestCase):
    def names(self, html, **options):
        return "".join(
            name for name, _ in parse_qsl(submit(html, **options).url.split("?")[1], True)
        )

    def test_a_form_that_ends_in_another_element(self):
        html = "<div><form><input name=a></div><input name=b></form><input name=c>"
        self.assertEqual(self.names(html), "ab")

    def test_a_form_in_a_form(self):
        html = "<form><input name=a><form id=g><input name=b></form><input name=c></form>"
        self.assertEqual(self.names(html), "ab")
        self.assertEqual(self.names(html, formid="g"), "b")

    def test_controls_of_no_form_or_another(self):
        html = """<form id=f><input name=a><input name=b form=g><input name=c form="">
            <template><input name=d form=f></template></form><form id=g></form>"""
        self.assertEqual(self.names(html), "a")

    def test_a_tree_that_the_spider_has_edited(self):
        response = HtmlResponse(URL, body=b"<form method=post><input name=a><input name=b>")
        response.css("[name=a]").drop()
        self.assertEqual(FormRequest.from_response(response).body, b"b=")


class UnlikeABrowserTests(SynchronousTestCase):
    def test_disabled_controls_are_sent(self):
        controls = "<input name=a disabled><fieldset disabled><input name=b></fieldset>"
        self.assertEqual(sent(controls), [("a", ""), ("b", "")])

    def test_a_form_with_no_fields_keeps_its_query(self):
        self.assertEqual(submit("<form>").url, URL)


class ButtonTests(SynchronousTestCase):
    html = "<form action=a><button formaction=b formmethod=post formenctype=text/plain name=c>"

    def test_the_button_overrules_the_form(self):
        request = submit(self.html)
        self.assertEqual((request.url, request.body), ("http://tea.example/shop/b", b"c=\r\n"))
        self.assertEqual(request.headers["Content-Type"], b"text/plain")

    def test_arguments_overrule_the_button(self):
        self.assertEqual(submit(self.html, url="/d", method="GET").url, "http://tea.example/d?c=")
        self.assertEqual(submit(self.html, dont_click=True).url, "http://tea.example/shop/a")
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        self.assertEqual(submit(self.html, headers=headers).body, b"c=")

    def test_what_a_button_without_a_label_sends(self):
        self.assertEqual(sent("<input type=image name=i value=v>"), [("i.x", "0"), ("i.y", "0")])
        self.assertEqual(sent("<input type=submit name=go>"), [("go", "Submit")])

    def test_a_plain_button_is_sent_only_if_pressed(self):
        control = "<input type=button name=a value=1>"
        self.assertEqual(sent(control), [])
        self.assertEqual(sent(control, clickdata={"name": "a"}), [("a", "1")])


class FormChoiceTests(SynchronousTestCase):
    html = "<form action=a></form><form action=b name=n></form><form action=c id=i><p></p></form>"

    def test_criteria(self):
        for options, action in (
            ({}, "a"),
            ({"formname": "n"}, "b"),
            ({"formid": "i"}, "c"),
            ({"formnumber": 1}, "b"),
            ({"formcss": "p"}, "c"),
            ({"formxpath": "//form[@name]"}, "b"),
            ({"url": "d"}, "d"),
        ):
            self.assertEqual(submit(self.html, **options).url, f"http://tea.example/shop/{action}")

    def test_a_missing_name_among_several_forms_is_an_error_that_lists_them(self):
        for options in ({"formname": "login"}, {"formid": "login"}):
            error = self.assertRaises(ValueError, submit, self.html, **options)
            self.assertIn("'login'", str(error))
            self.assertIn("<form name='n' action='b'>, <form id='i' action='c'>", str(error))

    def test_a_missing_name_is_logged_if_the_form_is_clear_without_it(self):
        for html, number in (("<form action=b>", 0), (self.html, 1)):
            with self.assertLogs("crawlkit.http", "WARNING") as logs:
                request = submit(html, formname="login", formnumber=number)
            self.assertEqual(request.url, "http://tea.example/shop/b")
            self.assertIn("login", logs.output[0])

    def test_a_control_outside_its_form_picks_it(self):
        html = "<form></form><div><form action=b></div><input name=a></form>"
        self.assertEqual(submit(html, formcss="input").url, "http://tea.example/shop/b?a=")

    def test_no_such_form(self):
        self.assertRaises(ValueError, submit, "<p>")
        self.assertRaises(ValueError, submit, self.html, formcss="table")
        self.assertRaises(IndexError, submit, self.html, formnumber=3)

    def test_base_applies_only_to_an_action(self):
        base = "<base href='http://other.example/'>"
        self.assertEqual(submit(base + "<form action=' a '>").url, "http://other.example/a")
        self.assertEqual(submit(base + "<form>").url, URL)

    def test_an_action_that_is_a_script_needs_a_url(self):
        html = "<form action='JavaScript:go()'><input name=a>"
        self.assertIn("A script submits", str(self.assertRaises(ValueError, submit, html)))
        self.assertEqual(submit(html, url="/b").url, "http://tea.example/b?a=")

    def test_a_control_that_is_swapped_between_two_submissions(self):
        response = HtmlResponse(URL, body=b"<form method=post><input name=a><input name=b>")
        self.assertEqual(FormRequest.from_response(response).body, b"a=&b=")
        form = response.css("form")[0].root
        form.replace(form[0], form.makeelement("input", name="c"))
        self.assertEqual(FormRequest.from_response(response).body, b"c=&b=")

    def test_unknown_method_is_get(self):
        self.assertEqual(submit("<form method=dialog>").method, "GET")


class PageEncodingTests(SynchronousTestCase):
    def body(self, page):
        return FormRequest.from_response(HtmlResponse(URL, body=page)).body

    def test_values_go_back_in_the_encoding_that_the_server_expects(self):
        page = "<meta charset=latin1><FORM METHOD=Post {}>\r\n<INPUT NAME=a VALUE=é>"
        self.assertEqual(self.body(page.format("").encode("latin-1")), b"a=%E9")
        self.assertEqual(self.body(page.format("").encode("utf-16")), b"a=%C3%A9")
        accepting = page.format("accept-charset='odd, utf-8'")
        self.assertEqual(self.body(accepting.encode("latin-1")), b"a=%C3%A9")

    def test_headers_are_never_utf16(self):
        page = HtmlResponse(URL, body="<form method=post><input name=a>".encode("utf-16"))
        kind = FormRequest.from_response(page).headers["Content-Type"]
        self.assertEqual(kind, b"application/x-www-form-urlencoded")
