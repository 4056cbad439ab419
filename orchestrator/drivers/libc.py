"""Calls into the C library that a Python may lack.

conda-forge's CPython, which bundles hold, is built against glibc 2.17. It has nothing newer in
`os`, whatever glibc it runs on.
"""

import ctypes
import os

MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    descriptor: int = _libc.memfd_create(name.encode(), MFD_CLOEXEC)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return descriptor
