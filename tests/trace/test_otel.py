import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from foomtime import Program, ToolError, foom, run_program
from foomtime.testing import ScriptedModel, call
from foomtime.trace.otel import OpenTelemetryListener
from tests.trace.samples import T, every_event


class Backend:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    def listener(self, **options):
        return OpenTelemetryListener(self.tracers, self.meters, **options)

    def take(self, events, **options):
        listener = self.listener(**options)
        for event in events:
            listener(event)
        return {span.name: span for span in self.exporter.get_finished_spans()}

    def everything(self):
        spans = [span.to_json() for span in self.exporter.get_finished_spans()]
        return "".join(spans) + self.reader.get_metrics_data().to_json()


@pytest.fixture
def backend(caplog):
    yield Backend()
    assert not caplog.get_records("call"), "the SDK complained, or the listener raised"


class Support(Program):
    async def main(self, text: str) -> str:
        self.agent.scope("notes").log(f"got {text}")
        answer = await self.agent.value(str, text)
        raise ValueError(answer)

    @foom.expose(tool=True)
    async def lookup(self, key: str) -> str:
        await asyncio.sleep(0)
        if key == "SECRET-bad":
            raise ToolError("SECRET-refusal")
        return "SECRET-result"


def support_model():
    replies = [
        ["SECRET-text", call("SECRET-name")],
        call("lookup", {"SECRET-key": 1}),
        call("lookup", {"key": "SECRET-bad"}),
        call("lookup", {"key": "SECRET-argument"}),
        call("foom_return", {"value": "SECRET-answer"}),
    ]
    return ScriptedModel(lambda request: replies[request.step])


async def run_support(listener):
    with pytest.raises(ValueError, match="SECRET-answer"):
        await run_program(Support, "SECRET-prompt", model=support_model(), on_event=listener)


def test_spans_follow_the_conventions(backend):
    spans = backend.take(every_event())
    names = {span.context.span_id: name for name, span in spans.items()}
    assert {name: span.parent and names[span.parent.span_id] for name, span in spans.items()} == {
        "invoke_workflow Triage": None,
        "tickets": "invoke_workflow Triage",
        "invoke_agent value": "tickets",
        "chat claude-x": "invoke_agent value",
        "execute_tool lookup": "invoke_agent value",
    }
    chat = spans["chat claude-x"]
    assert chat.kind is SpanKind.CLIENT
    assert (chat.start_time, chat.end_time) == ((T + 2) * 1e9, (T + 3) * 1e9)
    assert dict(chat.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-x",
        "gen_ai.response.finish_reasons": ("complete",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 80,
        "gen_ai.usage.reasoning.output_tokens": 5,
        "foomtime.request.cost_usd": 0.001,
    }
    program = spans["invoke_workflow Triage"]
    assert program.status.status_code is StatusCode.ERROR
    assert program.attributes["error.type"] == "ValueError"
    assert program.attributes["foomtime.usage.cost_usd"] == 0.002
    assert spans["execute_tool lookup"].attributes["gen_ai.tool.call.id"] == "c1"
    assert spans["tickets"].attributes["foomtime.annotation.count"] == 2


def test_every_gen_ai_attribute_is_a_registered_one(backend):
    spans = backend.take(every_event(), include_content=True).values()
    used = {name for span in spans for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {name for name in vars(gen_ai_attributes).values() if isinstance(name, str)}


def test_tokens_are_counted_once_in_spans_and_in_metrics(backend):
    backend.take(every_event())
    spans = backend.exporter.get_finished_spans()
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == 200
    [scope] = backend.reader.get_metrics_data().resource_metrics[0].scope_metrics
    sums = {m.name: [round(point.sum, 3) for point in m.data.data_points] for m in scope.metrics}
    assert sums == {
        "gen_ai.client.token.usage": [200, 40],
        "gen_ai.client.operation.duration": [1.9],
    }


async def test_no_content_leaves_by_default(backend):
    backend.take(every_event("SECRET"))
    await run_support(backend.listener())
    assert "execute_tool lookup" in backend.everything()
    assert "SECRET" not in backend.everything()


async def test_content_leaves_when_asked_for(backend):
    await run_support(backend.listener(include_content=True))
    for kind in ("prompt", "argument", "result", "refusal", "answer", "key", "name"):
        assert f"SECRET-{kind}" in backend.everything()
    turn = backend.take([])["invoke_agent value"]
    assert json.loads(turn.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "SECRET-prompt"}]}
    ]


async def test_concurrent_runs_each_join_their_callers_trace(backend):
    listener, tracer = backend.listener(), backend.tracers.get_tracer("web")

    async def handle():
        with tracer.start_as_current_span("request") as request:
            await run_support(listener)
        return request.context.trace_id

    trace_ids = await asyncio.gather(handle(), handle())
    found = [span.context.trace_id for span in backend.exporter.get_finished_spans()]
    assert set(found) == set(trace_ids)
    assert found.count(trace_ids[0]) == found.count(trace_ids[1]) == 11


def test_without_the_extra_the_error_names_it():
    code = "import sys; sys.modules['opentelemetry'] = None; import foomtime.trace.otel"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "'otel' extra" in done.stderr
