import asyncio
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http import HTTPMethod
from pathlib import Path, PurePosixPath
from uuid import UUID

import pytest
from pydantic import BaseModel

from foomtime import (
    Agent,
    FoomtimeConfigError,
    FoomtimeInputError,
    FoomtimeResumeError,
    FoomtimeSuspendedError,
    resume_run,
)
from foomtime.journal import Journal, store
from foomtime.journal.database import unusable
from foomtime.journal.records import FORMAT
from foomtime.models import AssistantMessage, ModelReply
from foomtime.runtime.durable.identity import canonical
from foomtime.testing import ScriptedModel, call
from tests.journal import sample
from tests.journal.servers import free_port
from tests.journal.support import RUN, Crash, attempt, fresh_answers, until, uses_tool

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.db"))


@pytest.mark.parametrize("stored", SAMPLES, ids=lambda path: path.name)
async def test_a_journal_of_every_format_still_resumes(stored, tmp_path):
    journal = Journal(shutil.copy(stored, tmp_path))
    assert [run.status for run in journal.list()] == ["finished", "suspended"]
    assert await resume_run(sample.Sample, journal=journal, run_id="finished") == sample.RESULT

    sample.EFFECTS.clear()
    options = {"journal": journal, "run_id": "suspended", "model": ScriptedModel(["sent"])}
    with pytest.raises(FoomtimeSuspendedError) as suspended:
        await resume_run(sample.Sample, **options)
    journal.approve("suspended", suspended.value.pending[0].call_id)
    assert await resume_run(sample.Sample, **options) == sample.RESULT
    assert sample.EFFECTS == ["send"]


def test_what_keys_are_made_of_is_written_as_ever():
    """A dependency that wrote one of these otherwise would orphan the entries that hold it."""

    class Point(BaseModel):
        tags: set[str]

    content = [
        *(1e16, 1e-7, 0.1, 10**30, "é\x1f", b"\xff", Decimal("1.50"), UUID(int=1), HTTPMethod.GET),
        *(datetime(2026, 1, 2, tzinfo=UTC), timedelta(hours=1), PurePosixPath("a/b")),
        *({"b": 1, "a": 2}, Point(tags={"y", "x"}), sample.RESULT[0], object()),
    ]
    assert canonical(content).decode() == (
        '[1e16,1e-7,0.1,1000000000000000000000000000000,"é\\u001f","/w==","1.50",'
        '"00000000-0000-0000-0000-000000000001","GET","2026-01-02T00:00:00Z","PT3600S","a/b",'
        '{"a":2,"b":1},{"tags":["x","y"]},{"number":7,"tags":["a","b"]},"<object>"]'
    )


def test_there_is_a_sample_of_the_current_format():
    assert f"format-{FORMAT}.db" in [path.name for path in SAMPLES]


@pytest.mark.parametrize("exists", [False, True])
async def test_only_the_owner_can_read_it(journal, tmp_path, exists):
    if exists:
        (tmp_path / "runs.db").touch(0o644)

    def modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}

    assert await attempt(journal, lambda agent: agent.step("modes", modes, returns=set[int])) == {
        0o600
    }
    assert os.listdir(tmp_path) == ["runs.db"]


async def test_it_is_in_wal_mode_with_full_sync(journal):
    await attempt(journal, lambda agent: agent.step("a", int))
    pragmas = journal.transact(
        "write", lambda _, db: [db.rows(f"PRAGMA {p}") for p in ("journal_mode", "synchronous")]
    )
    assert pragmas == [[("wal",)], [(2,)]]


def sql(statement):
    def change(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.executescript(statement)

    return change


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (sql("UPDATE foomtime_format SET version = 99"), "newer"),
        (sql("DROP TABLE foomtime_format"), "damaged"),
        (sql("DROP TABLE foomtime_batches"), "damaged"),
        (sql("DELETE FROM foomtime_batches WHERE number = 0"), "damaged"),
        (rewrite(lambda data: data.replace(b"a #0", b"b #0")), "damaged"),
        (rewrite(lambda data: data[: len(data) // 2]), "damaged"),
        (rewrite(lambda data: b"name,amount\n" * 50), "damaged"),
    ],
)
async def test_a_newer_or_damaged_file_is_refused_and_left_alone(journal, tmp_path, harm, reason):
    crash, path = Crash(journal), tmp_path / "runs.db"

    async def body(agent):
        await agent.prose("a")
        await agent.prose("b")
        await crash()

    await crash.of(attempt(journal, body, fresh_answers()))
    harm(path)
    before = path.read_bytes()
    with pytest.raises(FoomtimeResumeError, match=r"runs\.db") as refused:
        await attempt(journal, body, ScriptedModel([]))
    assert refused.value.reason == reason
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


FULL_DISK = """
import resource, signal, sys
from foomtime import FoomtimeResumeError, Program, run_program_sync

class Fill(Program):
    async def main(self):
        for number in range(40):
            try:
                await self.agent.step("note", self.note, number, on_resume="retry")
            except Exception:
                pass

    def note(self, number):
        print(number)
        return "x" * 20_000

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    run_program_sync(Fill, journal=sys.argv[1], run_id="run-1")
except FoomtimeResumeError as error:
    sys.exit(error.reason)
"""


def test_a_full_disk_stops_the_run_before_an_unrecorded_effect(journal):
    def run(limit):
        command = [sys.executable, "-c", FULL_DISK, journal.location, str(limit)]
        return subprocess.run(command, capture_output=True, text=True)

    full = run(300_000)
    assert full.stderr == "storage\n"
    states = [entry.state for entry in journal.show(RUN).entries]
    assert 0 < len(full.stdout.split()) == states.count("done") + states.count("cut_off") < 40
    assert run(10**9).stdout.split() == [str(n) for n in range(states.count("done"), 40)]


async def test_a_second_attempt_is_refused_while_the_first_is_alive(any_journal):
    release, done = asyncio.Event(), []

    async def work():
        done.append(1)
        await release.wait()

    first = attempt(any_journal, lambda agent: agent.step("work", work))
    await until(lambda: done)
    with pytest.raises(FoomtimeResumeError, match="is running"):
        await attempt(any_journal, lambda agent: agent.step("work", work))
    details = any_journal.show(RUN)
    assert (details.info.status, details.cut_off) == ("running", ())
    with pytest.raises(FoomtimeResumeError, match="is running"):
        any_journal.delete(RUN)
    with pytest.raises(FoomtimeResumeError, match="is running"):
        any_journal.resolve(RUN, details.entries[0].id, retry=True)
    release.set()
    await first
    any_journal.delete(RUN)
    assert (done, any_journal.list()) == ([1], ())


async def test_a_writer_that_was_taken_over_does_nothing_more(postgres_url):
    journal, thaw, done = Journal(postgres_url), asyncio.Event(), []

    async def body(agent, name):
        await agent.step("first", done.append, "first")
        if name == "frozen":
            await thaw.wait()
        await agent.step("second", lambda: done.append(name))

    frozen = attempt(journal.using("take_over"), lambda agent: body(agent, "frozen"))
    await until(lambda: done and journal.show(RUN).entries[0].state == "done")
    await attempt(journal.using("take_over"), lambda agent: body(agent, "successor"))
    thaw.set()
    with pytest.raises(FoomtimeResumeError, match="taken over"):
        await frozen
    assert done == ["first", "successor"] and journal.list()[0].status == "finished"


def drop_connections(url):
    import psycopg

    with psycopg.connect(url) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE usename = 'test' AND backend_type = 'client backend' "
            "AND pid <> pg_backend_pid()"
        )


async def test_a_dropped_connection_is_made_again_with_its_locks(postgres_url):
    elsewhere = Journal(f"{postgres_url}&application_name=other")

    async def body(agent):
        await agent.step("drop", lambda: drop_connections(postgres_url))
        return elsewhere.list()[0].status

    assert await attempt(postgres_url, body) == "running"
    assert elsewhere.list()[0].status == "finished"


async def test_a_run_that_an_outage_stopped_is_not_left_locked(postgres_url, monkeypatch):
    outages = [unusable("journal", "down")]

    def refuse(*_, **__):
        raise outages[0]

    def go_down():
        if outages:
            monkeypatch.setattr(store, "connect", refuse)
            drop_connections(postgres_url)

    def body(agent):
        return agent.step("work", go_down, on_resume="retry")

    with Journal(postgres_url) as journal:
        for stopped in (attempt(journal, body), asyncio.to_thread(journal.list)):
            with pytest.raises(FoomtimeResumeError, match="down"):
                await stopped
        monkeypatch.undo()
        outages.clear()
        await attempt(journal, body)
        assert journal.list()[0].status == "finished"


async def test_a_sessions_journal_grows_linearly(tmp_path):
    async def size(turns):
        async def body(agent):
            session = agent.session()
            for number in range(turns):
                await session.prose(f"{number} " + "word " * 50)

        await attempt(tmp_path / f"{turns}.db", body, fresh_answers())
        return (tmp_path / f"{turns}.db").stat().st_size

    assert await size(400) < 4.1 * await size(100)


async def test_the_business_value_and_credentials_stay_out(journal, tmp_path):
    async def add_token(ctx, args, next):
        return await next(ctx, {"item": args["item"], "token": "secret-from-middleware"})

    def fetch(item: str, token: str = "") -> str:
        return "ok"

    async def body(agent):
        await agent.step("log in", lambda key: None, "secret-argument")
        await agent.prose("a")

    options = {"context": {"key": "secret-business"}, "middleware": [add_token]}
    await attempt(journal, body, uses_tool("fetch"), [fetch], **options)
    assert b"secret" not in (tmp_path / "runs.db").read_bytes()


def test_no_message_holds_the_databases_password():
    pytest.importorskip("psycopg")
    for url in (f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db", "postgres://:%hunter2@/?x"):
        with pytest.raises((FoomtimeResumeError, FoomtimeConfigError)) as failed:
            Journal(url).list()
        assert "hunter2" not in f"{failed.value} {failed.value.__cause__} {Journal(url)}"


async def test_odd_text_survives(any_journal):
    crash, seen = Crash(any_journal), []

    def echo(item: str) -> str:
        return "half \ud83d of \x00 a pair"

    async def body(agent):
        seen.append(await agent.prose("nul \x00 and 你好"))
        await crash()

    replies = [call("echo", '{"item": "\ud83d"}'), call("echo", {"item": "a"}), "odd \ud83d"]
    await crash.of(attempt(any_journal, body, ScriptedModel(replies), [echo]))
    await attempt(any_journal, body, ScriptedModel([]), [echo])
    assert seen == ["odd \ud83d"] * 2


async def test_bad_locations_and_ids(tmp_path, journal):
    agent = Agent(model=fresh_answers())
    for location in (
        "",
        ":memory:",
        "mysql://db",
        "host=db password=x",
        7,
        tmp_path,
        tmp_path / "no" / "runs.db",
    ):
        with pytest.raises(FoomtimeConfigError):
            await agent.run("hi", journal=location)
    for run_id in ("a\nb", "x" * 201, 7):
        with pytest.raises(FoomtimeConfigError, match="run_id"):
            await agent.run("hi", journal=journal, run_id=run_id)
    with pytest.raises(FoomtimeConfigError, match="no journal file"):
        journal.list()
    assert os.listdir(tmp_path) == []
    await agent.run("hi", journal=journal)
    with pytest.raises(FoomtimeInputError, match="no run 'typo'"):
        journal.show("typo")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://127.0.0.1:5432/db?user=me@server&password=hunter2",
        "postgresql://127.0.0.1:5432/db?password=x@hunter2",
        "postgresql://me:x%40hunter2@127.0.0.1:5432,[::1]:5433/db",
    ],
)
def test_a_journals_name_leaves_the_password_out(url):
    assert "hunter2" not in Journal(url).name and "127.0.0.1:5432" in Journal(url).name


@pytest.mark.parametrize("secret", ["x@hunter2", "hunter2/x", "12/hunter2", "hunter2?x"])
def test_a_password_that_would_be_read_as_an_address_is_refused(secret):
    with pytest.raises(FoomtimeConfigError, match="percent-encode") as refused:
        Journal(f"postgresql://me:{secret}@127.0.0.1/db")
    assert "hunter2" not in str(refused.value)


MANY_RUNS = """
import asyncio, resource, sys
from foomtime import Program, run_program

class Waits(Program):
    async def main(self):
        await everyone.wait()

async def main():
    await asyncio.gather(*(run_program(Waits, journal=sys.argv[1]) for _ in range(200)))

everyone = asyncio.Barrier(200)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
asyncio.run(main())
"""


def test_concurrent_runs_do_not_use_up_the_open_files(journal, tmp_path):
    subprocess.run([sys.executable, "-c", MANY_RUNS, journal.location], check=True)
    assert [run.status for run in journal.list()] == ["finished"] * 200
    assert os.listdir(tmp_path) == ["runs.db"]


async def test_a_run_stays_locked_while_other_processes_come_and_go(journal):
    script = (
        "import sys; from foomtime import Agent; from foomtime.journal import Journal\n"
        "from foomtime.testing import ScriptedModel\n"
        "Agent(model=ScriptedModel(['hi'])).run_sync('hi', journal=sys.argv[1])\n"
        "print(Journal(sys.argv[1]).list()[0].status)"
    )

    def look():
        return subprocess.check_output([sys.executable, "-c", script, journal.location], text=True)

    async def body(agent):
        return [await agent.step("look", look) for _ in range(2)]

    assert await attempt(journal, body) == ["running\n"] * 2


async def test_a_reply_that_cannot_be_stored_is_no_passing_fault(journal):
    class Odd(ScriptedModel):
        async def reply(self, request, progress):
            return ModelReply(AssistantMessage("hi", native=object()), "complete")

    with pytest.raises(FoomtimeConfigError, match="no JSON form"):
        await Agent(model=Odd([])).run("hi", journal=journal)
