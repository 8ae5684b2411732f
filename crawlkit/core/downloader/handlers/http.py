"""The older path of the HTTP handler."""

from crawlkit.core.downloader.handlers.http11 import HTTP11DownloadHandler

HTTPDownloadHandler = HTTP11DownloadHandler
