"""The conformance scripts, played by the loopback servers."""

import json
from contextlib import contextmanager

from tests.servers import Call, HttpError, Reply

STATUSES = {"overloaded": 503, "rejected": 400}
FAULTS = {"lost": "stops", "hangs": "stalls"}


def played(script):
    """The script in the form that the servers take."""

    def answer(request):
        said = script(json.dumps(request.body, ensure_ascii=False))
        if said.ending in STATUSES:
            return HttpError(STATUSES[said.ending], headers={"retry-after": "0"})
        return Reply(
            said.text,
            [Call(call.name, call.arguments) for call in said.calls],
            stop="length" if said.ending == "cut_off" else None,
            fault=FAULTS.get(said.ending),
        )

    return answer


def model_on(server_type):
    @contextmanager
    def connect(script):
        with server_type(played(script)) as server:
            yield server.model()
        assert not server.refused

    return connect
