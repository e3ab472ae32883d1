"""Real workers, as processes, on a real Temporal and a real Postgres."""

import asyncio
import signal
import subprocess
import uuid

import pytest

from foomtime import (
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeInputError,
    FoomtimeResumeError,
    FoomtimeSuspendedError,
)
from foomtime.testing import ScriptedModel
from tests.cli.command import foomtime, start
from tests.distributed import programs
from tests.distributed.programs import Blocks, Fails, Job, Lingers, Pauses, Report, Slips, desk
from tests.journal.servers import postgres_server, postgres_url, temporal_address  # noqa: F401
from tests.journal.support import until

pytestmark = pytest.mark.timeout(120)


class Cluster:
    def __init__(self, client, address, folder):
        self.client = client
        self.path = folder
        self.folder = str(folder)
        self.flags = ["--journal", client.journal.location, "--temporal", address]
        self.workers = {}

    def add_workers(self, count, *flags):
        queue = ["--task-queue", self.client.task_queue]
        for _ in range(count):
            worker = start(
                "worker", programs.__file__, *self.flags, *queue, *flags, stdout=None, stderr=None
            )
            self.workers[worker.pid] = worker

    def who_did(self, what):
        ledger = self.path / "ledger"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [int(line.split()[1]) for line in lines if line.split()[0] == what]

    async def worker_that(self, what, count=1):
        await until(lambda: len(self.who_did(what)) >= count)
        return self.workers[self.who_did(what)[count - 1]]

    def release(self):
        (self.path / "go").touch()

    async def workflow(self):
        query = f"TaskQueue = '{self.client.task_queue}'"
        while True:
            async for found in self.client.temporal.list_workflows(query):
                return self.client.temporal.get_workflow_handle(found.id)
            await asyncio.sleep(0.1)


@pytest.fixture
async def cluster(postgres_url, temporal_address, tmp_path):  # noqa: F811
    from foomtime.distributed import connect

    client = await connect(temporal_address, journal=postgres_url, task_queue=uuid.uuid4().hex)
    cluster = Cluster(client, temporal_address, tmp_path)
    yield cluster
    for worker in cluster.workers.values():
        worker.kill()
        worker.communicate()


async def test_another_worker_takes_over_from_a_killed_one(cluster):
    cluster.add_workers(2)
    run = await cluster.client.submit(Pauses, Job(cluster.folder, "x" * 5_000_000))
    killed = await cluster.worker_that("waiting")
    killed.kill()
    cluster.release()
    assert await run == Report(["first", "second"], 5_000_000)
    assert cluster.who_did("first") == [killed.pid]
    assert cluster.who_did("second") == list(cluster.workers.keys() - {killed.pid})
    history = await (await cluster.workflow()).fetch_history()
    assert len(history.to_json()) < 20_000


async def test_a_worker_that_is_frozen_and_thawed_does_nothing_more(cluster):
    cluster.add_workers(2)
    run = await cluster.client.submit(Pauses, Job(cluster.folder))
    frozen = await cluster.worker_that("waiting")
    frozen.send_signal(signal.SIGSTOP)
    successor = await cluster.worker_that("waiting", 2)
    cluster.release()
    frozen.send_signal(signal.SIGCONT)
    assert await run == Report(["first", "second"], 0)
    await cluster.worker_that("left", 2)
    frozen.terminate()
    await asyncio.to_thread(frozen.wait)
    assert cluster.who_did("second") == [successor.pid] != [frozen.pid]
    assert (await run.show()).info.status == "finished"


async def test_a_cancelled_run_stops_and_can_be_resumed(cluster):
    cluster.add_workers(2)
    run = await cluster.client.submit(Pauses, Job(cluster.folder))
    await cluster.worker_that("waiting")
    await run.cancel()
    with pytest.raises(FoomtimeCancelledError):
        await run
    assert cluster.who_did("left") and not cluster.who_did("second")
    cluster.release()
    await run.resume()
    assert await run == Report(["first", "second"], 0) and len(cluster.who_did("first")) == 1


async def test_an_effect_that_died_with_its_worker_waits_for_a_person(cluster):
    cluster.add_workers(2)
    run = await cluster.client.submit(Lingers, cluster.folder)
    (await cluster.worker_that("began")).kill()
    with pytest.raises(FoomtimeResumeError, match="cut off") as blocked:
        await run
    await run.resolve(blocked.value.entries[0].id, result="checked")
    assert await run == "checked!" and len(cluster.who_did("began")) == 1


async def test_a_worker_that_is_told_to_stop_finishes_its_effects_and_hands_over(cluster):
    cluster.add_workers(2)
    run = await cluster.client.submit(Lingers, cluster.folder)
    leaving = await cluster.worker_that("began")
    leaving.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        await asyncio.to_thread(leaving.wait, 3)
    cluster.release()
    assert await run == "ended!"
    assert cluster.who_did("ended") == [leaving.pid] != cluster.who_did("!")
    assert await asyncio.to_thread(leaving.wait) == 0


async def test_a_run_that_waits_for_approval_holds_no_worker(cluster):
    cluster.add_workers(1, "--max-runs", "1")
    runs = [await cluster.client.submit(desk, cluster.folder) for _ in range(4)]
    calls = []
    for run in runs:
        with pytest.raises(FoomtimeSuspendedError) as suspended:
            await run
        calls.append(suspended.value.pending[0].call_id)

    await runs[0].approve(calls[0])
    await runs[1].deny(calls[1], reason="Fraud.")
    await runs[2].cancel()
    assert foomtime("runs", "approve", runs[3].run_id, calls[3], *cluster.flags).returncode == 0
    assert await runs[0] == await runs[3] == "refunded"
    assert (await runs[1]).endswith("Fraud.")
    await runs[2].approve(calls[2])
    with pytest.raises(FoomtimeCancelledError):
        await runs[2]
    assert len(cluster.who_did("refunded")) == 2


async def test_blocking_code_keeps_its_run_and_an_error_is_not_retried(cluster, tmp_path):
    cluster.add_workers(1)
    (other := tmp_path / "other").mkdir()
    blocking = await cluster.client.submit(Blocks, cluster.folder)
    failing = await cluster.client.submit(Fails, str(other), run_id="fails")
    with pytest.raises(FoomtimeError, match="KeyError: 'go'"):
        await failing
    with pytest.raises(FoomtimeConfigError, match="no Missing"):
        await (await cluster.client.submit("Missing"))
    with pytest.raises(FoomtimeInputError):
        await (await cluster.client.submit("Pauses", {"folder": []}))
    await blocking
    assert len(cluster.who_did("began")) == (other / "ledger").read_text().count("began") == 1

    (other / "go").touch()
    assert await (await cluster.client.submit(Fails, str(other), run_id="fails")) == "mended"


async def test_what_cannot_be_submitted(cluster, tmp_path):
    from foomtime.distributed import connect

    client = cluster.client
    await client.submit(Fails, "a", run_id="once")
    with pytest.raises(FoomtimeResumeError, match="another program or input"):
        await client.submit(Fails, "b", run_id="once")
    with pytest.raises(FoomtimeInputError):
        await client.submit(Pauses, {"folder": []})
    with pytest.raises(FoomtimeConfigError, match="cannot travel"):
        await client.submit(desk, "hi", model=ScriptedModel([]))
    with pytest.raises(FoomtimeConfigError, match="postgresql://"):
        await connect(cluster.flags[-1], journal=tmp_path / "runs.db")
    assert [run.status for run in client.journal.list()] == ["queued"]


async def test_an_attempt_that_cannot_write_is_retried(cluster):
    def rename(old, new):
        statement = f"ALTER TABLE {old} RENAME TO {new}"
        cluster.client.journal.transact("write", lambda _, database: database.change(statement))

    cluster.add_workers(1)
    run = await cluster.client.submit(Pauses, Job(cluster.folder))
    await cluster.worker_that("waiting")
    rename("foomtime_batches", "away")
    cluster.release()
    workflow = await cluster.workflow()
    while (await workflow.describe()).raw_description.pending_activities[0].attempt < 3:
        await asyncio.sleep(0.1)
    assert not cluster.who_did("second")
    rename("away", "foomtime_batches")
    assert await run == Report(["first", "second"], 0) and len(cluster.who_did("first")) == 1


async def test_a_program_that_raises_a_base_exception_is_not_retried(cluster):
    from temporalio.client import WorkflowFailureError

    cluster.add_workers(1)
    for kind, name in (("cancel", "CancelledError"), ("interrupt", "KeyboardInterrupt")):
        with pytest.raises(FoomtimeError, match=name):
            await (await cluster.client.submit(Slips, kind))
    async for workflow in cluster.client.temporal.list_workflows(
        f"TaskQueue = '{cluster.client.task_queue}'"
    ):
        with pytest.raises(WorkflowFailureError):
            await cluster.client.temporal.get_workflow_handle(workflow.id).result()


async def test_a_workers_options_apply_once_to_each_attempt(cluster):
    from foomtime.distributed import serve

    model = ScriptedModel(programs.reply)
    worker = serve(cluster.client, [desk], system_prompt="Be brief.", model=model, max_steps=5)
    serving = asyncio.create_task(worker)
    try:
        run = await cluster.client.submit(desk, cluster.folder, max_steps=9)
        with pytest.raises(FoomtimeSuspendedError) as suspended:
            await run
        await run.approve(suspended.value.pending[0].call_id)
        assert await run == "refunded"
    finally:
        serving.cancel()
        await asyncio.wait([serving])
    assert [request.system for request in model.requests] == ["Be brief."] * 2
    assert cluster.client.journal.row(run.run_id).start.options == {"max_steps": 9}
