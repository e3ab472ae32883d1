"""Events as OpenTelemetry spans and metrics, after the GenAI semantic conventions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from foomtime.content import sendable
from foomtime.extras import import_extra
from foomtime.schema import dump_json
from foomtime.trace.events import (
    Annotation,
    Event,
    Log,
    Repair,
    RequestEnd,
    Retry,
    SpanEnd,
    SpanStart,
    ToolAnswered,
)
from foomtime.trace.file import attribute_json
from foomtime.usage import AgentUsage, UsageDelta

if TYPE_CHECKING:
    from opentelemetry import metrics, trace
else:
    metrics = import_extra("opentelemetry.metrics", "otel")
    trace = import_extra("opentelemetry.trace", "otel")

# kind: the operation, and the attribute that holds the span's name
_OPERATIONS = {
    "program": ("invoke_workflow", "gen_ai.workflow.name"),
    "turn": ("invoke_agent", "gen_ai.agent.name"),
    "method": ("execute_tool", "gen_ai.tool.name"),
}
_TOKEN_ATTRIBUTES = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
    "cached_input_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_creation.input_tokens",
}
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECOND_BUCKETS = [0.01 * 2**power for power in range(14)]


class OpenTelemetryListener:
    """A listener that reports runs to OpenTelemetry. One can serve any number of runs at once.

    The providers default to the global ones. Prompts, arguments, results, hints, log text and
    exception text are left out unless `include_content` is set.
    """

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        include_content: bool = False,
    ) -> None:
        self._include_content = include_content
        self._tracer = trace.get_tracer("foomtime", tracer_provider=tracer_provider)
        meter = metrics.get_meter("foomtime", meter_provider=meter_provider)
        self._token_usage = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens used by a model request",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "Duration of a model request",
            explicit_bucket_boundaries_advisory=_SECOND_BUCKETS,
        )
        self._open: dict[int, trace.Span] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, SpanStart):
            self._start(event)
            return
        span = self._open.get(event.span)
        if span is None:
            return
        match event:
            case SpanEnd():
                del self._open[event.span]
                self._end(span, event)
            case RequestEnd():
                self._request(span, event)
            case Annotation():
                span.set_attributes(self._annotations(event))
            case Repair():
                self._note(span, event, "repair", {"channel": event.channel}, hint=event.hint)
            case Retry():
                facts = {"model": event.model, "attempt": event.attempt, "delay": event.delay}
                self._note(span, event, "retry", facts, error=event.error)
            case Log():
                self._note(span, event, "log", {"level": event.level}, message=event.message)
            case ToolAnswered() if event.is_error or self._include_content:
                # The name in a failed call may be the model's invention, so it counts as content.
                facts = {"gen_ai.tool.call.id": event.call_id, "is_error": event.is_error}
                self._note(span, event, "tool_result", facts, name=event.name, result=event.content)

    def _start(self, event: SpanStart) -> None:
        name = event.name
        attributes: dict[str, Any] = {
            "foomtime.span.kind": event.kind,
            "foomtime.run.id": event.run_id,
            "gen_ai.tool.call.id": event.call_id,
        }
        if event.kind in _OPERATIONS:
            operation, name_attribute = _OPERATIONS[event.kind]
            name = f"{operation} {event.name}"
            attributes |= {"gen_ai.operation.name": operation, name_attribute: event.name}
        if event.model is not None:
            attributes |= _model_attributes(event.model)
        if self._include_content and event.input is not None:
            if event.kind == "method":
                attributes["gen_ai.tool.call.arguments"] = event.input
            else:
                attributes["gen_ai.input.messages"] = _messages("user", event.input)
        parent = None if event.parent is None else self._open.get(event.parent)
        span = self._tracer.start_span(
            sendable(name),
            trace.set_span_in_context(parent) if parent is not None else None,
            attributes=_exportable(attributes),
            start_time=_nanoseconds(event.time),
        )
        self._open[event.span] = span

    def _end(self, span: trace.Span, event: SpanEnd) -> None:
        # Not under gen_ai.usage, which backends add up over all the spans of a trace.
        attributes = _usage_attributes("foomtime.usage", event.usage)
        attributes["foomtime.usage.cost_usd"] = event.usage.cost_usd
        if self._include_content and event.output is not None:
            messages = _messages("assistant", event.output, finish_reason="stop")
            attributes["gen_ai.output.messages"] = messages
        span.set_attributes(_exportable(attributes))
        self._finish(span, event.time, event.error_type, event.error)

    def _request(self, turn: trace.Span, event: RequestEnd) -> None:
        usage = event.usage
        ended = usage.ended_at or event.time
        started = usage.started_at or ended
        identity = _exportable({"gen_ai.operation.name": "chat"} | _model_attributes(event.model))
        attributes = identity | _usage_attributes("gen_ai.usage", usage)
        attributes["foomtime.request.cost_usd"] = usage.cost_usd
        attributes["gen_ai.response.finish_reasons"] = [event.stop] if event.stop else None
        span = self._tracer.start_span(
            f"chat {identity['gen_ai.request.model']}",
            trace.set_span_in_context(turn),
            trace.SpanKind.CLIENT,
            _exportable(attributes),
            start_time=_nanoseconds(started),
        )
        self._finish(span, ended, event.error_type, None)
        failure = _exportable({"error.type": event.error_type})
        self._duration.record(max(0.0, ended - started), identity | failure)
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if count is not None:
                self._token_usage.record(count, identity | {"gen_ai.token.type": kind})

    def _finish(
        self, span: trace.Span, time: float, error_type: str | None, error: str | None
    ) -> None:
        if error_type is not None:
            span.set_attribute("error.type", error_type)
            description = sendable(error) if self._include_content and error else None
            span.set_status(trace.StatusCode.ERROR, description)
        span.end(_nanoseconds(time))

    def _note(
        self, span: trace.Span, event: Event, what: str, facts: dict[str, Any], /, **content: str
    ) -> None:
        attributes = facts | content if self._include_content else facts
        span.add_event(f"foomtime.{what}", _exportable(attributes), _nanoseconds(event.time))

    def _annotations(self, event: Annotation) -> dict[str, Any]:
        attributes = {}
        for name, value in event.attributes.items():
            if isinstance(value, (str, bool, int, float)):
                attributes[f"foomtime.annotation.{name}"] = value
            elif self._include_content:
                attributes[f"foomtime.annotation.{name}"] = attribute_json(value)
        return _exportable(attributes)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def _model_attributes(model: str) -> dict[str, Any]:
    provider, _, model_id = model.partition("/")
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": model_id or provider}


def _usage_attributes(prefix: str, usage: AgentUsage | UsageDelta) -> dict[str, Any]:
    return {f"{prefix}.{name}": getattr(usage, field) for field, name in _TOKEN_ATTRIBUTES.items()}


def _messages(role: str, text: str, **fields: str) -> str:
    parts = [{"type": "text", "content": sendable(text)}]
    return dump_json([{"role": role, "parts": parts, **fields}])


def _exportable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Without what is unknown, and without the lone surrogates that would lose a whole batch."""
    return {
        name: sendable(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }
