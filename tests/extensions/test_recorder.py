from crawlkit import Spider
from crawlkit.extensions.recorder import read_recording
from crawlkit.testing import run_crawl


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
