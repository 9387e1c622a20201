"""Ctrl-C stops a command soon, whatever it is doing."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hkm.cli.terminal import INTERRUPTED

_GRACE_SECONDS = 1.2
_SHOW_CURSOR = "\x1b[?25h"


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Python raises KeyboardInterrupt only between compiled calls, and then waits for tiles that are running.

    So a thread hears of the signal directly, and ends the process if the usual way takes too long.
    """
    heard, told = socket.socketpair()
    told.setblocking(False)
    before = signal.set_wakeup_fd(told.fileno())
    threading.Thread(target=_watch, args=(heard,), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        told.close()


def _watch(heard: socket.socket) -> None:
    with heard:
        while signals := heard.recv(64):
            if signal.SIGINT in signals:
                time.sleep(_GRACE_SECONDS)
                os.write(2, f"{_SHOW_CURSOR * sys.stderr.isatty()}Interrupted.\n".encode())
                os._exit(INTERRUPTED)
