from twisted.trial.unittest import SynchronousTestCase

from crawlkit.settings import Settings
from crawlkit.utils.boto import is_botocore_available, s3_client
from tests.support import require_module

SETTINGS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_REGION_NAME": "eu-west-1",
    "AWS_MAX_POOL_CONNECTIONS": "3",
}


class ClientTests(SynchronousTestCase):
    def test_options_win_over_settings(self):
        require_module("boto3")
        self.assertTrue(is_botocore_available())
        client = s3_client(Settings(SETTINGS), region_name="us-east-2", endpoint_url=None)
        self.addCleanup(client.close)
        self.assertEqual(client.meta.region_name, "us-east-2")
        self.assertEqual(client.meta.endpoint_url, "http://127.0.0.1:1")
        self.assertEqual(client.meta.config.max_pool_connections, 3)
