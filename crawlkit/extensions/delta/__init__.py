"""DELTA_FILE: give only what is new or changed since the last crawl."""
