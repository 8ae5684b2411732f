from crawlkit.bench.manual import _tally, convert_manual
from tests.support import require_module


def test_pages_and_code_blocks_are_counted(tmp_path):
    require_module("html_to_markdown")
    (tmp_path / "index.html").write_text("<ul><li>One<pre>if a:\n  b</pre></ul><pre>c</pre>")
    (tmp_path / "unlinked.html").write_text("<p>Two")
    assert convert_manual(tmp_path, {})[1:] == (2, 2, 2, 2)
    spoilt = {"url": "http://site.test/", "markdown": "```\nif a:\nb\n```\n\n```\nc\n```\n"}
    assert _tally(tmp_path, [spoilt]) == (2, 1, 2, 1)
