"""WARC_FILE and WARC_REPLAY: write a crawl to a web archive, and run a spider against one."""
