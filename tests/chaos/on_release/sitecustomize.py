"""Adds two system calls that the release needs, and that conda-forge's Python is built without."""

import ctypes
import os
import signal

PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434
LIBC = ctypes.CDLL(None, use_errno=True)


def _call(*arguments):
    if (result := LIBC.syscall(*map(ctypes.c_long, arguments))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


vars(os).setdefault("pidfd_open", lambda pid: _call(PIDFD_OPEN, pid, 0))
vars(signal).setdefault("pidfd_send_signal", lambda *to: _call(PIDFD_SEND_SIGNAL, *to, 0, 0))
