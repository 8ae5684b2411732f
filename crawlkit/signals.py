"""The events of a crawl. `docs/reference/signals.md` lists the arguments of each."""

from __future__ import annotations


class Signal:
    """Any object can be a signal; this one has a name to show in logs."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<signal {self.name}>"


engine_started = Signal("engine_started")
engine_stopped = Signal("engine_stopped")
scheduler_empty = Signal("scheduler_empty")
spider_opened = Signal("spider_opened")
spider_idle = Signal("spider_idle")
spider_closing = Signal("spider_closing")
spider_closed = Signal("spider_closed")
spider_error = Signal("spider_error")
request_scheduled = Signal("request_scheduled")
request_dropped = Signal("request_dropped")
request_reached_downloader = Signal("request_reached_downloader")
request_left_downloader = Signal("request_left_downloader")
headers_received = Signal("headers_received")
bytes_received = Signal("bytes_received")
reply_received = Signal("reply_received")
response_downloaded = Signal("response_downloaded")
response_received = Signal("response_received")
download_error = Signal("download_error")
robots_parsed = Signal("robots_parsed")
trace_requested = Signal("trace_requested")
item_scraped = Signal("item_scraped")
item_dropped = Signal("item_dropped")
item_error = Signal("item_error")
loss_recorded = Signal("loss_recorded")
feed_slot_closed = Signal("feed_slot_closed")
feed_exporter_closed = Signal("feed_exporter_closed")
setting_changed = Signal("setting_changed")
memusage_warning_reached = Signal("memusage_warning_reached")
worker_reporting = Signal("worker_reporting")
