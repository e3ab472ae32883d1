"""Runs on many machines: Temporal schedules them, and Postgres holds their journal."""

from foomtime.extras import import_extra

import_extra("temporalio", "temporal")

from foomtime.distributed.client import RemoteRun, RunClient, connect  # noqa: E402
from foomtime.distributed.worker import serve  # noqa: E402

__all__ = ["RemoteRun", "RunClient", "connect", "serve"]
