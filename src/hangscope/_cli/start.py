"""The commands that start a job."""

import importlib.util
import os
import socket
import sys
from typing import Any

import click

from hangscope._cli import options
from hangscope._model.errors import NOT_FOUND_STATUS, HangscopeError
from hangscope._model.options import Options

# Options stop at the first word that is none: the rest is the job's.
_UP_TO_THE_JOB = {"allow_interspersed_args": False}
_EPILOG = "Each option is also an environment variable, such as HANGSCOPE_BUSY_TIMEOUT=1h30m."


@click.command(context_settings=_UP_TO_THE_JOB, epilog=_EPILOG)
@options.watching(profile=False)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **chosen: Any) -> int:
    """Watch any command. Exits with the job's status, or with 124 if it had to be ended."""
    from hangscope._supervise import run

    return run.run(command, Options(**chosen))


@click.command(context_settings=_UP_TO_THE_JOB, epilog=_EPILOG)
@options.option(
    "-n",
    "--nproc-per-node",
    type=click.IntRange(1),
    required=True,
    metavar="N",
    help="Ranks to start.",
)
@options.option(
    "--framework", type=click.Choice(["torch"]), default="torch", help="Whose launcher."
)
@options.watching(profile=True)
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def launch(
    nproc_per_node: int, framework: str, script: str, args: tuple[str, ...], **chosen: Any
) -> int:
    """Start N ranks of a script through torchrun, with profiling on, and watch them."""
    from hangscope._supervise import run

    if importlib.util.find_spec(framework) is None:
        raise HangscopeError(
            f"launch needs {framework}, which is not installed for {sys.executable}. Install it, "
            "or use the job's own launcher: hangscope run -- torchrun ..."
        )
    if not os.path.exists(script):
        raise HangscopeError(f"{script}: no such script.", NOT_FOUND_STATUS)
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={nproc_per_node}"]
    # --standalone would go by the host's name, which need not resolve.
    launcher += ["--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
    # Without "--", torchrun would take a script's --n or --log for a short form of its own options.
    return run.run([*launcher, "--", script, *args], Options(**chosen))


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
