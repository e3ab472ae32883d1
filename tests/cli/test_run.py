import json
import os
import signal

import pytest

from tests.cli.command import foomtime, start, wait_for, write_program

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")

TRIAGE = """
    @dataclass
    class Ticket:
        text: str

    @dataclass
    class Verdict:
        urgent: bool
        text: str = ""

    @foom.config(model=ScriptedModel([
        call("lookup", {"order": "seven"}),
        call("lookup", {"order": 7}),
        call("foom_return", {"value": {"urgent": True}}),
    ]))
    class Triage(Program):
        async def main(self, ticket: Ticket) -> Verdict:
            verdict = await self.agent.value(Verdict, ticket.text)
            return Verdict(verdict.urgent, ticket.text)

        @foom.expose(tool=True)
        def lookup(self, order: int) -> str:
            return "paid twice"
"""
GREET = """
    class Greet(Program):
        async def main(self, name: str = "world") -> str:
            return f"Hello, {name}"
"""


@pytest.fixture
def program(tmp_path):
    return lambda source: write_program(tmp_path, source)


@pytest.fixture
def main(program):
    """A program whose `main` takes no input, from the lines of its body."""
    head = "class Main(Program):\n    async def main(self):\n        "
    return lambda *lines: program(head + "\n        ".join(lines))


@pytest.mark.parametrize("way", ["argument", "after option", "file", "dash", "stdin"])
def test_the_result_is_on_stdout_however_the_input_comes(program, tmp_path, way):
    ticket = '{"text": "Größe"}'
    (tmp_path / "ticket.json").write_text(ticket, "utf-8")
    arguments = {
        "argument": [ticket],
        "after option": ["--plain", ticket],
        "file": ["@ticket.json"],
        "dash": ["-"],
        "stdin": [],
    }[way]
    stdin = ticket if way in ("dash", "stdin") else ""
    done = foomtime("run", program(TRIAGE), *arguments, stdin=stdin, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, '{"urgent":true,"text":"Größe"}\n')
    assert "3 requests" in done.stderr.splitlines()[-1]
    assert "1 repair" in done.stderr.splitlines()[-1]
    assert "Größe" not in done.stderr


@pytest.mark.parametrize(
    ("value", "options", "printed"),
    [("'a b'", [], "a b\n"), ("'a b'", ["--json"], '"a b"\n'), ("None", [], ""), ("0", [], "0\n")],
)
def test_forms_of_result(main, value, options, printed):
    done = foomtime("run", main(f"return {value}"), "--quiet", *options)
    assert (done.returncode, done.stdout, done.stderr) == (0, printed, "")


def test_a_result_with_no_json_form_is_not_lost(main):
    done = foomtime("run", main("return [range, 'kept']"))
    assert done.returncode == 2
    assert "[<class 'range'>, 'kept']" in done.stderr


def test_what_the_program_prints_goes_to_stderr(program):
    source = """
        import atexit, subprocess
        print("at import")
        atexit.register(print, "at exit")

        class Noisy(Program):
            async def main(self):
                print("in main")
                os.write(1, b"from C")
                subprocess.run([sys.executable, "-c", "print('from a child')"])
                return [1]
    """
    done = foomtime("run", program(source))
    assert done.stdout == "[1]\n"
    for text in ("at import", "in main", "from C", "from a child", "at exit"):
        assert text in done.stderr


def test_a_default_input_is_used_only_when_none_comes(program):
    assert foomtime("run", program(GREET)).stdout == "Hello, world\n"
    assert foomtime("run", program(GREET), "Ann").stdout == "Hello, Ann\n"
    assert (
        os.name != "posix" or foomtime("run", program(GREET), stdin="Bo\n").stdout == "Hello, Bo\n"
    )


def test_an_idle_stdin_does_not_hold_up_a_default_input(program):
    with start("run", program(GREET)) as process:
        assert process.wait(30) == 0
        assert process.stdout.read() == "Hello, world\n"
        assert "the default input is used" in process.stderr.read()


def test_an_agent_runs_and_keeps_its_own_listener(program):
    source = """
        helper = Agent(
            model=ScriptedModel(lambda request: request.messages[0].parts[0].upper()),
            on_event=lambda event: print("heard"),
        )
    """
    done = foomtime("run", f"{program(source)}:helper", "hi there")
    assert done.stdout == "HI THERE\n"
    assert "heard" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs an input"),
        (['{"txet": "x"}'], "text"),
        (['{"text": "x"}', "--model", "antropic/x"], "Did you mean 'anthropic/'"),
        (['{"text": "x"}', "--max-budget-usd", "-1"], "max_budget_usd must be"),
        (['{"text": "x"}', "--trace", "program.py"], "is not a trace"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(program, tmp_path, arguments, cause):
    done = foomtime("run", program(TRIAGE), "-q", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_the_models_own_error_stays_text_even_from_a_task_group(main):
    path = main(
        "thrown = call('foom_throw', {'message': 'no\\x1b[2J', 'code': 'refused'})",
        "agent = self.agent.with_options(model=ScriptedModel([thrown]))",
        "async with asyncio.TaskGroup() as group: group.create_task(agent.do('Go'))",
    )
    done = foomtime("run", path, "-q")
    assert (done.returncode, done.stderr) == (1, "error: no\\x1b[2J [refused]\n")


@pytest.mark.parametrize("error", ["KeyError('k')", "BrokenPipeError(32, 'socket')"])
def test_the_programs_own_error_shows_only_its_frames(main, error):
    done = foomtime("run", main(f"raise {error}"), "-q")
    assert done.returncode == 1
    [frame] = [line for line in done.stderr.splitlines() if line.startswith("  File")]
    assert "program.py" in frame
    assert done.stderr.splitlines()[-1].startswith(error.partition("(")[0])


def test_a_syntax_error_points_at_its_line(program):
    done = foomtime("run", program("def broken(:"))
    assert done.returncode == 1
    assert done.stderr.count("  File") == 1
    assert "SyntaxError" in done.stderr


def test_a_time_limit(main):
    done = foomtime("run", main("await asyncio.sleep(600)"), "--max-program-duration", "50ms")
    assert done.returncode == 1
    assert done.stderr.endswith("[timeout]\n")


def test_a_saved_trace_shows_the_same_run(program, tmp_path):
    trace = tmp_path / "run.jsonl"
    done = foomtime("run", program(TRIAGE), '{"text": "x"}', "--trace", trace)
    assert foomtime("trace", trace, "--plain").stdout == done.stderr


def test_the_trace_of_a_killed_run_shows(main, tmp_path):
    path = main("self.agent.scope('halfway')", "await asyncio.sleep(600)")
    with start("run", path, "--trace", tmp_path / "run.jsonl") as process:
        wait_for(process, "halfway")
        process.kill()
    done = foomtime("trace", tmp_path / "run.jsonl")
    assert done.returncode == 0
    assert "… halfway" in done.stdout
    assert "ends before the run does" in done.stderr


@posix_only
def test_ctrl_c_lets_the_program_clean_up(main, tmp_path):
    path = main(
        "try: print('ready'); await asyncio.sleep(600)",
        "finally: await asyncio.sleep(0.01); print('cleaned up')",
    )
    with start("run", path, "--trace", tmp_path / "run.jsonl") as process:
        wait_for(process, "ready")
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
        assert (process.wait(), process.stdout.read()) == (130, "")
    assert "cleaned up" in rest
    assert rest.endswith("\nInterrupted.\n")
    last = json.loads((tmp_path / "run.jsonl").read_text().splitlines()[-1])
    assert last["error_type"] == "CancelledError"


@posix_only
@pytest.mark.parametrize("thread", [True, False])
def test_ctrl_c_ends_a_run_whose_sync_tool_is_stuck(program, thread):
    source = f"""
        @tool(thread={thread})
        def stuck() -> None:
            print("ready")
            time.sleep(600)

        helper = Agent(model=ScriptedModel([call("stuck")]), tools=[stuck])
    """
    with start("run", program(source), "Go") as process:
        wait_for(process, "ready")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert "Traceback" not in process.stderr.read()


@posix_only
def test_a_closed_pipe_is_quiet(main):
    with start("run", main("return 'x' * 1_000_000"), "-q") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
