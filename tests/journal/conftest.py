import pytest

from foomtime.journal import Journal
from tests.journal.servers import postgres_server, postgres_url  # noqa: F401
from tests.runtime.conftest import no_task_is_left  # noqa: F401


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "runs.db", patience="400ms")


@pytest.fixture(params=["sqlite", "postgres"])
def any_journal(request, journal):
    if request.param == "sqlite":
        return journal
    return Journal(request.getfixturevalue("postgres_url"), patience="400ms")
