"""Each failure, on each adapter, ends in the right retry or error, with no tool run twice."""

import asyncio
import socket
import time
import traceback
from email.utils import formatdate

import pytest

from foomtime import (
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    FoomtimeTokenLimitExceededError,
    Program,
    run_program,
    start_program,
)
from foomtime.models.failures import reported_failure
from tests.providers.support import CHARGE, RETURN, Canned, Progress, Till, ask
from tests.servers import API_KEY, AnthropicServer, Call, HttpError, Reply

pytestmark = pytest.mark.usefixtures("no_backoff")

# The broken replies hold a whole, valid call, which must not run.
PASSING = {
    "429": HttpError(429, headers={"retry-after": "0"}),
    "500": HttpError(500),
    "503": HttpError(503),
    "529": HttpError(529),
    "error in mid-stream": Reply(calls=[CHARGE], fault="error"),
    "stream just stops": Reply(calls=[CHARGE], fault="stops"),
    "connection breaks": Reply(calls=[CHARGE], fault="breaks"),
    "stall": Reply(calls=[CHARGE], fault="stalls"),
}
FINAL = {
    "refusal": (Reply(calls=[CHARGE], stop="refusal"), "refusal"),
    "OpenAI quota": (HttpError(429, "You exceeded your quota", "insufficient_quota"), "quota"),
    "spend limit": (HttpError(429, "Limit", "enforced_spend_limit_reached"), "quota"),
    "empty balance": (HttpError(400, "Your credit balance is too low"), "quota"),
    "402": (HttpError(402), "quota"),
    "long prompt": (HttpError(400, "prompt is too long: 9 tokens > 8 maximum"), "context"),
    "403": (HttpError(403), "auth"),
    "400": (HttpError(400), "invalid_request"),
}


def model_for(server, failure):
    stalls = getattr(failure, "fault", None) == "stalls"
    return server.model(idle_seconds=1 if stalls else None)


@pytest.mark.parametrize("failure", PASSING.values(), ids=PASSING)
async def test_a_passing_failure_repeats_the_request_and_no_tool(serve, failure):
    till = Till()
    with serve([CHARGE, failure, RETURN]) as server:
        run = start_program(till, model=model_for(server, failure))
        assert await run == 5
    assert till.charges == [5]
    _, failed, repeated = server.requests
    assert failed.body == repeated.body
    # Only Anthropic reports input before a stream's end.
    known = server.bills if serve is AnthropicServer else [server.bills[0], server.bills[-1]]
    assert run.usage.input_tokens == sum(usage.input_tokens for _, usage in known)
    if isinstance(failure, HttpError):
        assert run.usage.cost_usd == pytest.approx(server.billed_usd)


@pytest.mark.parametrize("failure", PASSING.values(), ids=PASSING)
async def test_a_failure_that_lasts_is_raised_with_the_usage_so_far(serve, failure):
    till = Till()
    with (
        serve([CHARGE, failure, failure]) as server,
        pytest.raises(FoomtimeHarnessUnavailableError) as caught,
    ):
        await run_program(till, model=model_for(server, failure), retries=1)
    assert till.charges == [5]
    assert len(server.requests) == 3  # The SDK adds no retries of its own.
    assert caught.value.usage.input_tokens >= server.bills[0][1].input_tokens


@pytest.mark.parametrize(("failure", "reason"), FINAL.values(), ids=FINAL)
async def test_a_final_failure_is_not_retried(serve, failure, reason):
    till = Till()
    with serve([CHARGE, failure]) as server, pytest.raises(FoomtimeHarnessRejectedError) as caught:
        await run_program(till, model=server.model())
    assert caught.value.data["reason"] == reason
    assert till.charges == [5]
    assert len(server.requests) == 2
    assert caught.value.usage.cost_usd == pytest.approx(server.billed_usd)


@pytest.mark.parametrize("arguments", ['{"cents": 5', '{"cents": 5}'], ids=["cut", "looks whole"])
async def test_a_cut_off_call_is_not_run_and_the_model_is_told(serve, arguments):
    till = Till()
    cut_off = Reply(calls=[Call("charge", arguments)], stop="length")
    with serve([cut_off, CHARGE, RETURN]) as server:
        run = start_program(till, model=server.model())
        assert await run == 5
    assert till.charges == [5]
    assert "cut off" in server.requests[1].results[0]
    assert run.usage.cost_usd == pytest.approx(server.billed_usd)


class Essay(Program):
    async def main(self) -> str:
        return await self.agent.prose("Write.")


async def test_cut_off_prose_is_an_error(serve):
    with serve(["word " * 100]) as server, pytest.raises(FoomtimeTokenLimitExceededError) as caught:
        await run_program(Essay, model=server.model(), max_reply_tokens=20)
    assert caught.value.usage.output_tokens == 20


async def test_a_reply_that_a_reader_has_seen_is_not_repeated(serve):
    class Reader(Program):
        async def main(self) -> None:
            await self.agent.with_options(on_token=lambda token: None).prose("Write.")

    with (
        serve([Reply("Half", fault="error"), "Whole"]) as server,
        pytest.raises(FoomtimeHarnessUnavailableError),
    ):
        await run_program(Reader, model=server.model())
    assert len(server.requests) == 1


async def test_cancelling_a_stalled_stream_closes_the_connection(serve):
    progress, began = Progress(), asyncio.Event()
    progress.text = lambda text: began.set()
    with serve([Reply("Half", fault="stalls")]) as server:
        reply = asyncio.create_task(ask(server.model(), progress=progress))
        await began.wait()
        reply.cancel()
        with pytest.raises(asyncio.CancelledError):
            await reply
        assert await asyncio.to_thread(server.all_hung_up)
    assert not progress.final and not progress.free


async def test_cancelling_before_the_first_event_closes_the_connection(serve):
    with Canned(then_stall=True) as server:
        reply = asyncio.create_task(ask(serve.model(server)))
        while not server.requests:
            await asyncio.sleep(0.01)
        reply.cancel()
        await asyncio.wait([reply])
        assert reply.cancelled()
        assert await asyncio.to_thread(server.all_hung_up)


@pytest.mark.parametrize(
    ("status", "free"), [(400, True), (429, True), (500, True), (502, False), (504, False)]
)
async def test_only_a_request_that_was_certainly_refused_is_free(serve, status, free):
    progress = Progress()
    with serve([HttpError(status)]) as server, pytest.raises(Exception, match=str(status)):
        await ask(server.model(), progress=progress)
    assert progress.free == free


async def test_a_server_that_is_down_is_named_and_free(serve):
    progress = Progress()
    with socket.socket() as bound:  # Bound, but not listening.
        bound.bind(("127.0.0.1", 0))
        server = serve([])
        server.url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        with pytest.raises(FoomtimeHarnessUnavailableError, match=r"Cannot reach .* at 127.0.0.1"):
            await ask(server.model(), progress=progress)
    assert progress.free


async def test_retry_after_reaches_the_runtime(serve):
    slow_down = HttpError(429, headers={"retry-after": "7", "x-request-id": "req_1"})
    with serve([slow_down]) as server, pytest.raises(FoomtimeHarnessUnavailableError) as caught:
        await ask(server.model())
    assert caught.value.data == {
        "reason": "rate_limit",
        "status": 429,
        "retry_after": 7,
        "request_id": "req_1",
    }


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_forms_of_retry_after(headers, seconds):
    assert reported_failure("m", {}, 429, headers).data["retry_after"] == seconds


def test_retry_after_as_a_date():
    headers = {"retry-after": formatdate(time.time() + 1000, usegmt=True)}
    assert 900 < reported_failure("m", {}, 503, headers).data["retry_after"] <= 1000


@pytest.mark.parametrize(
    ("error", "status", "headers", "passes"),
    [
        ({}, 500, {"x-should-retry": "false"}, False),
        ({}, 400, {"x-should-retry": "true"}, True),
        ({"code": "insufficient_quota"}, 429, {"x-should-retry": "true"}, False),
        ("<html>Bad gateway</html>", 502, {}, True),
        ([{"error": {"code": 400, "message": "In a list"}}], None, {}, False),
        ({"type": "error", "error": {"type": "invalid_request_error"}}, None, {}, False),
        ({"type": "error", "error": {"type": "overloaded_error"}}, None, {}, True),
        ({"type": "error", "code": "rate_limit_exceeded"}, None, {}, True),
        ({"code": "context_length_exceeded"}, None, {}, False),
        ({"code": "image_too_large"}, None, {}, False),
        ({"type": "throttlingException"}, None, {}, True),
        ({"type": "validationException"}, None, {}, False),
        (None, None, {}, True),
    ],
)
def test_which_failures_may_pass(error, status, headers, passes):
    failure = reported_failure("m", error, status, headers)
    assert isinstance(failure, FoomtimeHarnessUnavailableError) == passes


def test_a_servers_words_stay_short_and_plain():
    message = str(reported_failure("m", {"message": "\x1b[2Jbad\n" + "x" * 10**6}, 400))
    assert message.isprintable() and len(message) < 1000


async def test_a_key_that_the_server_quotes_is_not_in_the_traceback(serve):
    key = "sk-wrong-" + "secret"
    with serve([]) as server, pytest.raises(FoomtimeHarnessRejectedError) as caught:
        await ask(server.model(api_key=key))
    assert "Check the API key" in str(caught.value)
    assert key not in "".join(traceback.format_exception(caught.value)) + repr(caught.value.data)
    assert API_KEY not in repr(server.model())


async def test_an_unknown_model_says_what_to_check(serve):
    with serve([]) as server, pytest.raises(FoomtimeHarnessRejectedError, match="model's id"):
        await ask(server.model("clod-9"))


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"<html>Sign in</html>", "text/html"),
        (b'{"ok": true}', "application/json"),
        (b"data: not JSON\n\n", "text/event-stream"),
        (b"data: [1]\n\n", "text/event-stream"),
    ],
)
async def test_an_answer_in_another_format_points_to_the_base_url(serve, body, content_type):
    with (
        Canned(body, content_type=content_type) as server,
        pytest.raises(FoomtimeHarnessRejectedError, match="Check the base URL"),
    ):
        await ask(serve.model(server))


async def test_an_error_inside_a_200_body(serve):
    body = b'{"error": {"code": 429, "message": "Busy"}}'
    with (
        Canned(body, content_type="application/json") as server,
        pytest.raises(FoomtimeHarnessUnavailableError, match="Busy"),
    ):
        await ask(serve.model(server))


async def test_a_stream_cut_inside_an_event_may_pass(serve):
    with Canned(b'data: {"type": "mess') as server, pytest.raises(FoomtimeHarnessUnavailableError):
        await ask(serve.model(server))


@pytest.mark.parametrize("error", [KeyError("mine"), TimeoutError("mine")])
async def test_a_readers_own_exception_is_left_alone(serve, error):
    def reader(text):
        raise error

    class Reader(Program):
        async def main(self) -> None:
            await self.agent.with_options(on_token=reader).prose("Write.")

    with serve(["Hello"]) as server, pytest.raises(type(error)) as caught:
        await run_program(Reader, model=server.model())
    assert caught.value is error
    assert len(server.requests) == 1
