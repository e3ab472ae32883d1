"""What runs, turns, steps and tool calls share in a journal: an identity, and a failure."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from foomtime.errors import FoomtimeConcurrencyError, FoomtimeResumeError
from foomtime.journal import records
from foomtime.journal.api import describe
from foomtime.journal.history import ENDING, OPENING, Recorded
from foomtime.runtime.durable.failures import restore_error, store_error
from foomtime.runtime.durable.identity import digest
from foomtime.runtime.durable.places import Place, Strand, current_strand

if TYPE_CHECKING:
    from foomtime.runtime.durable.recorder import Recorder


class Entry:
    """Made in the calling task, where it notes its place; claimed in the task that runs it."""

    kind: records.EntryKind
    id = ""
    """Empty until it is claimed."""
    recorded: Recorded | None = None
    closed = False
    is_opaque = False
    """Its content does not say what it works on: a step with no argument that JSON can hold."""
    check = ""
    carried: dict[str, str] | None = None
    _known: asyncio.Event | None = None
    _waits = 0
    """Its open entries, and its own waits for the journal. It is at work while there are none."""
    inner: Strand | None = None
    """The strand of its own body, where that goes on after failures."""

    def __init__(self, recorder: Recorder, name: str, strand: Strand | None = None) -> None:
        if recorder.closed or asyncio._get_running_loop() is not recorder.loop:
            raise FoomtimeConcurrencyError(
                f"{name} cannot be recorded, because it is outside the event loop or the lifetime "
                "of its journaled run. Await it in the run's own async code."
            )
        self.recorder = recorder
        self.name = name
        strand = self.strand = strand or current_strand(recorder, recorder.main_strand)
        self.parent = strand.owner
        self.place = strand.place
        self.next_place = Place(self)
        self.seen = len(strand.failures)
        self._made_at = time.monotonic()
        self._idle = self._made_at - strand.since
        strand.move_to(self.next_place)
        strand.since = self._made_at
        recorder.note_work(1)
        if self.parent is not None:
            self.parent._wait(1)

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}"

    def _wait(self, change: int) -> None:
        was_at_work = not self._waits
        self._waits += change
        self.recorder.note_work((not self._waits) - was_at_work)

    @contextmanager
    def blocked(self) -> Iterator[None]:
        self._wait(1)
        try:
            yield
        finally:
            self._wait(-1)

    async def known(self) -> None:
        """Wait until it has its id, or has ended without one."""
        if not (self.id or self.closed):
            self._known = self._known or asyncio.Event()
            await self._known.wait()

    async def _after(self) -> str:
        while not isinstance(name := self.place.name(), str):
            with self.blocked():
                await name.known()
        return name

    def _key(self, *content: object) -> str:
        return digest(self.parent.id if self.parent else self.recorder.uid, self.kind, *content)

    async def claim(self, key: str, detail: str, caps: tuple[str, ...] = ()) -> None:
        """Become the recorded entry that this one repeats, or a new one."""
        after = await self._after()
        self.place.is_in_use = False
        matcher = self.recorder.matcher
        recorded = await matcher.match(self, key, after) if self.recorder.is_resuming else None
        self._become(recorded, key, key, detail, after, caps)

    def _become(
        self,
        recorded: Recorded | None,
        stem: str,
        key: str,
        detail: str,
        after: str = "",
        caps: tuple[str, ...] = (),
    ) -> None:
        recorder = self.recorder
        if recorded is None:
            self.id, parent = recorder.matcher.new_id(stem), self.parent.id if self.parent else ""
            idle = round(self._idle, 2)
            opened = records.Opened(
                self.id, self.kind, key, parent, self.name, detail, after, idle, caps, self.check
            )
            if self.carried:
                opened.carried = self.carried
            recorder.open(opened)
        else:
            self.id, self.recorded = recorded.id, recorded
            recorder.reach(recorded)
            recorder.pacer.reach((self.id, OPENING))
        if recorder.is_resuming:
            recorder.matcher.note_place(self.id, self.next_place)
        self.place.is_in_use = False
        self.place = self.next_place  # lets go of the entries before it
        if self._known is not None:
            self._known.set()

    def record(self, record: records.Record) -> asyncio.Future[None]:
        """Store something that a resume must come to again. Await it before acting on it."""
        if self.recorder.failures:
            passed, inner = [], self.inner
            start, known = (inner, len(inner.failures)) if inner else (self.strand, self.seen)
            for strand, seen in start.lineage(known):
                passed += strand.failures[strand.passed : seen]
                strand.passed = max(strand.passed, seen)
            if passed:
                self.recorder.writer.add(records.Passed(self.id, passed))
        self.recorder.writer.add(record)
        return self.recorder.writer.commit()

    async def go_live(self) -> None:
        """The record has run out. Return if there is new work to do; else end as it ended then."""
        recorder = self.recorder
        if recorder.is_resuming:
            entry: Entry | None = self
            while entry is not None:
                recorded = None if entry.closed else entry.recorded
                if recorded and recorded.stands and recorded.failure:
                    await entry._fail_again(recorded, recorded.failure)
                entry = entry.parent
            if recorder.is_replay:
                recorder.halt(self._beyond_the_record())
            await recorder.pacer.wait_for_all()
        recorder.check()

    async def _fail_again(self, recorded: Recorded, failure: records.Failed) -> None:
        if failure.error is not None:
            await self.recorder.pacer.wait_for((self.id, ENDING))
            self._end_with(self.restored_error(failure.error))
        # The program cancelled it and went on, as with `wait_for`. It will do so again.
        if self.parent is None or not self.parent._fails_again():
            await asyncio.sleep(failure.seconds + self.recorder.patience)
            recorded.stands = False

    def _fails_again(self) -> bool:
        recorded = self.recorded
        if recorded and recorded.stands and recorded.failure and recorded.failure.error:
            return True
        return self.parent is not None and self.parent._fails_again()

    def _end_with(self, error: Exception) -> NoReturn:
        raise error

    def restored_error(self, failure: records.Failure) -> Exception:
        try:
            return restore_error(failure, str(self).capitalize())
        except FoomtimeResumeError as error:
            self._halt_over_record(error)

    def _halt_over_record(self, error: FoomtimeResumeError) -> NoReturn:
        """Stop the run, naming this entry as the one for a person to resolve."""
        error.data["entries"] = (describe(self.recorded),) if self.recorded else ()
        self.recorder.halt(error)

    def _beyond_the_record(self) -> FoomtimeResumeError:
        return FoomtimeResumeError(
            f"The recording has no more of {self}: the run was stopped there, or the program now "
            "asks for more. Record it again.",
            reason="drift",
        )

    def fail(self, error: BaseException, text: str = "") -> None:
        """Record a failure. It counts only if the program then builds on it."""
        recorder = self.recorder
        if not self.id or recorder.halted is not None:
            return
        if not (self.recorded and self.recorded.stands):
            stored = store_error(error) if isinstance(error, Exception) else None
            seconds = round(time.monotonic() - self._made_at, 3)
            recorder.writer.add(records.Failed(self.id, stored, seconds, text))
            for strand, _ in self.strand.lineage(0):
                strand.failures.append(self.id)
        if self.recorded and self.recorded.failure and not isinstance(error, Exception):
            recorder.excuse(self.recorded)
        recorder.note_failure(self.id, error)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            if not self.id:
                self.place.is_in_use = False
            self.strand.since = time.monotonic()
            self._wait(1)
            if self.parent is not None:
                self.parent._wait(-1)
            if self._known is not None:
                self._known.set()
