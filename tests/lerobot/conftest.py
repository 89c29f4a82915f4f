import functools
import importlib.util

import pytest

if importlib.util.find_spec("lerobot") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Build a small checkpoint, once for each set of arguments. Do not change it."""
    from tests.lerobot import tiny

    @functools.cache
    def build(kind, **settings):
        return tiny.build(kind, tmp_path_factory.mktemp(kind), **settings)

    with tiny.small_pi_family():
        yield build
