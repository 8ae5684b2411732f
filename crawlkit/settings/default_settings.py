"""The default of every setting. `docs/reference/settings.md` explains each one."""

from __future__ import annotations

from typing import Any

from crawlkit.version import __version__

# Project

ADDONS: dict[Any, Any] = {}
BOT_NAME = "crawlkit"
COMMANDS_MODULE = ""
DEFAULT_ITEM_CLASS = "crawlkit.item.Item"
EDITOR = "vi"
EXIT_ON_FAILURE = True
EXPECT_FIELDS: Any = None
EXPECT_ITEMS = 0
FORCE_CRAWLER_PROCESS = False
LOSS_TOLERANCE = 0.0
NEWSPIDER_MODULE = ""
SPIDER_CONTRACTS: dict[Any, Any] = {}
SPIDER_CONTRACTS_BASE = {
    "crawlkit.contracts.default.UrlContract": 1,
    "crawlkit.contracts.default.CallbackKeywordArgumentsContract": 1,
    "crawlkit.contracts.default.MetadataContract": 1,
    "crawlkit.contracts.default.MethodContract": 1,
    "crawlkit.contracts.default.BodyContract": 1,
    "crawlkit.contracts.default.HeaderContract": 1,
    "crawlkit.contracts.default.CookieContract": 1,
    "crawlkit.contracts.default.ReturnsContract": 2,
    "crawlkit.contracts.default.ScrapesContract": 3,
}
SPIDER_LOADER_CLASS = "crawlkit.spiderloader.SpiderLoader"
SPIDER_LOADER_WARN_ONLY = False
SPIDER_MODULES: list[str] = []
TEMPLATES_DIR = None

# Reactor

ASYNCIO_EVENT_LOOP = None
REACTOR_THREADPOOL_MAXSIZE = 10
TWISTED_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"

# Components

DOWNLOADER = "crawlkit.core.downloader.Downloader"
DOWNLOADER_MIDDLEWARES: dict[Any, Any] = {}
DOWNLOADER_MIDDLEWARES_BASE = {
    "crawlkit.downloadermiddlewares.offsite.OffsiteMiddleware": 50,
    "crawlkit.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": 100,
    "crawlkit.downloadermiddlewares.httpauth.HttpAuthMiddleware": 300,
    "crawlkit.downloadermiddlewares.downloadtimeout.DownloadTimeoutMiddleware": 350,
    "crawlkit.downloadermiddlewares.defaultheaders.DefaultHeadersMiddleware": 400,
    "crawlkit.downloadermiddlewares.useragent.UserAgentMiddleware": 500,
    "crawlkit.downloadermiddlewares.sessions.SessionMiddleware": 540,
    "crawlkit.downloadermiddlewares.retry.RetryMiddleware": 550,
    "crawlkit.downloadermiddlewares.ajaxcrawl.AjaxCrawlMiddleware": 560,
    "crawlkit.downloadermiddlewares.redirect.MetaRefreshMiddleware": 580,
    "crawlkit.downloadermiddlewares.html5.Html5Middleware": 585,
    "crawlkit.downloadermiddlewares.httpcompression.HttpCompressionMiddleware": 590,
    "crawlkit.downloadermiddlewares.redirect.RedirectMiddleware": 600,
    "crawlkit.downloadermiddlewares.cookies.CookiesMiddleware": 700,
    "crawlkit.downloadermiddlewares.proxyrotation.ProxyRotationMiddleware": 740,
    "crawlkit.downloadermiddlewares.httpproxy.HttpProxyMiddleware": 750,
    "crawlkit.downloadermiddlewares.stats.DownloaderStats": 850,
    "crawlkit.downloadermiddlewares.httpcache.HttpCacheMiddleware": 900,
    "crawlkit.downloadermiddlewares.delta.DeltaMiddleware": 920,
    "crawlkit.downloadermiddlewares.browser.BrowserMiddleware": 950,
    "crawlkit.extensions.warc.replay.ReplayMiddleware": 1_000_000,
}
DOWNLOADER_RESPONSE_EXCEPTIONS = False
COMPONENT_SWITCHES = {
    "crawlkit.downloadermiddlewares.html5.Html5Middleware": ["SELECTOR_PARSER"],
    "crawlkit.extensions.checks.ResultChecks": ["EXPECT_FIELDS", "EXPECT_ITEMS"],
    "crawlkit.downloadermiddlewares.sessions.SessionMiddleware": ["SESSIONS_ENABLED"],
    "crawlkit.extensions.steering.extension.Steering": ["JOBDIR", "FRONTIER_URL"],
    "crawlkit.extensions.monitor.Monitor": ["REPORT_FILE", "METRICS_FILE", "METRICS_PORT"],
    "crawlkit.extensions.delta.extension.Delta": ["DELTA_FILE", "DELTA_KEY"],
    "crawlkit.downloadermiddlewares.delta.DeltaMiddleware": ["DELTA_FILE"],
    "crawlkit.pipelines.delta.DeltaPipeline": ["DELTA_FILE"],
    "crawlkit.extensions.warc.archiver.Archiver": ["WARC_FILE"],
    "crawlkit.extensions.warc.replay.Replay": ["WARC_REPLAY"],
    "crawlkit.extensions.warc.replay.ReplayMiddleware": ["WARC_REPLAY"],
}
EXTENSIONS: dict[Any, Any] = {}
EXTENSIONS_BASE = {
    "crawlkit.extensions.corestats.CoreStats": 0,
    "crawlkit.extensions.logcount.LogCount": 0,
    "crawlkit.extensions.monitor.Monitor": 0,
    "crawlkit.extensions.memusage.MemoryUsage": 0,
    "crawlkit.extensions.memdebug.MemoryDebugger": 0,
    "crawlkit.extensions.closespider.CloseSpider": 0,
    "crawlkit.extensions.checks.ResultChecks": 0,
    "crawlkit.extensions.feedexport.FeedExporter": 0,
    "crawlkit.extensions.logstats.LogStats": 0,
    "crawlkit.extensions.recorder.Recorder": 0,
    "crawlkit.extensions.warc.archiver.Archiver": 0,
    "crawlkit.extensions.warc.replay.Replay": 0,
    "crawlkit.extensions.delta.extension.Delta": 0,
    "crawlkit.extensions.spiderstate.SpiderState": 0,
    "crawlkit.extensions.throttle.AutoThrottle": 0,
    "crawlkit.extensions.steering.extension.Steering": 0,
    "crawlkit.extensions.rates.RateLearner": 0,
    "crawlkit.extensions.progress.Progress": 0,
    "crawlkit.extensions.summary.Summary": 0,
    "crawlkit.extensions.trace.Trace": 0,
}
ITEM_PIPELINES: dict[Any, Any] = {}
ITEM_PIPELINES_BASE = {"crawlkit.pipelines.delta.DeltaPipeline": -1_000_000}
ITEM_PROCESSOR = "crawlkit.pipelines.ItemPipelineManager"
SPIDER_MIDDLEWARES: dict[Any, Any] = {}
SPIDER_MIDDLEWARES_BASE = {
    "crawlkit.spidermiddlewares.start.StartSpiderMiddleware": 25,
    "crawlkit.spidermiddlewares.httperror.HttpErrorMiddleware": 50,
    "crawlkit.spidermiddlewares.offsite.OffsiteMiddleware": 500,
    "crawlkit.spidermiddlewares.referer.RefererMiddleware": 700,
    "crawlkit.spidermiddlewares.urllength.UrlLengthMiddleware": 800,
    "crawlkit.spidermiddlewares.depth.DepthMiddleware": 900,
}

# Concurrency and pace

AUTOTHROTTLE_DEBUG = False
AUTOTHROTTLE_ENABLED = False
AUTOTHROTTLE_MAX_DELAY = 60.0
AUTOTHROTTLE_START_DELAY = 5.0
AUTOTHROTTLE_TARGET_CONCURRENCY = 1.0
CONCURRENT_ITEMS = 100
CONCURRENT_REQUESTS = 16
CONCURRENT_REQUESTS_PER_DOMAIN = 8
CONCURRENT_REQUESTS_PER_IP = 0
DOWNLOAD_DELAY = 0
DOWNLOAD_DELAY_JITTER = 0.5
DOWNLOAD_SLOTS: dict[str, Any] = {}
RANDOMIZE_DOWNLOAD_DELAY = True
RANDOM_SEED = None
SELECTOR_PARSER = None
SCRAPER_SLOT_MAX_ACTIVE_SIZE = 5_000_000
SHUTDOWN_TIMEOUT = 2.0

# Scheduling and jobs

DUPEFILTER_CLASS = "crawlkit.dupefilters.RFPDupeFilter"
DUPEFILTER_DEBUG = False
DUPEFILTER_SEPARATE_JARS = True
FRONTIER_LEASE = 30.0
FRONTIER_MAX_CRASHES = 4
FRONTIER_RECRAWL = False
FRONTIER_RERUN_START = False
FRONTIER_URL = None
FRONTIER_WORKER = None
JOB_POLL_INTERVAL = 0.5
JOBDIR = None
JOBDIR_CHECK_PERMISSIONS = True
JOBDIR_TEMPORARY = False
REQUEST_FINGERPRINTER_CLASS = "crawlkit.utils.request.RequestFingerprinter"
REQUEST_FINGERPRINTER_IMPLEMENTATION = "2.7"
SCHEDULER = "crawlkit.core.scheduler.Scheduler"
SCHEDULER_DEBUG = False
SCHEDULER_DISK_QUEUE = "crawlkit.squeues.PickleLifoDiskQueue"
SCHEDULER_MEMORY_QUEUE = "crawlkit.squeues.LifoMemoryQueue"
SCHEDULER_PRIORITY_QUEUE = "crawlkit.pqueues.DownloaderAwarePriorityQueue"
SCHEDULER_START_DISK_QUEUE = "crawlkit.squeues.PickleFifoDiskQueue"
SCHEDULER_START_MEMORY_QUEUE = "crawlkit.squeues.FifoMemoryQueue"

# Downloads

DNSCACHE_ENABLED = True
DNSCACHE_SIZE = 10_000
DNS_RESOLVER = "crawlkit.resolver.CachingThreadedResolver"
DNS_TIMEOUT = 60
DOWNLOADER_CLIENTCONTEXTFACTORY = None
DOWNLOADER_CLIENT_TLS_CIPHERS = "DEFAULT"
DOWNLOADER_CLIENT_TLS_METHOD = "TLS"
DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING = False
DOWNLOAD_AGENT = None
DOWNLOAD_ALLOW_PRIVATE_ADDRESSES = False
DOWNLOAD_ALLOW_REMOTE_TO_FILE = False
DOWNLOAD_BIND_ADDRESS = None
DOWNLOAD_FAIL_ON_DATALOSS = True
DOWNLOAD_FILE_DIR = None
DOWNLOAD_FILE_MAXSIZE = 64 * 1024**3
DOWNLOAD_HANDLERS: dict[str, Any] = {}
DOWNLOAD_HANDLERS_BASE = {
    "data": "crawlkit.core.downloader.handlers.datauri.DataURIDownloadHandler",
    "file": "crawlkit.core.downloader.handlers.file.FileDownloadHandler",
    "ftp": "crawlkit.core.downloader.handlers.ftp.FTPDownloadHandler",
    "http": "crawlkit.core.downloader.handlers.http11.HTTP11DownloadHandler",
    "https": "crawlkit.core.downloader.handlers.http11.HTTP11DownloadHandler",
    "s3": "crawlkit.core.downloader.handlers.s3.S3DownloadHandler",
}
DOWNLOAD_HTTP2 = False
DOWNLOAD_MAXSIZE = 1024 * 1024 * 1024
DOWNLOAD_MAX_HEADER_SIZE = 256 * 1024
DOWNLOAD_TIMEOUT = 180
DOWNLOAD_TLS_MAX_VERSION = None
DOWNLOAD_TLS_MIN_VERSION = None
DOWNLOAD_VERIFY_CERTIFICATES = True
DOWNLOAD_WARNSIZE = 32 * 1024 * 1024
TWISTED_DNS_RESOLVER = "crawlkit.resolver.CachingThreadedResolver"

# Downloader middlewares

AJAXCRAWL_ENABLED = False
AJAXCRAWL_MAXSIZE = 32 * 1024
COMPRESSION_ENABLED = True
COOKIES_DEBUG = False
COOKIES_ENABLED = True
COOKIES_FILE = None
COOKIES_HOST_ONLY = True
COOKIES_MERGE_HEADER = True
SESSIONS_ENABLED = False
SESSIONS_LOGIN_TIMEOUT = 600
SESSIONS_LOGIN_TRIES = 3
DEFAULT_REQUEST_HEADERS = {
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language": "en",
}
DOWNLOADER_STATS = True
HTTPAUTH_DOMAIN = None
HTTPAUTH_PASS = ""
HTTPAUTH_USER = ""
HTTPPROXY_AUTH_ENCODING = "latin-1"
HTTPPROXY_ENABLED = True
METAREFRESH_ENABLED = True
METAREFRESH_IGNORE_TAGS = ["noscript"]
METAREFRESH_MAXDELAY = 100
PROXIES: list[str] = []
PROXY_BACKOFF = 30
PROXY_BACKOFF_MAX = 1800
PROXY_FAILURE_HTTP_CODES = [407, 502, 504]
PROXY_MAX_SWITCHES = 5
REDIRECT_CREDENTIAL_HEADERS = [
    "auth",
    "credential",
    "csrf",
    "jwt",
    "key",
    "passw",
    "secret",
    "session",
    "signature",
    "token",
    "xsrf",
]
REDIRECT_CROSS_ORIGIN_BODY = False
REDIRECT_ENABLED = True
REDIRECT_MAX_TIMES = 20
REDIRECT_PRIORITY_ADJUST = 2
RETRY_AFTER_MAX = 300
RETRY_BACKOFF = 0.5
RETRY_BACKOFF_HTTP_CODES = [429, 503]
RETRY_BACKOFF_MAX = 60
RETRY_ENABLED = True
RETRY_EXCEPTIONS = [
    "crawlkit.exceptions.CannotResolveHostError",
    "crawlkit.exceptions.DownloadConnectionRefusedError",
    "crawlkit.exceptions.DownloadFailedError",
    "crawlkit.exceptions.DownloadTimeoutError",
    "crawlkit.exceptions.ResponseDataLossError",
    "twisted.internet.defer.TimeoutError",
    "twisted.internet.error.ConnectError",
    "twisted.internet.error.ConnectionDone",
    "twisted.internet.error.ConnectionLost",
    "twisted.web.client.ResponseFailed",
    OSError,
    "crawlkit.core.downloader.handlers.http11.TunnelError",
]
RETRY_FREE_TIMES = 12
RETRY_GIVE_UP_LOG_LEVEL = "ERROR"
RETRY_HTTP_CODES = [500, 502, 503, 504, 522, 524, 408, 429]
RETRY_OUTAGE_WAIT = 3600
RETRY_PRIORITY_ADJUST = -1
RETRY_TIMES = 2
ROBOTSTXT_ALLOW_ON_OUTAGE = False
ROBOTSTXT_MAX_CRAWL_DELAY = 60
ROBOTSTXT_OBEY = False
ROBOTSTXT_OUTAGE_WAIT = 120
ROBOTSTXT_PARSER = "crawlkit.robotstxt.ProtegoRobotParser"
ROBOTSTXT_USER_AGENT = None
USER_AGENT = f"crawlkit/{__version__}"
USER_AGENTS: list[str] = []

# Browser

BROWSER_ACTION_TIMEOUT = 10
BROWSER_ARGUMENTS: list[str] = []
BROWSER_DRIVER_PATH = None
BROWSER_PATH = None
BROWSER_POOL_SIZE = 2

# HTTP cache

HTTPCACHE_ALWAYS_STORE = False
HTTPCACHE_DBM_MODULE = "dbm"
HTTPCACHE_DIR = "httpcache"
HTTPCACHE_ENABLED = False
HTTPCACHE_EXPIRATION_SECS = 0
HTTPCACHE_GZIP = False
HTTPCACHE_IGNORE_HTTP_CODES: list[int] = []
HTTPCACHE_IGNORE_MISSING = False
HTTPCACHE_IGNORE_RESPONSE_CACHE_CONTROLS: list[str] = []
HTTPCACHE_IGNORE_SCHEMES = ["file"]
HTTPCACHE_OBEY_VARY = True
HTTPCACHE_POLICY = "crawlkit.extensions.httpcache.DummyPolicy"
HTTPCACHE_SEPARATE_ACCOUNTS = True
HTTPCACHE_STORAGE = "crawlkit.extensions.httpcache.FilesystemCacheStorage"

# Archives and changes

DELTA_FILE = None
DELTA_KEY: list[str] = []
WARC_FILE = None
WARC_MAX_SIZE = 1_000_000_000
WARC_REPLAY = None

# Spiders and spider middlewares

CRAWLSPIDER_FOLLOW_LINKS = True
DEPTH_LIMIT = 0
DEPTH_PRIORITY = 0
DEPTH_STATS_VERBOSE = False
HTTPERROR_ALLOWED_CODES: list[int] = []
HTTPERROR_ALLOW_ALL = False
META_COPY_WARN_SKIP_KEYS: list[str] = []
REFERER_ENABLED = True
REFERRER_POLICIES: dict[str, Any] = {}
REFERRER_POLICY = "crawlkit.spidermiddlewares.referer.DefaultReferrerPolicy"
URLLENGTH_LIMIT = 65_536

# Feeds

FEEDS: dict[Any, Any] = {}
FEED_EXPORTERS: dict[str, Any] = {}
FEED_EXPORTERS_BASE = {
    "json": "crawlkit.exporters.JsonItemExporter",
    "jsonlines": "crawlkit.exporters.JsonLinesItemExporter",
    "jsonl": "crawlkit.exporters.JsonLinesItemExporter",
    "jl": "crawlkit.exporters.JsonLinesItemExporter",
    "csv": "crawlkit.exporters.CsvItemExporter",
    "xml": "crawlkit.exporters.XmlItemExporter",
    "marshal": "crawlkit.exporters.MarshalItemExporter",
    "pickle": "crawlkit.exporters.PickleItemExporter",
    "parquet": "crawlkit.exporters.parquet.ParquetItemExporter",
    "sqlite": "crawlkit.exporters.sqlite.SqliteItemExporter",
}
FEED_EXPORT_BATCH_ITEM_COUNT = 0
FEED_EXPORT_ENCODING = "utf-8"
FEED_EXPORT_ESCAPE_FORMULAS = True
FEED_EXPORT_FIELDS = None
FEED_EXPORT_INDENT = 0
FEED_FORMAT = "jsonlines"
FEED_STORAGES: dict[str, Any] = {}
FEED_STORAGES_BASE = {
    "": "crawlkit.extensions.feedexport.FileFeedStorage",
    "file": "crawlkit.extensions.feedexport.FileFeedStorage",
    "ftp": "crawlkit.extensions.feedexport.FTPFeedStorage",
    "ftps": "crawlkit.extensions.feedexport.FTPFeedStorage",
    "gs": "crawlkit.extensions.feedexport.GCSFeedStorage",
    "s3": "crawlkit.extensions.feedexport.S3FeedStorage",
    "stdout": "crawlkit.extensions.feedexport.StdoutFeedStorage",
}
FEED_STORAGE_FTP_ACTIVE = False
FEED_STORAGE_GCS_ACL = ""
FEED_STORAGE_S3_ACL = ""
FEED_STORE_EMPTY = True
FEED_TEMPDIR = None
FEED_URI = None
FEED_URI_PARAMS = None

# Media, S3, FTP and other stores

AWS_ACCESS_KEY_ID = None
AWS_ENDPOINT_URL = None
AWS_MAX_POOL_CONNECTIONS = None
AWS_REGION_NAME = None
AWS_SECRET_ACCESS_KEY = None
AWS_SESSION_TOKEN = None
AWS_USE_SSL = None
AWS_VERIFY = None
FILES_STORE = None
FILES_STORE_GCS_ACL = ""
FILES_STORE_S3_ACL = "private"
FSSPEC_OPTIONS: dict[str, Any] = {}
FTP_PASSIVE_MODE = True
FTP_PASSWORD = "guest"
FTP_USER = "anonymous"
GCS_PROJECT_ID = None
IMAGES_STORE = None
IMAGES_STORE_GCS_ACL = ""
IMAGES_STORE_S3_ACL = "private"
MEDIA_ALLOW_REDIRECTS = None

# Limits on a crawl

CLOSESPIDER_ERRORCOUNT = 0
CLOSESPIDER_ITEMCOUNT = 0
CLOSESPIDER_PAGECOUNT = 0
CLOSESPIDER_PAGECOUNT_NO_ITEM = 0
CLOSESPIDER_TIMEOUT = 0.0
CLOSESPIDER_TIMEOUT_NO_ITEM = 0
MEMDEBUG_ENABLED = False
MEMUSAGE_CHECK_INTERVAL_SECONDS = 60.0
MEMUSAGE_ENABLED = True
MEMUSAGE_LIMIT_MB = 0
MEMUSAGE_NOTIFY_MAIL: list[str] = []
MEMUSAGE_WARNING_MB = 0

# Logs and stats

DEFAULT_DROPITEM_LOG_LEVEL = "WARNING"
LOGSTATS_INTERVAL = 60.0
LOG_DATEFORMAT = "%Y-%m-%d %H:%M:%S"
LOG_ENABLED = True
LOG_ENCODING = "utf-8"
LOG_FILE = None
LOG_FILE_APPEND = True
LOG_FORMAT = "%(asctime)s [%(name)s] %(levelname)s: %(message)s"
LOG_FORMATTER = "crawlkit.logformatter.LogFormatter"
LOG_INSTALL_ROOT_HANDLER = True
LOG_JSON = False
LOG_LEVEL = "DEBUG"
LOG_SHORT_NAMES = False
LOG_STDOUT = False
LOG_TO_TWISTED = False
METRICS_FILE = None
METRICS_HOST = "127.0.0.1"
METRICS_PORT = None
REPORT_FILE = None
PERIODIC_LOG_DELTA = None
PERIODIC_LOG_STATS = None
PERIODIC_LOG_TIMING_ENABLED = False
PROGRESS_ENABLED = True
RECORD_FILE = None
STATS_CLASS = "crawlkit.statscollectors.MemoryStatsCollector"
STATS_DUMP = True
SUMMARY_ENABLED = True

# Mail

MAIL_FROM = "crawlkit@localhost"
MAIL_HOST = "localhost"
MAIL_PASS = None
MAIL_PORT = 25
MAIL_SSL = False
MAIL_TLS = False
MAIL_USER = None
STATSMAILER_RCPTS: list[str] = []

__all__ = sorted(filter(str.isupper, dir()))
