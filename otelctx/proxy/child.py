"""Run a command as if the shell had run it: the terminal, the signals and the exit status are its own."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from types import FrameType

# A terminal sends these to its whole foreground group, so the child already has them.
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGTSTP")
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", *_FROM_KEYBOARD)


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Wait for the command, and return its exit status as a shell reports it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: FrameType | None) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    # One that is ignored, as under nohup, must stay so for the child to inherit that.
    heeded = [it for it in signal.Signals if it.name in _PASSED_ON and signal.getsignal(it) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
        for arrived in early:
            child.send_signal(arrived)
        if hasattr(os, "waitid"):
            _follow_stops(child.pid)
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _follow_stops(pid: int) -> None:
    """Stop whenever the child does, until it ends. The shell watches this process, and Ctrl-Z would hang otherwise."""
    try:
        while (event := os.waitid(os.P_PID, pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)) is not None:
            if event.si_code != os.CLD_STOPPED:
                return
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG)
            if _in_foreground():
                signal.raise_signal(signal.SIGSTOP)
    except ChildProcessError:
        return  # passing a signal on has already collected its status


def _in_foreground() -> bool:
    if os.name == "nt":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
