"""Two harnesses under one budget and one trace: a cheap model plans, and Claude Code edits.

Run it in the directory to change, with ANTHROPIC_API_KEY set:

    foomtime run two_harnesses.py "Add a greeting to hello.py" --trace run.jsonl
"""

from dataclasses import dataclass

from foomtime import Program, foom


@dataclass
class Report:
    steps: list[str]
    changed_files: list[str]
    cost_usd: float | None


@foom.config(model="anthropic/claude-haiku-5-5", max_budget_usd=2.00)
class Change(Program):
    """Plan a change to the files in the current directory, and make it."""

    async def main(self, task: str) -> Report:
        steps = await self.agent.value(list[str], f"Split this into at most three steps: {task}")
        coder = self.agent.session(
            model="claude-code/claude-sonnet-5-6",
            harness_tools=["Read", "Glob", "Grep", "Edit", "Write"],
        )
        for step in steps:
            await coder.do(f"The task is: {task}\nDo this step now: {step}")
        changed = await coder.value(list[str], "Which files did you change?")
        return Report(steps, changed, self.agent.usage.cost_usd)
