from configparser import ConfigParser
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
_CONFIG = ConfigParser()
_CONFIG.read(ROOT / "setup.cfg")
EXTRAS = {
    name: set(filter(None, listed.splitlines()))
    for name, listed in _CONFIG["options.extras_require"].items()
}


def test_all_is_every_other_extra_with_its_bounds_and_markers():
    others = [listed for name, listed in EXTRAS.items() if name != "all"]
    assert EXTRAS["all"] == set().union(*others)


@pytest.mark.parametrize("name", EXTRAS)
def test_the_readme_lists_the_extra(name):
    assert f"\n| `{name}` | " in (ROOT / "README.md").read_text()
