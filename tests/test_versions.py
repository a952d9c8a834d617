"""An older and a newer torch, in environments where hangscope is not installed."""

import pytest
from harness import EXAMPLES, JOBS, ROOT, blamed_source, torchrun

pytestmark = pytest.mark.versions


@pytest.fixture(params=["older", "newer"])
def python(request):
    return ROOT / f".venv-{request.param}-torch" / "bin" / "python"


def test_a_healthy_job_is_profiled(bench, python):
    job = torchrun(2, EXAMPLES / "healthy.py", python=python)
    bench.watch(*job, options="--profile").assert_healthy()
    assert (bench.folder / "out/traces/ranks/rank1.json").exists()


def test_names_rank_and_line(bench, python):
    job = torchrun(3, EXAMPLES / "profiler_on_one_rank.py", python=python)
    run = bench.watch(*job, options="--profile --timeout=8")
    run.assert_hang("collective-mismatch")
    assert (run.culprit_ranks, run.finding["profiler_involved"]) == ({0}, True)
    assert "all_gather_object" in blamed_source(run.finding["culprits"][0])


@pytest.mark.parametrize(
    "name",
    ["scopes_across_windows", "own_profiler_inside_a_window", "init_again_on_the_same_port"],
)
def test_does_no_harm(bench, python, name):
    bench.watch(python, JOBS / "harms.py", name, options="--profile").assert_healthy()
