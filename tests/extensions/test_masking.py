import random
import string

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.extensions.masking import MAX_REMEMBERED, Secrets, is_secret, printable


class NameTests(SynchronousTestCase):
    def test_secret_names_in_any_spelling(self):
        names = (
            "Authorization Proxy-Authorization Cookie Set-Cookie X-Api-Key apiKey APIKEY key "
            "access_token user[password] http_pass PHPSESSID sid X-Amz-Signature _csrf"
        )
        self.assertEqual([name for name in names.split() if not is_secret(name)], [])

    def test_ordinary_names_that_contain_a_short_secret_word(self):
        names = "author keywords monkey passenger design side cookiejar KeyError TokenError proxy"
        self.assertEqual(list(filter(is_secret, names.split())), [])


class TextTests(SynchronousTestCase):
    def test_secrets_inside_text(self):
        for text, masked in {
            "http://ann:pw@host/a@b": "http://***@host/a@b",
            "via http://ann:p@ss@host:8080 failed": "via http://***@host:8080 failed",
            "http://the-key:@proxy:8011": "http://***@proxy:8011",
            "ann:pw@proxy.test:3128": "***@proxy.test:3128",
            "http://h/?page=2&api_key=k1&q=tea#top": "http://h/?page=2&api_key=***&q=tea#top",
            "http://h/?to=http%3A%2F%2Fx%3Ftoken%3Dk1": "http://h/?to=http%3A%2F%2Fx%3Ftoken%3D***",
            "http://h/?user%5Bpassword%5D=k1": "http://h/?user%5Bpassword%5D=***",
            "{'password': 'a \\' b', 'name': 'x'}": "{'password': '***', 'name': 'x'}",
            '{"token":"k1","n":1}': '{"token":"***","n":1}',
            "{b'Cookie': [b'a=1; b=2']}": "{b'Cookie': [b'***']}",
            "sent Cookie: a=1; b=2 twice": "sent Cookie: *** twice",
            "Authorization: Bearer k1 was refused": "Authorization: *** was refused",
            "KeyError: 'author' at ann@host.test": "KeyError: 'author' at ann@host.test",
        }.items():
            self.assertEqual(Secrets().mask(text), masked)

    def test_values_are_masked_by_name_at_any_depth(self):
        value = {"a": [{"token": 12, "n": 1}], "auth": {"user": "ann"}, "use_cookies": True}
        self.assertEqual(
            Secrets().hide(value),
            {"a": [{"token": "***", "n": 1}], "auth": {"user": "***"}, "use_cookies": True},
        )

    def test_cookies_keep_their_names(self):
        hide = Secrets().hide
        self.assertEqual(hide("a=1; b=2; YWJj==", "Cookie"), "a=***; b=***; ***")
        self.assertEqual(hide(["a=1; Path=/", "b=2"], "Set-Cookie"), ["a=***", "b=***"])

    def test_a_secret_once_met_is_known_without_its_name(self):
        secrets = Secrets({"API_KEY": "from settings", "WORDS_OF_SECRETS": ["session"]})
        secrets.hide("Bearer a/b+c/d", "Authorization")
        self.assertEqual(
            secrets.scrub("session a/b+c/d /a%2Fb%2Bc%2Fd/ from settings"), "session *** /***/ ***"
        )

    def test_only_the_settings_are_remembered_for_ever(self):
        secrets = Secrets({"API_KEY": "lasting"})
        for number in range(MAX_REMEMBERED + 1):
            secrets.hide(f"value{number:04}", "token")
        self.assertEqual(secrets.scrub("lasting value0000 value0001"), "*** value0000 ***")

    def test_a_named_secret_goes_whatever_surrounds_it(self):
        rng = random.Random(1)
        forms = ("?token={}&", " 'api_key': '{}' ", " http://u:{}@h/ ", ' "password": "{}" ')
        for _ in range(500):
            secret = "".join(rng.choices(string.ascii_letters, k=12))
            before, after = ("".join(rng.choices("ab :=@/'\"[%\n", k=12)) for _ in range(2))
            text = before + rng.choice(forms).format(secret) + after
            self.assertNotIn(secret, Secrets().mask(text))

    def test_control_characters_are_spelt_out(self):
        self.assertEqual(printable("é\x1b[2J\r\n\x9b\u202e\ud800"), r"é\x1b[2J\r\n\x9b\u202e\ud800")
