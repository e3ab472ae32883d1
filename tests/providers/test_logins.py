import logging
from base64 import b64encode

import pytest

from foomtime import Agent, FoomtimeConfigError, FoomtimeHarnessRejectedError
from foomtime.models.openai import ChatModel
from tests.servers import ChatServer

LOGIN = b64encode(b"user:s3cret word").decode()


async def test_a_password_in_the_url_is_sent_but_never_logged_or_quoted(caplog):
    caplog.set_level(logging.INFO)
    with ChatServer([]) as server:  # it refuses the login, and quotes it
        url = server.url.replace("://", "://user:s3cret%20word@") + "/v1"
        with pytest.raises(FoomtimeHarnessRejectedError) as raised:
            await Agent(model=ChatModel("m", base_url=url)).run("Go")
        with pytest.raises(FoomtimeConfigError, match="one of them"):
            await Agent(model=ChatModel("m", base_url=url, api_key="key")).run("Go")
    assert LOGIN in server.refused[0]
    assert "HTTP Request" in caplog.text
    seen = f"{caplog.text} {raised.value!r} {raised.value.data} {raised.value.__context__!r}"
    assert "s3cret" not in seen and LOGIN not in seen
