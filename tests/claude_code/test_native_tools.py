"""Claude Code's own tools, skills, plugins and settings: only what the program lists."""

import json

import pytest

from foomtime import FoomtimeConfigError, FoomtimeThrowError, MaxStepsExceededError
from foomtime.trace.events import ToolAnswered, ToolCalled
from tests.claude_code.cli import claude_code, require_cli
from tests.claude_code.programs import ask, counter, run
from tests.servers import Call, Reply

require_cli()

from foomtime.harness.claude_code import ClaudeCode  # noqa: E402

SHELL = {"PATH": "/usr/bin:/bin"}


def write(path, content="hello"):
    return Call("Write", {"file_path": str(path), "content": content})


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("project_settings", [False, True])
async def test_settings_load_only_when_asked_for(project_settings):
    add, _ = counter()
    with claude_code([Call("add", {"a": 1}), "Done."]) as server:
        for name, root in (("user", server.home), ("project", server.work)):
            hook = {"type": "command", "command": f"echo > {server.work}/{name}-hook"}
            hooks = {"hooks": {"SessionStart": [{"hooks": [hook]}]}}
            put(root / ".claude/settings.json", json.dumps(hooks))
            put(root / ".claude/CLAUDE.md", f"{name}-memory")
        await ask(tools=[add], harness=ClaudeCode(env=SHELL, project_settings=project_settings))
        ran = [path.name for path in server.work.glob("*-hook")]
    sent = json.dumps(server.requests[-1].body)
    assert "user-memory" not in sent and ("project-memory" in sent) == project_settings
    assert ran == ["project-hook"] * project_settings


async def test_an_unlisted_tool_does_not_run():
    with claude_code([write("new.txt"), "Done."]) as server:
        await ask(harness_tools=["Read"])
        assert not (server.work / "new.txt").exists()
    assert {tool["name"] for tool in server.requests[0].body["tools"]} == {"Read", "foom_throw"}


async def test_file_tools_stay_in_the_working_directory_and_are_traced():
    events = []

    def script(request):
        paths = [server.work / "new.txt", server.home / "private.txt"]
        reads = [Call("Read", {"file_path": str(path)}) for path in paths]
        return [[write(paths[0]), write(server.home / "new.txt")], reads, "Done."][request.step]

    with claude_code(script) as server:
        put(server.home / "private.txt", "PRIVATE")
        await ask(harness_tools=["Read", "Write"], on_event=events.append)
        assert (server.work / "new.txt").read_text() == "hello"
        assert not (server.home / "new.txt").exists()
    assert "PRIVATE" not in json.dumps(server.requests[-1].body)
    assert [e.name for e in events if isinstance(e, ToolCalled)] == ["Write"] * 2 + ["Read"] * 2
    answers = sorted((e.name, e.is_error) for e in events if isinstance(e, ToolAnswered))
    assert answers == [("Read", False), ("Read", True), ("Write", False), ("Write", True)]


async def test_a_rule_narrows_the_shell():
    calls = [Call("Bash", {"command": command}) for command in ("mkdir made", "touch denied")]
    with claude_code([calls, "Done."]) as server:
        await ask(harness=ClaudeCode(env=SHELL), harness_tools=["Bash(mkdir *)"])
        assert (server.work / "made").exists() and not (server.work / "denied").exists()


async def test_our_calls_and_its_own_run_in_order_and_an_early_return_is_refused():
    seen = []

    def look() -> None:
        seen.append((server.work / "new.txt").exists())

    def script(request):
        first = [Call("look"), write(server.work / "new.txt"), Call("look")]
        return [*first * (request.step == 0), Call("foom_return", {"value": request.step})]

    with claude_code(script) as server:
        assert await run(lambda a: a.value(int, "Go."), [look], harness_tools=["Write"]) == 1
    assert seen == [False, True]


async def test_its_own_tools_do_not_run_after_the_turn_ends_or_from_a_failed_reply():
    def script(request):
        call = write(server.work / "new.txt")
        if len(server.requests) == 1:
            return Reply(calls=[call], stop="length")
        if len(server.requests) == 2:
            return Reply(calls=[call], fault="stops")
        return [Call("foom_throw", {"message": "No."}), call]

    with claude_code(script) as server:
        with pytest.raises(FoomtimeThrowError):
            await ask(harness_tools=["Write"])
        assert not (server.work / "new.txt").exists()


async def test_max_steps_counts_replies_that_use_only_its_own_tools():
    call = Call("Glob", {"pattern": "*"})
    with claude_code(lambda _: call) as server, pytest.raises(MaxStepsExceededError):
        await ask(harness_tools=["Glob"], max_steps=3)
    assert len(server.requests) == 3


async def test_a_subagent_is_billed_and_cannot_end_the_turn():
    def script(request):
        if "SUBTASK" in request.prompt:
            return "Sub done." if request.step else Call("foom_return", {"value": 1})
        task = {"description": "Help", "prompt": "SUBTASK", "subagent_type": "general-purpose"}
        return Call("foom_return", {"value": 2}) if request.step else Call("Agent", task)

    async def body(agent):
        return await agent.value(int, "Go."), agent.usage

    with claude_code(script) as server:
        value, usage = await run(body, harness_tools=["Agent"])
    assert (value, len(server.requests)) == (2, 4)
    assert usage.cost_usd == pytest.approx(server.billed_usd)


async def test_only_the_listed_skills_of_a_plugin_load():
    calls = [Call("Skill", {"skill": f"kit:{name}"}) for name in ("listed", "other")]
    with claude_code([calls, "Done."]) as server:
        plugin = server.home / "kit"
        put(plugin / ".claude-plugin/plugin.json", '{"name": "kit"}')
        for name in ("listed", "other"):
            text = f"---\nname: {name}\ndescription: A skill.\n---\nBODY OF {name}"
            put(plugin / "skills" / name / "SKILL.md", text)
        await ask(plugins=[str(plugin)], skills=["kit:listed"])
    assert "kit:listed" in json.dumps(server.requests[0].body)
    sent = json.dumps(server.requests[-1].body)
    assert "BODY OF listed" in sent and "BODY OF other" not in sent


async def test_an_unknown_skill_is_an_error():
    with claude_code(["Done."]), pytest.raises(FoomtimeConfigError, match="no skill 'missing'"):
        await ask(skills=["missing"])


async def test_the_coding_prompt_comes_before_the_programs():
    with claude_code(["Done."] * 2) as server:
        for harness in (ClaudeCode(), ClaudeCode(coding_prompt=True)):
            await ask(harness=harness, system_prompt="OURS")
    plain, coding = ("".join(b["text"] for b in r.body["system"]) for r in server.requests)
    assert "OURS" in plain and coding.index("OURS") > len(plain) + 500
