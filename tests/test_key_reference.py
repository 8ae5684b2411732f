"""Keep the manual's tables of `meta` keys, stats keys and signals in step with the source."""

import ast
import re
from fnmatch import fnmatchcase
from functools import cache

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import signals
from tests.support import ROOT

STATS_WRITERS = {"inc_value", "set_value", "max_value", "min_value"}
#: The cache's storage calls the description of an entry `meta` too.
CACHE_ENTRY_KEYS = {"format", "response_url", "url", "method", "status", "timestamp"}


@cache
def sources():
    """Every module but the default settings, whose names would pass for constants of keys."""
    paths = (ROOT / "crawlkit").rglob("*.py")
    return [ast.parse(path.read_bytes()) for path in paths if path.stem != "default_settings"]


def documented(page):
    """The names in the first column of the page's tables."""
    text = (ROOT / "docs" / "reference" / page).read_text(encoding="utf-8")
    return set(re.findall(r"`([^`]+)`", " ".join(re.findall(r"^\| (`.*?) \|", text, re.M))))


def name_of(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def assignments(tree):
    """Each (name, value) that `tree` assigns, those of `a, b = c, d` included."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in getattr(node, "targets", None) or [node.target]:
                if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                    yield from zip(map(name_of, target.elts), node.value.elts, strict=False)
                else:
                    yield name_of(target), node.value


def strings(node, names):
    """The strings that `node` may stand for, with `*` for a part that varies."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return {node.value}
    if isinstance(node, ast.JoinedStr):
        return {"".join(p.value if isinstance(p, ast.Constant) else "*" for p in node.values)}
    if isinstance(node, ast.IfExp):
        return strings(node.body, names) | strings(node.orelse, names)
    return names.get(name_of(node), set())


def constants(trees):
    return {
        name: found
        for tree in trees
        for name, value in assignments(tree)
        if name and (found := strings(value, {}))
    }


def meta_keys(trees):
    def is_meta(node):
        return name_of(node) in ("meta", "_meta")

    def keys_in(tree):
        dicts = [value for name, value in assignments(tree) if name in ("meta", "_meta")]
        for node in ast.walk(tree):
            match node:
                case (
                    ast.Subscript(value=owner, slice=key)
                    | ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[owner])
                    | ast.Call(ast.Attribute(owner, "get" | "pop" | "setdefault"), [key, *_])
                ) if is_meta(owner):
                    yield key
                case ast.Call(ast.Attribute(owner, "update"), given, named) if is_meta(owner):
                    yield from (ast.Constant(keyword.arg) for keyword in named)
                    dicts += given
                case ast.keyword("meta", value):
                    dicts.append(value)
        for value in dicts:
            for node in ast.walk(value):
                yield from node.keys if isinstance(node, ast.Dict) else ()

    names = {name: found for name, found in constants(trees).items() if name.isupper()}
    return {key for tree in trees for node in keys_in(tree) for key in strings(node, names)}


def stats_keys(trees):
    def arguments(tree, writers):
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        return [call.args[0] for call in calls if call.args and name_of(call.func) in writers]

    keys = set()
    for tree in trees:
        aliases = {name for name, value in assignments(tree) if name_of(value) in STATS_WRITERS}
        writers = STATS_WRITERS | aliases
        if not arguments(tree, writers):
            continue
        for node in ast.walk(tree):  # A function that passes its argument on is a writer too.
            if isinstance(node, ast.FunctionDef):
                passed = set(map(name_of, arguments(node, writers)))
                if passed & {parameter.arg for parameter in node.args.args}:
                    writers.add(node.name)
        names = constants([tree])
        keys.update(*(strings(node, names) for node in arguments(tree, writers)))
    return keys


def is_listed(key, rows):
    """Whether `key` is among `rows`, where either may have a part that varies."""
    return any(
        fnmatchcase(row, key) or fnmatchcase(key, re.sub("[A-Z]+", "*", row)) for row in rows
    )


class KeyReferenceTests(SynchronousTestCase):
    def test_the_meta_page_has_the_public_keys_of_the_source_and_no_others(self):
        public = {key for key in meta_keys(sources()) if not key.startswith("_")}
        self.assertEqual(public - CACHE_ENTRY_KEYS, documented("meta.md"))

    def test_every_stats_key_has_a_row(self):
        rows = documented("stats.md")
        self.assertEqual({key for key in stats_keys(sources()) if not is_listed(key, rows)}, set())

    def test_every_stats_row_is_in_the_source(self):
        keys = stats_keys(sources())
        # A family of keys may be built elsewhere, from a constant that holds its prefix.
        texts = set().union(*constants(sources()).values())
        keys |= {f"{text}*" for text in texts if re.fullmatch("[a-z]+/", text)}
        stale = {r for r in documented("stats.md") if not any(is_listed(k, [r]) for k in keys)}
        self.assertEqual(stale, set())

    def test_every_signal_has_a_row(self):
        names = {name for name, value in vars(signals).items() if isinstance(value, signals.Signal)}
        self.assertEqual(names, documented("signals.md"))

    def test_meta_keys_are_found_however_they_are_used(self):
        code = """
KEY = "a"
request.meta[KEY], meta.get("b"), "c" not in response.meta, headers.get("no")
request.meta.update({"d": 1}, e=1), Request(url, meta={"f": 1} if so else None)
"""
        self.assertEqual(meta_keys([ast.parse(code)]), set("abcdef"))

    def test_stats_keys_are_found_however_they_are_written(self):
        code = """
def note(key):
    stats.max_value(key, 1)
count, name = stats.inc_value, "a"
count(name), note("b"), stats.set_value("c" if so else f"d/{x}", 1), print("no")
"""
        self.assertEqual(stats_keys([ast.parse(code)]), {"a", "b", "c", "d/*"})
        self.assertFalse(is_listed("retry/new", documented("stats.md")))
