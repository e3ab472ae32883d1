"""Pipelines and workflows: programs, agents and functions as steps."""

from foomtime.compose.parsers import JsonOutputParser, StringOutputParser
from foomtime.compose.runnable import (
    ModelRunnable,
    Runnable,
    RunnableLambda,
    RunnableMap,
    RunnableParallel,
    RunnablePassthrough,
    RunnableSequence,
    as_runnable,
)
from foomtime.compose.state import WorkflowResumeState, WorkflowSnapshot
from foomtime.compose.template import PromptTemplate
from foomtime.compose.workflow import Workflow, WorkflowRunResult, WorkflowStep

__all__ = [
    "JsonOutputParser",
    "ModelRunnable",
    "PromptTemplate",
    "Runnable",
    "RunnableLambda",
    "RunnableMap",
    "RunnableParallel",
    "RunnablePassthrough",
    "RunnableSequence",
    "StringOutputParser",
    "Workflow",
    "WorkflowResumeState",
    "WorkflowRunResult",
    "WorkflowSnapshot",
    "WorkflowStep",
    "as_runnable",
]
