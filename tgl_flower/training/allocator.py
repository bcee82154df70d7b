"""Keeping freed memory for the next step."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8  # from malloc.h


def reuse_freed_memory() -> None:
    """Have glibc keep the large blocks that this process frees.

    It would hand them back to the kernel, so each step's activations and each leaf's model would
    land in fresh pages, where writing is ten times as slow.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_ARENA_MAX, 1)  # so that one thread can reuse what another has freed
        mallopt(_TRIM_THRESHOLD, 1 << 30)
        mallopt(_TOP_PAD, 1 << 26)  # a thread's heaps have this size, and stay if it is asked for
