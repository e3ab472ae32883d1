"""Imports xllamacpp with OpenMP set up for a machine that has other work to do."""

import os

# OpenMP reads this once, as it loads. By default its threads spin at each barrier for so long
# that generation all but stops whenever another process wants a core.
_SPIN_COUNT = "GOMP_SPINCOUNT"
_is_chosen = _SPIN_COUNT in os.environ or "OMP_WAIT_POLICY" in os.environ
if not _is_chosen:
    os.environ[_SPIN_COUNT] = "3000"
try:
    import xllamacpp
finally:
    if not _is_chosen:
        del os.environ[_SPIN_COUNT]

__all__ = ["xllamacpp"]
