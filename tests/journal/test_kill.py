"""SIGKILL at seeded random points. FOOMTIME_KILLS=200 runs the long version."""

import json
import multiprocessing
import os
import random
import signal
from collections import Counter

import pytest

from foomtime.journal import Journal
from tests.journal import victim

KILLS = int(os.environ.get("FOOMTIME_KILLS", 6))
UNBROKEN = [[ticket * 3, f"refunded {ticket}", ticket] for ticket in range(victim.TICKETS)]

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["foomtime._api", "foomtime.runtime.durable.runs"])


def start(*arguments):
    process = processes.Process(target=victim.work, args=arguments)
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def ledger(folder, kind):
    lines = (folder / "ledger").read_text().splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(kind)]


def test_an_unbroken_run(tmp_path):
    assert exit_code(start(tmp_path, 0)) == 0
    assert json.loads(ledger(tmp_path, "result")[0]) == UNBROKEN


@pytest.mark.parametrize("seed", range(KILLS))
def test_killed_and_resumed(tmp_path, seed, record_property):
    point = random.Random(seed).randrange(1, victim.EVENTS - 30)
    assert exit_code(start(tmp_path, seed, point)) == -signal.SIGKILL
    journal = Journal(tmp_path / "runs.db")
    details = journal.show("desk")
    assert details.info.status == "interrupted"

    # Each refund that took place is either recorded as finished, or reported as cut off.
    paid = dict(reversed(line.split()) for line in ledger(tmp_path, "refund"))
    finished = {entry.id for entry in details.entries if entry.state == "done"}
    assert paid.keys() <= finished | {entry.id for entry in details.cut_off}
    record_property("cut_off", len(details.cut_off))
    if details.cut_off:
        before = (tmp_path / "ledger").read_text()
        assert exit_code(start(tmp_path, seed)) == 0
        assert (tmp_path / "ledger").read_text() == before
        assert journal.show("desk").info.status == "blocked"
    for entry in details.cut_off:
        if entry.id in paid:
            journal.resolve("desk", entry.id, result=f"refunded {paid[entry.id]}")
        else:
            journal.resolve("desk", entry.id, retry=True)

    asked = len(ledger(tmp_path, "request"))
    assert exit_code(start(tmp_path, -seed - 1)) == 0
    assert [json.loads(line) for line in ledger(tmp_path, "result")] == [UNBROKEN]
    refunded = Counter(line.split()[0] for line in ledger(tmp_path, "refund"))
    assert refunded == Counter(map(str, range(victim.TICKETS)))

    # Just the replies that were not recorded are bought.
    recorded = sum(entry.replies for entry in details.entries)
    assert len(ledger(tmp_path, "request")) - asked == victim.TICKETS * 4 - recorded

    # A mail that was cut off goes again, and then with the same branch's own signature.
    mails = set(ledger(tmp_path, "mail"))
    assert len(mails) == len({mail.split()[-1] for mail in mails}) == victim.TICKETS


def test_of_several_processes_on_one_run_only_one_acts(tmp_path):
    assert [exit_code(each) for each in [start(tmp_path, seed) for seed in range(4)]] == [0] * 4
    assert len(ledger(tmp_path, "request")) == victim.TICKETS * 4
    assert len(ledger(tmp_path, "refund")) == len(ledger(tmp_path, "mail")) == victim.TICKETS
    assert {json.dumps(json.loads(r)) for r in ledger(tmp_path, "result")} == {json.dumps(UNBROKEN)}
