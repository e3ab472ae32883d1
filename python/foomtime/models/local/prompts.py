"""The two prompts: one asks for the next step, the other for the answer.

They are apart because a small model that can see a tool will call it, and answers worse.
"""

from __future__ import annotations

from foomtime.models.local.engine import Prompt
from foomtime.models.local.schemas import Outline, to_json
from foomtime.models.local.transcript import Function, Step, Transcript
from foomtime.models.wire import Json

NO_CALL = " no"
_QUESTION = "Need a tool?"

_STEP_RULES = (
    "Solve each task in steps. Call a tool only if it helps and the task gives its arguments. "
    "Otherwise answer."
)
_STEP_EXAMPLES = """\
Tools:
find_book {"title": string}: Get the id of a book.
get_book {"book_id": integer}: Get a book's genre and stock.

Task: Is Emma in stock?
Need a tool? yes
Call: find_book {"title": "Emma"}
Result: 52
Need a tool? yes
Call: get_book {"book_id": 52}
Result: romance, 3 copies
Need a tool? no

Task: Who was Napoleon?
Need a tool? no

Task: Classify this message: book 8 came torn, please help.
Need a tool? yes
Call: get_book {"book_id": 8}
Result: poetry, 0 copies
Need a tool? no

Task: Write a short greeting.
Need a tool? no
"""
_DEFAULT_SYSTEM = "You are a helpful assistant."


def call_step(name: str) -> str:
    """How the step that calls a function starts. Its arguments follow."""
    return f" yes\nCall: {name} "


def step_prompt(transcript: Transcript) -> Prompt:
    """Worked examples, then the real tasks in the same form, up to the next step."""
    lines = [_STEP_EXAMPLES]
    if transcript.system:
        lines.append(f"{transcript.system}\n")
    lines += ["Tools:", *map(_signature, transcript.functions.values())]
    for task in transcript.tasks:
        lines.append(f"\nTask: {task.prompt}")
        for step in task.steps:
            lines.append(f"{_QUESTION}{call_step(step.name)}{to_json(step.arguments)}")
            lines.append(f"Result: {step.result}")
        if task.answer is not None:
            lines.append(f"{_QUESTION}{NO_CALL}\nAnswer: {task.answer}")
    return Prompt([("system", _STEP_RULES), ("user", "Go.")], "\n".join([*lines, _QUESTION]))


def answer_prompt(transcript: Transcript, schema: Json | None) -> Prompt:
    """A plain chat in which each task comes with what its calls found."""
    system = [transcript.system] if transcript.system else []
    form = [] if schema is None else [f"Answer in JSON: {Outline(schema)}"]
    if len(transcript.tasks) == 1:
        # Up here, turns of one type read the form once. A session's turns share its history.
        system, form = system + form, []
    messages = [("system", "\n\n".join(system) or _DEFAULT_SYSTEM)]
    asked: list[str] = []
    for task in transcript.tasks:
        findings = list(map(_finding, task.steps))
        if findings and schema is None and task is transcript.task:
            # Free to write anything, a chat model says that it has no way to look things up.
            asked += [*findings, f"Use the results above to reply to this: {task.prompt}"]
        else:
            asked += [task.prompt, *findings]
        if task.answer:
            messages += [("user", "\n\n".join(asked)), ("assistant", task.answer)]
            asked = []
    for rejection in transcript.task.rejections:
        messages += [("user", "\n\n".join(asked + form)), ("assistant", rejection.answer)]
        asked = [rejection.reason]
    return Prompt([*messages, ("user", "\n\n".join(asked + form))])


def _signature(function: Function) -> str:
    description = " ".join(function.description.split())
    parameters = {key: value for key, value in function.parameters.items() if key != "description"}
    return f"{function.name} {Outline(parameters)}: {description}".removesuffix(": ")


def _finding(step: Step) -> str:
    return f"{step.name}({to_json(step.arguments)}) returned: {step.result}"
