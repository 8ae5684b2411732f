"""The built-in extensions, which follow a crawl through its signals."""
