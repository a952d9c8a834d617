import pytest
from harness import Bench
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def bench(tmp_path):
    """Runs real processes in a folder of its own, and fails the test that leaves any behind."""
    bench = Bench(tmp_path)
    yield bench
    bench.check_nothing_is_left()
