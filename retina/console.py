"""How a command speaks, starts and ends: in one line, unless the fault lies in code.

It imports nothing slow, so that it can answer a Ctrl-C while torch is still loading.
"""

import contextlib
import io
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

# Code that computes does not print. It hands each note to one of these: `say`, or `keep_quiet`.
Say = Callable[[str], None]

LISTED_NAMES = 10
_TITLE_WIDTH = 12  # characters
# What a scheduler sends to stop a job, or to warn that it will. Windows has no SIGUSR1.
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGUSR1")]
# What a terminal obeys: control codes, line separators, and marks that reorder the text.
_OBEYED = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """For a line of output. A name from a file may hold a newline, or a colour code."""
    return _OBEYED.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(note: str) -> None:
    print(escaped(note), flush=True)


def print_entry(title: str, *lines: str) -> None:
    """A part of a run's report: its title in the margin, and its lines beside that."""
    for line in lines:
        say(title.ljust(_TITLE_WIDTH) + line)
        title = ""


def keep_quiet(note: str) -> None:
    pass


def warn(note: str) -> None:
    print(escaped(note), file=sys.stderr)


def shows_bars(verbose: bool) -> bool:
    """A log file would keep every refresh of a progress bar."""
    return verbose and sys.stderr.isatty()


def listing(names: Sequence[str], most: int = LISTED_NAMES) -> str:
    """The first few names, for a line of output."""
    shown = escaped(", ".join(names[:most]))
    if len(names) > most:
        return f"{shown}, ..."
    return shown


def refuse(message: str, has_lines: bool = False) -> NoReturn:
    """End with exit status 2, and in one line unless the message is laid out in several."""
    lines = message.split("\n") if has_lines else [" ".join(message.split())]
    print("error:", "\n".join(map(escaped, lines)), file=sys.stderr)
    sys.exit(2)


@contextlib.contextmanager
def handling(numbers: Sequence[signal.Signals], handler: Any) -> Iterator[None]:
    """Give these signals a handler for a while. Only the main thread has signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, before[number])


@contextlib.contextmanager
def stopping_afterwards() -> Iterator[None]:
    """Let the block end first. A library that draws may swallow a KeyboardInterrupt."""
    received: list[int] = []
    with handling([signal.SIGINT, *STOP_SIGNALS], lambda number, _: received.append(number)):
        yield
    for number in received[:1]:
        signal.raise_signal(number)


def stop_at_once(*_: object) -> NoReturn:
    """A library that is loading may swallow a KeyboardInterrupt, or turn it into another error."""
    os.write(sys.stderr.fileno(), b"stopped\n")
    os._exit(1)


def guard_imports() -> None:
    """Until `command` begins there is nothing to save, so let Ctrl-C simply end the process."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, stop_at_once)


@contextlib.contextmanager
def command(when_stopped: str, mistake: type[Exception]) -> Iterator[None]:
    """The body of a command. The STOP_SIGNALS act as Ctrl-C does.

    The user's `mistake`, or a file or text that the system cannot handle, ends it in one line.
    """
    warnings.formatwarning = lambda message, *_, **__: f"warning: {escaped(str(message))}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode most names
        sys.stdout.reconfigure(errors="backslashreplace")
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    if on_ctrl_c is stop_at_once:
        on_ctrl_c = signal.default_int_handler
    try:
        with (
            handling([signal.SIGINT], on_ctrl_c),
            handling(STOP_SIGNALS, signal.default_int_handler),
        ):
            yield
    except (mistake, OSError, UnicodeError) as error:
        refuse(str(error), getattr(error, "has_lines", False))
    except KeyboardInterrupt:
        sys.exit(when_stopped)


def for_output(rows: list[Any]) -> list[Any]:
    """A table's rows: with their names escaped for a terminal, and exact for a file or a pipe."""
    if not sys.stdout.isatty():
        return rows
    return [[escaped(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]


def write_output(content: bytes) -> None:
    """All of `content` to standard output, or an error."""
    remaining = memoryview(content)
    try:
        while remaining:  # a write that fills the disk is short, and only the next one fails
            remaining = remaining[sys.stdout.buffer.write(remaining) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        with contextlib.suppress(OSError):
            sys.stdout.close()  # or Python would try the rest again as it exits
        raise OSError(f"the output is incomplete: {error.strerror}") from None
