"""What one process can be stuck on, and the healthy twin of each."""

import pytest
from harness import WITHOUT_PTRACE, blamed_source

WAITS = {
    "lock_order": ("lock", "waits for the lock `second`"),
    "lock_taken_twice": ("lock", "which it holds itself"),
    "lock_over_fork": ("lock", "inherited over fork"),
    "file_lock": ("lock", "waits for the lock on /"),
    "dead_producer": ("blocked", "No live thread"),
    "dead_producer_process": ("blocked", "empty queue"),
    "pool_task": ("blocked", "ThreadPoolExecutor"),
    "full_pipe": ("child-process", "pipe between them is full"),
    "stuck_child": ("child-process", "(sleep) sleeps"),
    "silent_socket": ("io", "the socket to 127.0.0.1:"),
    "unopened_fifo": ("io", "/checkpoint"),
    "state_d": ("io", "state D"),
    "prompt": ("stdin", "input on stdin"),
    "forgotten_breakpoint": ("stdin", "debugger's prompt"),
    "held_gil": ("gil", "holds the GIL"),
    "stop_signal": ("stopped", "stopped by a signal"),
    "thread_at_exit": ("exit", "cannot exit"),
    "exit_handler": ("exit", "cannot exit"),
    "poll": ("spin", "polls in a loop"),
}


@pytest.mark.parametrize("name", WAITS)
def test_names_the_cause_and_the_line(bench, name):
    kind, words = WAITS[name]
    run = bench.scenario("waits.py", name, "hang", options="--timeout 2")
    run.assert_hang(kind)
    assert words in run.finding["summary"]
    assert run.finding["certainty"] == "likely"
    assert run.finding["advice"]
    assert blamed_source(run.finding["culprits"][0]).endswith("# blamed")


@pytest.mark.parametrize("name", WAITS)
def test_leaves_the_healthy_twin_alone(bench, name):
    bench.scenario("waits.py", name, "healthy", options="--timeout 2").assert_healthy()


@pytest.mark.parametrize("name", ["lock_order", "silent_socket", "unopened_fifo", "stuck_child"])
def test_leaves_the_healthy_twin_alone_without_ptrace(bench, name):
    settings = {"options": "--timeout 2", "prefix": WITHOUT_PTRACE}
    bench.scenario("waits.py", name, "healthy", "undumpable", **settings).assert_healthy()


def stopped_without_ptrace(bench, threads):
    settings = {"options": "--timeout 1", "prefix": WITHOUT_PTRACE, "env": {"THREADS": threads}}
    run = bench.scenario("waits.py", "stop_signal_among_threads", "hang", "undumpable", **settings)
    run.assert_hang("stopped")
    return run.finding["culprits"][0]


@pytest.mark.parametrize("threads", ["20", "50", "90"])
def test_a_stopped_process_tells_its_line_before_it_runs_on(bench, threads):
    assert blamed_source(stopped_without_ptrace(bench, threads)).endswith("# blamed")


def test_no_line_is_blamed_when_faulthandler_leaves_out_the_main_thread(bench):
    assert stopped_without_ptrace(bench, "120")["line"] is None


def test_shows_native_frames_of_the_culprit(bench):
    run = bench.scenario("waits.py", "held_gil", "hang", options="--timeout 2")
    run.assert_hang("gil")
    assert "nanosleep" in (bench.folder / "out" / "report.txt").read_text()
