"""The public names of Scrapy 2.11 and 2.19 that crawlkit lacks, and what to do about each."""

from __future__ import annotations

# Each remedy, with the modules, or their names after a colon, that it is for.
_GROUPS = {
    "crawlkit has its own HTTP client. Use meta and settings, or DOWNLOAD_AGENT for an agent.": (
        "core.downloader.webclient",
        "core.http2",
        "core.downloader.contextfactory: AcceptableProtocolsContextFactory",
        "core.downloader.handlers.http11: HEADER STATUS ScrapyAgent ScrapyProxyAgent "
        "TunnelingAgent TunnelingTCP4ClientEndpoint tunnel_request_data",
    ),
    "Remove it: crawlkit listens on no port.": ("extensions.telnet", "extensions.remote_control"),
    "crawlkit's engine is built differently. Use signals, middlewares or engine.crawl.": (
        "core.engine: Slot",
        "core.scraper: Slot Scraper.call_spider_async Scraper.close_spider "
        "Scraper.close_spider_async Scraper.enqueue_scrape Scraper.handle_spider_output "
        "Scraper.handle_spider_output_async Scraper.open_spider Scraper.open_spider_async",
        "middleware: MiddlewareManager.close_spider MiddlewareManager.open_spider",
        "pipelines: ItemPipelineManager.get_awaitable",
        "pqueues: DownloaderInterface ScrapyPriorityQueue.init_prios",
    ),
    "A job's store holds the requests. Use a queue class of your own, or a SCHEDULER.": tuple(
        f"squeues: {coding}{order}{place}Queue.{method}"
        for coding in ("Marshal", "Pickle")
        for order in ("Fifo", "Lifo")
        for place in ("Disk", "SQLite")
        for method in ("from_crawler", "peek", "pop", "push")
    ),
    "It is an inner step of Scrapy's command. Override add_options, process_options or run.": (
        "commands: ScrapyCommand.set_crawler ScrapyHelpFormatter.format_part_strings",
        "commands.check: TextTestResult",
        "commands.parse: Command.add_items Command.add_requests Command.first_response "
        "Command.get_callback_from_rules Command.handle_exception Command.items "
        "Command.iterate_spider_output Command.max_level Command.prepare_request "
        "Command.print_items Command.print_requests Command.print_results "
        "Command.process_request_cb_kwargs Command.process_request_meta Command.requests "
        "Command.run_callback Command.scraped_data Command.set_spidercls Command.spider "
        "Command.spidercls Command.start_parsing",
        "commands.startproject: OWNER_WRITE_PERMISSION TEMPLATES_TO_RENDER",
        "shell: DEFAULT_PYTHON_SHELLS Shell.fetch_available Shell.inthread Shell.relevant_classes",
        "utils.console: DEFAULT_PYTHON_SHELLS get_shell_embed_func",
    ),
    "It is an inner part of Scrapy's component. Use the component's settings, or a signal.": (
        "contracts: ContractsManager.contracts",
        "contracts.default: ReturnsContract.object_type_verifiers",
        "core.downloader.handlers.ftp: FTPDownloadHandler.gotClient ReceivedDataProtocol",
        "downloadermiddlewares.retry: BackwardsCompatibilityMetaclass "
        "backwards_compatibility_getattr",
        "extensions.closespider: CloseSpider.item_scraped_no_item "
        "CloseSpider.spider_opened_no_item",
        "extensions.feedexport: FeedSlot.finish_exporting FeedSlot.start_exporting build_storage",
        "extensions.logcount: LogCount.spider_closed",
        "extensions.periodic_log: PeriodicLog.multiplier",
    ),
    "Crawl with crawlkit.testing, or define this test helper in your own suite.": (
        "utils.benchserver",
        "utils.testproc",
        "utils.test: TestSpider assert_gcs_environ assert_samelines get_ftp_content_and_delete "
        "get_gcs_content_and_delete get_web_client_agent_req mock_google_cloud_storage "
        "skip_if_no_boto",
        "utils.testsite: NoMetaRefreshRedirect test_site",
    ),
    "It only describes a type. Import it under `if TYPE_CHECKING`, or leave it out.": (
        "core.scheduler: BaseSchedulerMeta",
        "pipelines: ItemProcessorProtocol",
        "pqueues: QueueProtocol",
        "utils.misc: SupportsFromCrawler",
    ),
    "Scrapy's module only imports it. Import it from the module that defines it.": (
        "commands.check: SETTINGS_PRIORITIES",
        "core.downloader: SETTINGS_PRIORITIES dnscache",
        "core.downloader.handlers.http11: UNKNOWN_LENGTH connectionDone responsetypes",
        "crawler: SETTINGS_PRIORITIES signal_names",
        "extensions.httpcache: responsetypes",
        "extensions.memdebug: live_refs",
        "mail: COMMASPACE",
        "utils.versions: LOG_VERSIONS",
    ),
    "Ask the library itself for its version or features.": (
        ": twisted_version",
        "core.downloader.contextfactory: TWISTED_TLS_NEW_IMPL",
        "extensions.feedexport: IS_BOTO3_AVAILABLE",
        "mail: twisted_version",
        "pipelines.media: TWISTED_FAILURE_HAS_STACK",
    ),
    "It is a small part of Scrapy's own workings. Define it where you need it.": (
        "http.common",
        "http.cookies: IPV4_RE",
        "http.request.rpc: DUMPS_ARGS",
        "linkextractors.lxmlhtml: XHTML_NAMESPACE",
        "utils.ossignal: signame signum",
        "utils.project: DATADIR_CFG_SECTION",
        "utils.template: CAMELCASE_INVALID_CHARS",
    ),
    "Use response.certificate, or pyOpenSSL itself.": ("utils.ssl",),
    "Use ProtegoRobotParser, the default.": ("robotstxt: ReppyRobotParser",),
    "Subclass CrawlerRunner or AsyncCrawlerRunner.": ("crawler: CrawlerRunnerBase.crawl",),
    "Iterate over the Sitemap.": ("utils.sitemap: Sitemap.xmliter",),
    "Use Request.from_curl or curl_to_request_kwargs.": (
        "utils.curl: CurlParser DataAction argument curl_parser safe_to_ignore_arguments",
    ),
    "Use call_later and create_looping_call of scrapy.utils.asyncio.": (
        "utils.asyncio: AsyncioLoopingCall CallLaterResult",
        "utils.reactor: CallLaterOnce.wait",
    ),
    "Remove it: crawlkit runs on a plain asyncio loop with or without a reactor.": (
        "utils.reactorless: ReactorImportHook install_reactor_import_hook "
        "uninstall_reactor_import_hook",
    ),
    "Remove it: output that a generator returns counts as lost.": (
        "utils.misc: is_generator_with_return_value walk_callable "
        "warn_on_generator_with_return_value",
    ),
    "Remove it: the LogCount extension and the start-up log do that.": (
        "utils.log: LogCounterHandler log_reactor_info",
    ),
    "crawlkit has no such setting. Read settings through crawler.settings.": (
        "settings.default_settings",
    ),
}


def _names(row: str) -> list[str]:
    module, _, members = row.partition(": ")
    return [f"{module}.{member}".lstrip(".") for member in members.split()] or [module]


REMEDIES = {
    name: remedy for remedy, rows in _GROUPS.items() for row in rows for name in _names(row)
}


def remedy_for(dotted: str) -> str | None:
    """The remedy for a missing name, which starts with scrapy or crawlkit, or for its owner."""
    parts = dotted.split(".")[1:]
    owners = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    return next((REMEDIES[name] for name in owners if name in REMEDIES), None)
