"""Which runs of a SQLite journal are being worked on: a locked byte each, in a file beside it.

The system lets go of a dead process's locks. The last process to leave removes the file.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from foomtime.journal.shared import Shared

OWNER_ONLY = 0o600


class LockFile(Shared[None]):
    """A process's locks on a file all go when it closes any descriptor of it, so it has one."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._held: set[int] = set()
        """The system's locks never refuse their own process."""
        while True:
            self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, OWNER_ONLY)
            try:
                if _join(self._descriptor):
                    return
            except BaseException:
                os.close(self._descriptor)
                raise
            os.close(self._descriptor)

    def _close(self) -> None:
        _leave(self._descriptor, self._location)

    def lock(self, number: int) -> bool:
        with self._registry:
            if number in self._held:
                return False
            try:
                _set_lock(self._descriptor, number + 1, True)
            except (BlockingIOError, PermissionError):
                return False
            self._held.add(number)
            return True

    def unlock(self, number: int) -> None:
        with self._registry:
            if number in self._held:
                self._held.remove(number)
                _set_lock(self._descriptor, number + 1, False)


if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

    def _join(descriptor: int) -> bool:
        return True

    def _leave(descriptor: int, path: str) -> None:
        os.close(descriptor)
        with suppress(OSError):  # Windows does not remove a file that others have open
            os.unlink(path)

else:
    import fcntl

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        fcntl.lockf(
            descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset
        )

    def _join(descriptor: int) -> bool:
        """All who use the file share its first byte. False if the last of them has removed it."""
        fcntl.lockf(descriptor, fcntl.LOCK_SH, 1, 0)
        return os.fstat(descriptor).st_nlink > 0

    def _leave(descriptor: int, path: str) -> None:
        with suppress(OSError):
            _set_lock(descriptor, 0, True)
            os.unlink(path)
        os.close(descriptor)
