"""The suite fails implementations that each have one fault, and names the rule."""

import asyncio
import subprocess
import sys
from contextlib import nullcontext, suppress

import pytest
from msgspec.structs import replace

from foomtime import (
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
)
from foomtime.harness import ModelSession, SessionTurnResult, ToolExecResult
from foomtime.models import AssistantMessage, Model, ModelReply, TokenPrice
from foomtime.testing import (
    HARNESS_CHECKS,
    MODEL_CHECKS,
    ConformanceError,
    check_harness,
    check_model,
)

CHECKS = {check.name: check for check in (*MODEL_CHECKS, *HARNESS_CHECKS)}


class Overlay:
    """`inner`, with some members replaced."""

    def __init__(self, inner, **members):
        self.__dict__.update(members, inner=inner)

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Faulty(Model):
    name = "scripted"

    def __init__(self, inner, fault):
        self.inner, self.fault = inner, fault

    async def reply(self, request, progress):
        return await self.fault(self.inner.reply, request, progress)


async def does_not_stream(send, request, progress):
    return await send(request, Overlay(progress, text=lambda text: None))


async def reports_no_usage(send, request, progress):
    return await send(request, Overlay(progress, usage=lambda *args, **options: None))


async def hides_a_cut_off(send, request, progress):
    return ModelReply((await send(request, progress)).message)


async def drops_the_system_prompt(send, request, progress):
    return await send(replace(request, system=""), progress)


async def ignores_max_tokens(send, request, progress):
    return await send(replace(request, max_tokens=4096), progress)


async def repeats_call_ids(send, request, progress):
    message = (await send(request, progress)).message
    return ModelReply(replace(message, calls=tuple(replace(c, id="x") for c in message.calls)))


async def retries_by_itself(send, request, progress):
    with suppress(FoomtimeHarnessUnavailableError):
        return await send(request, progress)
    return await send(request, progress)


async def calls_everything_an_outage(send, request, progress):
    with suppress(FoomtimeHarnessRejectedError):
        return await send(request, progress)
    raise FoomtimeHarnessUnavailableError


async def swallows_failures(send, request, progress):
    with suppress(BaseException):
        return await send(request, progress)
    return ModelReply(AssistantMessage("Half of"))


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        (does_not_stream, "streams_the_text_that_it_returns"),
        (reports_no_usage, "reports_usage_within_its_ceilings"),
        (reports_no_usage, "reports_each_request"),
        (hides_a_cut_off, "says_when_a_reply_is_cut_off"),
        (hides_a_cut_off, "runs_no_call_of_a_cut_off_reply"),
        (drops_the_system_prompt, "sends_the_whole_request"),
        (ignores_max_tokens, "sends_the_whole_request"),
        (repeats_call_ids, "gives_calls_as_they_were_written"),
        (retries_by_itself, "leaves_retries_to_the_runtime"),
        (retries_by_itself, "gives_up_after_its_retries"),
        (calls_everything_an_outage, "tells_a_rejection_from_an_outage"),
        (swallows_failures, "notices_a_stream_that_stops"),
        (swallows_failures, "stops_when_cancelled"),
        (swallows_failures, "uses_nothing_of_a_lost_reply"),
    ],
)
async def test_a_broken_model(fault, rule):
    def connect(script):
        model = Faulty(script.model(), fault)
        return nullcontext(model if CHECKS[rule] in MODEL_CHECKS else {"model": model})

    with pytest.raises(ConformanceError, match=rule):
        await CHECKS[rule](connect)


async def test_a_price_that_is_too_low():
    def connect(script):
        return nullcontext(Overlay(script.model(), price_ceiling=lambda tokens: TokenPrice(1, 1)))

    with pytest.raises(ConformanceError, match="budgets leak"):
        await CHECKS["reports_usage_within_its_ceilings"](connect)


class Forgets(ModelSession):
    async def run_turn(self, request):
        self._messages = []
        return await super().run_turn(request)


class SharesForks(ModelSession):
    def fork(self):
        return self


class IgnoresOptions(ModelSession):
    def __init__(self, options):
        super().__init__(replace(options, harness_tools=None))


class HidesCutOff(ModelSession):
    async def run_turn(self, request):
        return SessionTurnResult((await super().run_turn(request)).text)


class OneCallAtATime(ModelSession):
    async def run_turn(self, request):
        async def dispatch(calls, stop):
            return [(await request.dispatch([call], stop))[0] for call in calls]

        return await super().run_turn(Overlay(request, dispatch=dispatch))


class Backwards(ModelSession):
    async def run_turn(self, request):
        async def dispatch(calls, stop):
            return (await request.dispatch(calls[::-1], stop))[::-1]

        return await super().run_turn(Overlay(request, dispatch=dispatch))


class NeverStops(ModelSession):
    """Sends one more request, past the gate, once its turn is over."""

    async def run_turn(self, request):
        sent = []

        def gate(model, model_request):
            sent.append(model_request)
            return request.gate(model, model_request)

        try:
            return await super().run_turn(Overlay(request, gate=gate))
        finally:
            deaf = Overlay(None, text=len, usage=lambda *args, **options: None)
            await self._model.reply(sent[-1], deaf)


@pytest.mark.parametrize(
    ("harness", "rule"),
    [
        (Forgets, "keeps_a_transcript_only_in_a_session"),
        (Forgets, "passes_on_hints_and_reminders"),
        (SharesForks, "forks_apart_or_not_at_all"),
        (IgnoresOptions, "refuses_an_option_that_it_cannot_honour"),
        (HidesCutOff, "never_returns_cut_off_prose"),
        (OneCallAtATime, "refuses_a_return_written_before_its_results"),
        (Backwards, "runs_tools_in_order_and_stops_at_the_return"),
        (NeverStops, "stops_at_a_throw"),
        (NeverStops, "stops_at_max_steps"),
    ],
)
async def test_a_broken_harness(harness, rule):
    with pytest.raises(ConformanceError, match=rule):
        await CHECKS[rule](lambda s: nullcontext({"harness": harness, "model": s.model()}))


class ExecuteOnly(ModelSession):
    """Sends its own requests, and sees one call at a time."""

    uses_gate = False

    async def run_turn(self, request):
        tools = {tool.name: tool for tool in request.tools}
        progress = Overlay(None, text=len, usage=lambda usage, final: request.report_usage(usage))

        async def dispatch(calls, stop):
            unknown = ToolExecResult("No such tool.", True)
            await asyncio.sleep(0)
            return [
                await tools[call.name].execute(call.arguments) if call.name in tools else unknown
                for call in calls
            ]

        def gate(model, model_request):
            return model.reply(model_request, progress)

        return await super().run_turn(Overlay(request, gate=gate, dispatch=dispatch))


async def test_a_harness_with_only_execute_works_and_is_weaker():
    def connect(script):
        return nullcontext({"harness": ExecuteOnly, "model": script.model()})

    await CHECKS["runs_tools_in_order_and_stops_at_the_return"](connect)
    await CHECKS["passes_on_hints_and_reminders"](connect)
    await CHECKS["stops_at_a_token_cap"](connect)
    for rule in ("refuses_a_return_written_before_its_results", "counts_unknown_tools_as_misses"):
        with pytest.raises(ConformanceError, match=rule):
            await CHECKS[rule](connect, seconds=0.5)


async def test_a_subject_that_hangs_fails_in_time():
    async def hangs(send, request, progress):
        await asyncio.Event().wait()

    with pytest.raises(ConformanceError, match="did not finish"):
        await MODEL_CHECKS[0](lambda s: nullcontext(Faulty(s.model(), hangs)), seconds=0.05)


async def test_the_report_lists_only_what_failed_and_a_check_can_be_skipped():
    def connect(script):
        return nullcontext({"harness": SharesForks, "model": script.model()})

    with pytest.raises(ConformanceError, match="a fork saw the other branch") as caught:
        await check_harness(connect)
    assert caught.value.failed == ("forks_apart_or_not_at_all",)
    await check_harness(connect, skip=caught.value.failed)
    with pytest.raises(FoomtimeConfigError, match="Did you mean 'stops_at_max_steps'"):
        await check_model(connect, skip=["stops_at_max_step"])


def test_the_suite_needs_no_test_framework():
    code = "import sys, foomtime.testing; assert not {'pytest', 'unittest'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
