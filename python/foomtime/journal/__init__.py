"""The record of durable runs, in SQLite or Postgres."""

from foomtime.journal.api import EntryInfo, Journal, JournalLike, RunDetails, as_journal
from foomtime.journal.tables import RunInfo, RunStatus

__all__ = [
    "EntryInfo",
    "Journal",
    "JournalLike",
    "RunDetails",
    "RunInfo",
    "RunStatus",
    "as_journal",
]
