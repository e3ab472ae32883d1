"""What mypy and pyright must infer for pipelines and workflows. Checked, never run.

Each `type: ignore` marks a mistake that both must report.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=error

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, assert_type

from foomtime import (
    Agent,
    AgentResult,
    JsonOutputParser,
    ModelRunnable,
    Program,
    Prompt,
    PromptTemplate,
    Runnable,
    RunnableLambda,
    RunnableMap,
    RunnableParallel,
    RunnablePassthrough,
    Schema,
    StringOutputParser,
    Workflow,
    WorkflowError,
    WorkflowResumeState,
    WorkflowRunResult,
    WorkflowStep,
    as_runnable,
)
from foomtime.testing import ScriptedModel


@dataclass
class Ticket:
    text: str


@dataclass
class Verdict:
    urgent: bool


class Triage(Program):
    async def main(self, ticket: Ticket) -> Verdict:
        return await self.agent.value(Verdict, ticket.text)


class Shout(Runnable[str, str]):
    async def invoke(self, text: str) -> str:
        return text.upper()


def count(text: str) -> int:
    return len(text)


async def fetch(number: int) -> Ticket:
    return Ticket(str(number))


def text_of(ticket: Ticket) -> str:
    return ticket.text


def is_urgent(verdict: Verdict) -> bool:
    return verdict.urgent


counter = RunnableLambda(count)
fetcher = RunnableLambda(fetch)
model = ModelRunnable("anthropic/any")
prompt = PromptTemplate("Judge {text}")


def functions() -> None:
    assert_type(counter, RunnableLambda[str, int])
    assert_type(fetcher, RunnableLambda[int, Ticket])
    assert_type(RunnableLambda(count, thread=True), RunnableLambda[str, int])
    assert_type(counter.pipe(fetcher), Runnable[str, Ticket])
    assert_type(counter | fetcher, Runnable[str, Ticket])
    assert_type(counter.pipe(fetch).pipe(text_of), Runnable[str, str])
    assert_type(counter | fetch | text_of | count, Runnable[str, int])
    assert_type(counter.pipe(lambda n: n / 2), Runnable[str, float])
    assert_type(text_of | counter, Runnable[Ticket, int])
    assert_type(fetch | RunnableLambda(text_of), Runnable[int, str])
    assert_type(Shout() | Ticket, Runnable[str, Ticket])
    assert_type(as_runnable(count), Runnable[str, int])
    assert_type(as_runnable(fetch), Runnable[int, Ticket])


def models_and_parsers() -> None:
    assert_type(prompt | model | StringOutputParser(), Runnable[Mapping[str, object], str])
    assert_type(prompt | model | JsonOutputParser(Verdict), Runnable[Mapping[str, object], Verdict])
    assert_type(prompt | ScriptedModel([]), Runnable[Mapping[str, object], str])
    assert_type(model | JsonOutputParser(list[int]), Runnable[Prompt, list[int]])
    assert_type(JsonOutputParser(Literal["a", "b"]).parse('"a"'), Literal["a", "b"])
    assert_type(JsonOutputParser(Schema(Verdict)), JsonOutputParser[Verdict])
    assert_type(JsonOutputParser(), JsonOutputParser[Any])


def programs_and_agents(agent: Agent) -> None:
    assert_type(fetcher | Triage, Runnable[int, Verdict])
    assert_type(fetcher | Triage(), Runnable[int, Verdict])
    assert_type(fetcher.pipe(Triage), Runnable[int, Verdict])
    assert_type(as_runnable(Triage), Runnable[Ticket, Verdict])
    assert_type(as_runnable(Triage()), Runnable[Ticket, Verdict])
    assert_type(fetcher | text_of | agent, Runnable[int, str])
    assert_type(agent | counter, Runnable[Prompt, int])
    assert_type(as_runnable(agent) | count, Runnable[Prompt, int])
    assert_type(as_runnable(Triage) | is_urgent, Runnable[Ticket, bool])
    assert_type(Triage() | RunnableLambda(is_urgent), Runnable[Ticket, bool])

    async def judge(text: str) -> Verdict:
        return await agent.run(text, Verdict)

    assert_type(prompt | judge | is_urgent, Runnable[Mapping[str, object], bool])


def branches() -> None:
    both = RunnableParallel(size=counter, loud=Shout())
    assert_type(both, RunnableParallel[str])
    assert_type(RunnableMap({"size": count}), RunnableMap[str])
    assert_type(Shout() | both, Runnable[str, dict[str, Any]])
    assert_type(both | prompt, Runnable[str, str])
    assert_type(both | Triage, Runnable[str, Verdict])
    assert_type(both | Triage(), Runnable[str, Verdict])
    assert_type(RunnableParallel[Ticket](a=Triage, b=text_of), RunnableParallel[Ticket])
    assert_type(Shout() | {"size": count, "same": Shout()}, Runnable[str, dict[str, Any]])
    assert_type({"text": RunnablePassthrough()} | prompt, Runnable[Any, str])
    assert_type(fetcher | RunnablePassthrough(), Runnable[int, Ticket])
    assert_type(RunnablePassthrough[str]() | count, Runnable[str, int])


async def running() -> None:
    chain = counter | fetch | Triage
    assert_type(await chain.invoke("a"), Verdict)
    assert_type(chain.invoke_sync("a"), Verdict)
    assert_type(chain.start("a", max_budget_usd=1), AgentResult[Verdict])


async def workflows() -> None:
    steps = [
        WorkflowStep(id="fetch", run=fetch, when=lambda number: number > 0),
        WorkflowStep(id="triage", run=Triage),
    ]
    assert_type(await Workflow(steps=steps).run(1), WorkflowRunResult[Any])
    flow = Workflow[int, Verdict](steps=steps)
    assert_type(counter | flow, Runnable[str, Verdict])
    try:
        assert_type((await flow.run(1)).output, Verdict)
    except WorkflowError as error:
        state = WorkflowResumeState.from_json(error.resume_state.to_json())
        assert_type(await flow.run(resume_from=state), WorkflowRunResult[Verdict])
    assert_type(flow | is_urgent, Runnable[int, bool])
    assert_type(fetcher | Triage, Runnable[int, Verdict])
    await flow.run("one")  # type: ignore[arg-type]


async def mistakes(agent: Agent) -> None:
    _ = counter | counter  # type: ignore[arg-type]
    _ = counter | text_of  # type: ignore[arg-type]
    counter.pipe(Triage)  # type: ignore[arg-type]
    _ = counter | agent  # type: ignore[operator]
    _ = counter | prompt  # type: ignore[arg-type]
    await counter.invoke(1)  # type: ignore[arg-type]
