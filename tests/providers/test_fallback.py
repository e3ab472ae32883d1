import itertools
import json

import pytest

from foomtime import (
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    run_program,
    start_program,
)
from foomtime.models import FallbackModel
from tests.providers.support import CHARGE, RETURN, Till
from tests.servers import AnthropicServer, ChatServer, HttpError, Reply, ResponsesServer

pytestmark = pytest.mark.usefixtures("no_backoff")

DOWN = HttpError(503)
SERVERS = [AnthropicServer, ResponsesServer, ChatServer]


@pytest.mark.parametrize(("serve_a", "serve_b"), list(itertools.product(SERVERS, repeat=2)))
async def test_a_turn_moves_between_providers_and_each_sees_only_its_own_blocks(serve_a, serve_b):
    till = Till()
    script_a = [Reply(calls=[CHARGE], thinking="Thought of A"), DOWN, RETURN]
    script_b = [Reply(calls=[CHARGE], thinking="Thought of B")]
    with serve_a(script_a) as a, serve_b(script_b) as b:
        run = start_program(till, model=FallbackModel(a.model(), b.model()), max_budget_usd=5)
        assert await run == 5
    assert till.charges == [5, 5]
    assert b.requests[0].results == ["5"] and a.requests[-1].results == ["5", "10"]
    assert "Thought of" not in json.dumps(b.requests[0].body)
    back_at_a = json.dumps(a.requests[-1].body)
    assert "Thought of A" in back_at_a and "Thought of B" not in back_at_a
    assert run.usage.cost_usd == pytest.approx(a.billed_usd + b.billed_usd)


async def test_one_accounts_reasoning_does_not_go_to_another():
    script = [Reply(calls=[CHARGE], thinking="Sealed"), DOWN, RETURN]
    with ResponsesServer(script, api_key=None) as server:
        model = FallbackModel(server.model(api_key="sk-one"), server.model(api_key="sk-two"))
        assert await run_program(Till, model=model) == 5


async def test_a_rejection_does_not_move_on():
    with (
        AnthropicServer([HttpError(400)]) as a,
        ChatServer([RETURN]) as b,
        pytest.raises(FoomtimeHarnessRejectedError),
    ):
        await run_program(Till, model=FallbackModel(a.model(), b.model()))
    assert not b.requests


async def test_each_retry_walks_the_whole_chain_nested_ones_too():
    with AnthropicServer(lambda request: DOWN) as server:
        ids = ["claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5"]
        first, second, third = (server.model(model_id) for model_id in ids)
        model = FallbackModel(FallbackModel(first, second), third)
        with pytest.raises(FoomtimeHarnessUnavailableError):
            await run_program(Till, model=model, retries=1)
    assert [request.body["model"] for request in server.requests] == ids * 2


async def test_a_budget_needs_every_models_price_before_the_first_request():
    with AnthropicServer([RETURN]) as a, ChatServer([]) as b:
        model = FallbackModel(a.model(), b.model(price=None))
        with pytest.raises(FoomtimeConfigError, match="price"):
            await run_program(Till, model=model, max_budget_usd=1)
    assert not a.requests


@pytest.mark.parametrize(
    ("models", "says"),
    [
        ([["anthropic/a", "anthropic/b"]], "as an argument.*got list"),
        (["anthropic/a", None], "got NoneType"),
        (["claude-code/a", "anthropic/a"], "runs its own loop"),
    ],
)
def test_what_is_not_a_model_is_named(models, says):
    with pytest.raises(FoomtimeConfigError, match=says):
        FallbackModel(*models)
