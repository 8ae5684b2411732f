"""Spiders as a user of Scrapy would write them. Only the crawling child process imports them."""
