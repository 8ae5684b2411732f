"""A job that an earlier release stored opens whole, and runs to its end."""

import json
import shutil
from itertools import product

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import FormRequest, Request
from crawlkit.frontier.stores.base import FORMAT
from tests.frontier.formats import FOLDER, URL, VALUES, Archive, Tea, settings_in
from tests.frontier.support import InRedis, InSqlite, temporary_folder


class OldJobChecks:
    def test_every_format_resumes(self):
        for number in range(1, FORMAT + 1):
            folder = temporary_folder(self) / "copy"
            shutil.copytree(FOLDER / str(number) / self.kind, folder)
            self.load(folder)
            self.check_resuming(folder)

    def test_what_was_seen_before_jars_counted_is_seen_for_all_and_the_rest_for_each(self):
        class Accounts(Archive):
            jars = (None, "ann", "ann")

            def start_requests(self):
                for jar, page in product(self.jars, ("done", "new")):
                    yield Request(URL + page, self.leaf, meta={"cookiejar": jar})

        def askers(page, run):
            return [each.meta["cookiejar"] for each in run.requests if each.url == URL + page]

        folder = temporary_folder(self) / "copy"
        self.load(shutil.copytree(FOLDER / "1" / self.kind, folder))
        run = self.crawl(Accounts, lambda request: "ok", settings_in(folder))
        self.assertEqual((askers("done", run), askers("new", run)), ([], [None, "ann"]))
        run = self.crawl(Accounts, lambda request: "ok", settings_in(folder), jars=["ann", "bob"])
        self.assertEqual((askers("done", run), askers("new", run)), ([], ["bob"]))

    def test_in_a_new_job_the_default_jar_stands_for_no_other(self):
        class Account(Archive):
            def start_requests(self):
                yield Request(URL, self.leaf, meta={"cookiejar": self.jar})

        runs = [self.crawl(Account, {URL: "ok"}, jar=jar) for jar in (None, "ann", "ann", None)]
        self.assertEqual([len(run.requests) for run in runs], [1, 1, 0, 0])

    def check_resuming(self, folder):
        store = self.store()
        self.assertEqual(store.status()[:5], (3, 2, 2, 1, 3))
        self.assertEqual([type(item) for item in self.committed()], [Tea, dict, dict])
        self.assertIn("HttpError", store.failures(1)[0][1])
        self.assertEqual(store.retry(), 1)

        run = self.crawl(Archive, lambda request: "ok", settings_in(folder))
        sent = {request.url.removeprefix(URL): request for request in run.requests}
        self.assertEqual(
            [request.url.removeprefix(URL) for request in run.requests],
            ["failed", "half", "leased", "unfiltered", "form", "queued"],
        )
        self.assertEqual({request.headers["Cookie"] for request in run.requests}, {b"session=1"})
        self.assertEqual({request.led_from for request in run.requests}, {"public"})
        self.assertEqual(repr({name: sent["leased"].meta[name] for name in VALUES}), repr(VALUES))
        self.assertEqual(sent["leased"].headers["X-Tea"], b"1")
        form = sent["form"]
        self.assertEqual(
            (type(form), form.method, form.body, form.errback),
            (FormRequest, "POST", b"a=%C3%A9", run.spider.lost),
        )
        self.assertEqual(run.spider.state, {"values": VALUES})
        self.assertCountEqual(
            json.loads((folder / "feed.json").read_bytes()),
            [
                {"page": "login", "price": "€4.50"},
                {"page": "values", "values": ["чай", 1, 2.5, True, None]},
                {"page": "queued", "note": "GREEN"},
                *({"page": page} for page in ["done", *sent] if page != "queued"),
            ],
        )


class SqliteTests(OldJobChecks, InSqlite, SynchronousTestCase):
    kind = "sqlite"

    def load(self, folder):
        self.job = {"JOBDIR": str(folder / "job")}


class RedisTests(OldJobChecks, InRedis, SynchronousTestCase):
    kind = "redis"

    def load(self, folder):
        self.wipe()
        for line in (folder / "commands.jsonl").read_text().splitlines():
            self.server.command(*(str(word).encode("latin-1") for word in json.loads(line)))
