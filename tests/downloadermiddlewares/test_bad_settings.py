from twisted.trial.unittest import SynchronousTestCase

from crawlkit.downloadermiddlewares.httpcache import HttpCacheMiddleware
from crawlkit.downloadermiddlewares.proxyrotation import ProxyRotationMiddleware
from crawlkit.downloadermiddlewares.retry import RetryMiddleware
from crawlkit.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from crawlkit.exceptions import SetupError
from crawlkit.spidermiddlewares.httperror import HttpErrorMiddleware
from tests.downloadermiddlewares.support import build


class BadSettingTests(SynchronousTestCase):
    def test_the_error_names_the_setting(self):
        enabled = {"HTTPCACHE_ENABLED": True, "ROBOTSTXT_OBEY": True, "PROXIES": ["p.test"]}
        readers = {
            "RETRY_HTTP_CODES": RetryMiddleware,
            "RETRY_BACKOFF_HTTP_CODES": RetryMiddleware,
            "PROXY_FAILURE_HTTP_CODES": ProxyRotationMiddleware,
            "HTTPCACHE_IGNORE_HTTP_CODES": HttpCacheMiddleware,
            "HTTPERROR_ALLOWED_CODES": HttpErrorMiddleware,
            "ROBOTSTXT_PARSER": RobotsTxtMiddleware,
        }
        for name, middleware in readers.items():
            error = self.assertRaises(SetupError, build, middleware, {**enabled, name: "5xx"})
            self.assertIn(name, str(error))
