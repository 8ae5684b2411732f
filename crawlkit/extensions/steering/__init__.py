"""Steer and watch a running job through its store, with `crawlkit job`."""
