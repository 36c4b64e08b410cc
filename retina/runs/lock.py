"""One writer to a run folder. The system frees a lock when its process ends, however it does.

filelock would not serve on a file system without flock, such as Lustre may be. By its version and
the error, it raises, reports the lock as taken, or leaves a marker that outlives a killed job.
"""

import sys
from pathlib import Path
from typing import BinaryIO

from retina.console import Say
from retina.paper.data import InputError


def hold(folder: Path, say: Say) -> BinaryIO:
    """Lock the folder until the result is closed."""
    file = (folder / ".lock").open("ab")
    try:
        _lock(file)
    except (BlockingIOError, PermissionError):
        file.close()
        remedy = "wait for it or end it, or choose another --out"
        raise InputError(f"another run is writing to {folder}; {remedy}") from None
    except OSError as error:
        say(f"note: this file system has no locks ({error.strerror}); run one job at a time here")
    return file


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
