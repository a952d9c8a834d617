"""`run` is transparent, ends everything, and refuses bad input in one line."""

import json
import os
import pty
import select
import signal
import subprocess
import time

import pytest
from harness import HANGSCOPE, PYTHON, is_gone, wait_for

COUNTS_SIGNALS = """
    import signal, sys, time
    got = []
    for name in ("INT", "TERM", "HUP", "USR1", "USR2"):
        signal.signal(getattr(signal, "SIG" + name), lambda number, _: got.append(number))
    print("ready")
    while not got:
        time.sleep(0.01)
    time.sleep(1)
    print("got", got)
"""


class Terminal:
    """A command whose controlling terminal is a pty of ours."""

    def __init__(self, bench, *command, env=None):
        self._master, slave = pty.openpty()
        self.screen = ""
        ends = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": False}
        self.run = bench.start("setsid", "--ctty", "--wait", *command, env=env, **ends)
        os.close(slave)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def wait_for(self, text):
        def has_come():
            if select.select([self._master], [], [], 0)[0]:
                self.screen += os.read(self._master, 65536).decode()
            return text in self.screen

        wait_for(has_come)


def test_passes_streams_and_status_through_and_leaves_no_folder(bench):
    script = "cat; printf 'a\\rb' >&2; exit 7"
    run = bench.hangscope("run", "sh", "-c", script)
    run.process.communicate(b"in\x00put")
    assert (run.status, run.stdout) == (7, "in\x00put")
    assert (bench.folder / "stderr0").read_bytes() == b"a\rb"
    assert not (bench.folder / "hangscope-out").exists()


def test_options_stop_at_the_command(bench):
    run = bench.hangscope("run", "echo", "--timeout", "--help")
    assert (run.status, run.stdout) == (0, "--timeout --help\n")


def test_death_by_a_signal_is_128_plus_its_number(bench):
    run = bench.watch("sh", "-c", "kill -SEGV $$")
    assert (run.status, run.report["outcome"], run.report["exit_status"]) == (139, "failed", 139)


def test_hands_on_descriptors_and_ignored_signals(bench):
    reader, writer = os.pipe()
    job = f"import os, signal; os.write({writer}, signal.getsignal(1).name.encode())"
    run = bench.watch(PYTHON, "-c", job, prefix=["nohup"], pass_fds=[writer])
    assert run.status == 0
    assert os.read(reader, 100) == b"SIG_IGN"


@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1", "USR2"])
def test_a_signal_reaches_the_job_once(bench, name, to_group):
    number = getattr(signal, f"SIG{name}")
    run = bench.watch(PYTHON, bench.write(COUNTS_SIGNALS))
    run.wait_for_output("ready")
    (os.killpg if to_group else os.kill)(run.process.pid, number)
    assert run.status == 0
    assert f"got [{number:d}]" in run.stdout


def test_ctrl_c_at_a_terminal_reaches_the_job_once(bench):
    terminal = Terminal(bench, HANGSCOPE, "run", PYTHON, bench.write(COUNTS_SIGNALS))
    terminal.wait_for("ready")
    terminal.type("\x03")
    terminal.wait_for("]")
    assert "got [2]" in terminal.screen
    assert terminal.run.status == 0


@pytest.mark.parametrize(("ask", "answer"), [("input()", "yes\n"), ("breakpoint()", "c\n")])
def test_a_person_at_a_terminal_is_never_ended(bench, ask, answer):
    job = bench.write(f"import os\n{ask}\nprint('terminal:', all(map(os.isatty, (0, 1, 2))))")
    terminal = Terminal(bench, HANGSCOPE, "run", "--timeout=1", PYTHON, job)
    terminal.wait_for("a person may be at work")
    terminal.type(answer)
    terminal.wait_for("terminal: True")
    assert terminal.run.status == 0


@pytest.mark.parametrize(
    ("env", "is_colored"), [({"TERM": "xterm"}, True), ({"NO_COLOR": "1"}, False)]
)
def test_color_is_for_terminals_that_want_it(bench, env, is_colored):
    terminal = Terminal(bench, HANGSCOPE, "run", "--timeout=0.5", "sleep", "99", env=env)
    terminal.wait_for("Report: ")
    assert ("\x1b[" in terminal.screen) == is_colored


def test_ends_stopped_daemonised_and_stubborn_processes_after_saving(bench):
    script = """
        (setsid sleep 999 & echo $! >> pids)
        sh -c 'kill -STOP $$' & echo $! >> pids
        sh -c 'trap "" TERM; exec sleep 999' & echo $! >> pids
        trap 'ls out > seen_at_term; exit 0' TERM
        wait
    """
    run = bench.watch("sh", "-c", script, options="--timeout 1")
    assert run.status == 124
    assert all(is_gone(int(pid)) for pid in (bench.folder / "pids").read_text().split())
    seen = set((bench.folder / "seen_at_term").read_text().split())
    assert {"evidence.json.gz", "report.json", "report.txt"} <= seen


def test_reaps_orphans_while_the_job_runs(bench):
    run = bench.watch("sh", "-c", "(true & echo $! > orphan); echo ready; read _")
    run.wait_for_output("ready")
    orphan = (bench.folder / "orphan").read_text().strip()
    wait_for(lambda: not os.path.exists(f"/proc/{orphan}"))
    run.process.communicate(b"\n")
    assert run.status == 0


def test_work_that_nobody_waits_for_is_ended_only_by_the_deadline(bench):
    job = bench.write("while True:\n    pass\n")
    run = bench.watch(PYTHON, job, options="--timeout 1 --busy-timeout 1 --deadline 4")
    assert (run.status, run.report["outcome"], run.report["findings"]) == (124, "deadline", [])
    assert "job.py:" in run.stderr


def test_a_command_behind_ssh_is_out_of_sight(bench):
    (bench.folder / "ssh").symlink_to("/bin/sleep")
    run = bench.watch("./ssh", "3", options="--timeout 0.5")
    run.assert_healthy()
    assert "ssh ... hangscope run -- COMMAND" in run.said


def test_time_spent_suspended_does_not_count(bench):
    run = bench.watch("sh", "-c", "echo ready; read _", options="--timeout 3")
    run.wait_for_output("ready")
    os.killpg(run.process.pid, signal.SIGSTOP)
    time.sleep(4)
    os.killpg(run.process.pid, signal.SIGCONT)
    time.sleep(1)
    run.process.communicate(b"\n")
    run.assert_healthy()


def test_options_come_from_the_environment_too(bench):
    run = bench.hangscope("run", "sleep", "99", env={"HANGSCOPE_TIMEOUT": "500ms"})
    assert run.status == 124
    [report] = bench.folder.glob("hangscope-out/*/report.json")
    assert json.loads(report.read_text())["findings"][0]["culprits"][0]["rank"] is None


def test_an_earlier_report_is_neither_lost_nor_taken_for_this_one(bench):
    bench.watch("sleep", "99", options="--timeout 0.5").assert_hang("blocked")
    second = bench.watch("ls", "out")
    second.assert_healthy()
    assert second.stdout == "earlier\n"
    assert (
        json.loads((bench.folder / "out/earlier/run/report.json").read_text())["outcome"] == "hang"
    )


def test_reports_hold_no_secrets_and_follow_the_umask(bench):
    job = bench.write("import time\npassword = 'in-a-' + 'local'\ntime.sleep(99)")
    arguments = ["--api-key", "s3cret1", "--token=s3cret2", "https://me:s3cret3@example.org/x"]
    run = bench.watch(
        PYTHON, job, *arguments, options="--timeout 1", env={"A": "s3cret4"}, umask=0o022
    )
    run.assert_hang("blocked")
    saved = subprocess.check_output("zcat -f out/*.*", shell=True, cwd=bench.folder, text=True)
    assert "--api-key" in saved
    assert "s3cret" not in saved + run.stderr
    assert "in-a-local" not in saved
    assert (bench.folder / "out/report.json").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_shows_odd_paths_and_encodings(bench, encoding):
    job = bench.folder / "mes données" / "entraîne moi.py"
    job.parent.mkdir()
    job.write_bytes(
        f"# coding: {encoding}\r\nimport time\r\ntime.sleep(99)  # déjà vu\r\n".encode(encoding)
    )
    run = bench.watch(PYTHON, job, options="--timeout 1")
    run.assert_hang("blocked")
    assert run.finding["culprits"][0]["file"] == str(job)
    assert "entraîne moi.py:3 <module>  time.sleep(99)  # déjà vu" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("run no-such-command", 127, "no-such-command: command not found"),
        ("run ./job.py", 126, "./job.py: not executable"),
        ("run --timeout 5x touch started", 125, "'5x' is not a duration"),
        ("run --deadline -1 touch started", 125, "'-1' is not a duration"),
        ("run --on-hang ignore touch started", 125, "'ignore' is not one of"),
        ("run --out job.py/out touch started", 125, "Cannot write to --out job.py/out"),
        ("run --out /proc/out touch started", 125, "Cannot write to --out /proc/out"),
        ("run --junit tmp touch started", 125, "Cannot write to --junit tmp"),
        ("run", 125, "Missing argument"),
        ("walk", 125, "No such command"),
        ("launch -n 0 job.py", 125, "0 is not in the range"),
        ("launch -n 2 missing.py", 127, "missing.py: no such script"),
        ("attach 4194304", 125, "no running process"),
        ("report missing", 125, "no file or folder missing"),
        ("report tmp", 125, "Found no saved run"),
    ],
)
def test_bad_input_gets_one_line_before_anything_starts(bench, arguments, status, words):
    bench.write("")
    run = bench.hangscope(*arguments.split())
    assert run.status == status
    [line] = run.stderr.splitlines()
    assert words in line
    assert not (bench.folder / "started").exists()


def test_a_bad_variable_is_named(bench):
    run = bench.hangscope("run", "true", env={"HANGSCOPE_KILL_AFTER": "soon"})
    assert run.status == 125
    assert "HANGSCOPE_KILL_AFTER" in run.stderr
