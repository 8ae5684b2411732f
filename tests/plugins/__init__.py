"""Scrapy plugins from PyPI, each in a real crawl. `tox -e plugins` installs and runs them."""
