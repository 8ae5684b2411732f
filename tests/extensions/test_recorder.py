from contextlib import closing

from crawlkit import Request, Spider
from crawlkit.extensions.recorder import read_recording
from crawlkit.frontier.stores import open_store
from crawlkit.settings import Settings
from crawlkit.testing import Replay, run_crawl


class Chain(Spider):
    name, start_urls = "chain", ["http://tea.example/0"]

    def parse(self, response):
        if (number := int(response.url[-1])) < 5:
            yield response.follow(str(number + 1))


def test_a_resumed_job_adds_to_its_recording_and_a_new_one_replaces_it(tmp_path):
    path = tmp_path / "recording"

    def record(job, **more):
        settings = {"RECORD_FILE": str(path), "JOBDIR": str(tmp_path / job), **more}
        run_crawl(Chain, lambda _: "Tea", settings)
        return "".join(response.url[-1] for _, response in read_recording(path))

    assert record("job", CLOSESPIDER_PAGECOUNT=2) == "01"
    assert path.stat().st_mode & 0o777 == 0o600
    with path.open("a") as file:
        file.write('{"url": "cut by a ki')
    assert record("job") == "012345"
    assert record("other job", CLOSESPIDER_PAGECOUNT=1) == "0"


def test_a_retried_job_is_replayed_as_it_ended(tmp_path):
    class Pages(Spider):
        name, start_urls = (
            "pages",
            [f"http://tea.example/{name}" for name in ("down", "ban", "part")],
        )

        async def parse(self, response):
            if response.url.endswith("part"):
                response = await self.crawler.engine.download_async(Request(f"{response.url}/1"))
            yield {"price": int(response.text)}

    job = {"JOBDIR": str(tmp_path / "job"), "RECORD_FILE": str(tmp_path / "recording")}
    faults = {"down": 503, "ban": "Banned", "1": 500}
    run_crawl(Pages, lambda to: faults.get(to.url.rpartition("/")[2], "1"), job, allow_errors=True)
    with closing(open_store(Settings(job), "pages")) as store:
        assert store.retry() == 3
    run_crawl(Pages, lambda _: "1", job)
    assert run_crawl(Pages, Replay(job["RECORD_FILE"])).items == [{"price": 1}] * 3


def test_a_resumed_job_keeps_each_answer_to_a_request_that_it_repeats(tmp_path):
    class Scroll(Spider):
        name, start_urls = "scroll", ["http://tea.example/next"]

        def parse(self, response):
            if response.text != "d":
                yield {"page": response.text}
                yield response.request.copy()

    job = {"JOBDIR": str(tmp_path / "job"), "RECORD_FILE": str(tmp_path / "recording")}
    pages = iter("abcd")
    run_crawl(Scroll, lambda _: next(pages), {**job, "CLOSESPIDER_PAGECOUNT": 2})
    run_crawl(Scroll, lambda _: next(pages), job)
    replayed = run_crawl(Scroll, Replay(job["RECORD_FILE"]))
    assert [item["page"] for item in replayed.items] == ["a", "b", "c"]
