from foomtime import FoomtimeHarnessUnavailableError, Program, foom
from foomtime.testing import call
from foomtime.trace import Annotation, Log, Repair, Retry, SpanEnd, SpanStart, Token
from tests.runtime.support import play, ret


class Traced(Program):
    @foom.expose(tool=True)
    @foom.config(thinking="low")
    async def draft(self, n: int) -> str:
        return await self.agent.prose("inner", label="drafting")


async def test_the_stream_of_one_run():
    async def body(agent):
        with agent.scope("ticket") as scope:
            scope.annotate(id=7)
            scope.log("starting", "debug")
            return await scope.value(int, "Go")

    events = []
    outage = FoomtimeHarnessUnavailableError("busy", retry_after=0)
    script = [outage, call("draft", {}), call("draft", {"n": "1"}), ["a", "b"], ret(1)]
    await play(body, script, Traced, on_event=events.append)

    def of(kind):
        return [event for event in events if isinstance(event, kind)]

    starts = of(SpanStart)
    assert [(e.kind, e.name) for e in starts] == [
        ("program", "Played"),
        ("scope", "ticket"),
        ("turn", "value"),
        ("method", "draft"),
        ("turn", "drafting"),
    ]
    assert [e.parent for e in starts] == [None, *(e.span for e in starts[:-1])]
    assert [e.span for e in of(SpanEnd)] == [e.span for e in reversed(starts)]
    assert [e.usage.calls for e in of(SpanEnd)] == [1, 1, 4, 4, 4]
    assert [e.channel for e in of(Repair)] == ["args", "local"]
    assert [e.text for e in of(Token)] == ["a", "b"]
    assert [(e.attempt, e.error) for e in of(Retry)] == [(1, "busy")]
    assert (of(Annotation)[0].attributes, of(Log)[0].message) == ({"id": 7}, "starting")


async def test_a_listener_that_raises_does_not_break_the_run(caplog):
    text, _ = await play(lambda a: a.prose("Go"), ["ok"], on_event=lambda event: 1 / 0)
    assert text == "ok"
    assert len(caplog.records) == 1
