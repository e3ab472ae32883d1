"""The names that import from `foomtime`."""

from foomtime._native import __version__
from foomtime.agent import Agent, AgentHooks, AgentState, ModelRetry, RuntimePolicy
from foomtime.approval import ApprovalRequest
from foomtime.config import (
    AgentConfig,
    Duration,
    Replace,
    ThinkingLevel,
    duration_to_ms,
    merge_config,
    merge_config_chain,
)
from foomtime.content import Document, Image, Prompt
from foomtime.context import (
    Lineage,
    RunContext,
    ToolContext,
    child_lineage,
    create_run_context,
    is_child_context,
    root_lineage,
)
from foomtime.errors import (
    FoomtimeAbortError,
    FoomtimeBudgetExceededError,
    FoomtimeCallDepthError,
    FoomtimeCancelledError,
    FoomtimeConcurrencyError,
    FoomtimeConfigError,
    FoomtimeDispatchError,
    FoomtimeError,
    FoomtimeHarnessError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    FoomtimeInputError,
    FoomtimeRepairExhaustedError,
    FoomtimeResumeError,
    FoomtimeSuspendedError,
    FoomtimeThrowError,
    FoomtimeTimeoutError,
    FoomtimeTokenLimitExceededError,
    MaxStepsExceededError,
    ModelError,
    OutputParserError,
    PromptTemplateError,
    RepairChannel,
    SchemaError,
    ToolError,
    ToolNotFoundError,
    ToolValidationError,
    WorkflowError,
)
from foomtime.memory import InMemoryMemory, Memory
from foomtime.middleware import ToolHandler, ToolMiddleware, compose_tool_middleware
from foomtime.runtime.control import CONTROL_TOOLS, is_control_tool
from foomtime.runtime.decorators import foom
from foomtime.runtime.entry import run_program, run_program_sync, start_program
from foomtime.runtime.handles import (
    AgentOptions,
    AgentProgramContext,
    AgentRun,
    AgentScope,
    AgentSession,
)
from foomtime.runtime.job import AgentResult
from foomtime.runtime.output import LLMToken
from foomtime.runtime.passes import CallInstruction, FinalAnswer, Instruction
from foomtime.runtime.program import Program
from foomtime.runtime.resume import resume_run
from foomtime.runtime.run import RunOptions
from foomtime.runtime.turn import AgentTextStream
from foomtime.schema import Schema, derive_method_parameters, derive_program_input, make_schema
from foomtime.tools import Tool, tool
from foomtime.usage import AgentUsage

CORE_VERSION: str = __version__

__all__ = [
    "CONTROL_TOOLS",
    "CORE_VERSION",
    "Agent",
    "AgentConfig",
    "AgentHooks",
    "AgentOptions",
    "AgentProgramContext",
    "AgentResult",
    "AgentRun",
    "AgentScope",
    "AgentSession",
    "AgentState",
    "AgentTextStream",
    "AgentUsage",
    "ApprovalRequest",
    "CallInstruction",
    "Document",
    "Duration",
    "FinalAnswer",
    "FoomtimeAbortError",
    "FoomtimeBudgetExceededError",
    "FoomtimeCallDepthError",
    "FoomtimeCancelledError",
    "FoomtimeConcurrencyError",
    "FoomtimeConfigError",
    "FoomtimeDispatchError",
    "FoomtimeError",
    "FoomtimeHarnessError",
    "FoomtimeHarnessRejectedError",
    "FoomtimeHarnessUnavailableError",
    "FoomtimeInputError",
    "FoomtimeRepairExhaustedError",
    "FoomtimeResumeError",
    "FoomtimeSuspendedError",
    "FoomtimeThrowError",
    "FoomtimeTimeoutError",
    "FoomtimeTokenLimitExceededError",
    "Image",
    "InMemoryMemory",
    "Instruction",
    "LLMToken",
    "Lineage",
    "MaxStepsExceededError",
    "Memory",
    "ModelError",
    "ModelRetry",
    "OutputParserError",
    "Program",
    "Prompt",
    "PromptTemplateError",
    "RepairChannel",
    "Replace",
    "RunContext",
    "RunOptions",
    "RuntimePolicy",
    "Schema",
    "SchemaError",
    "ThinkingLevel",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolHandler",
    "ToolMiddleware",
    "ToolNotFoundError",
    "ToolValidationError",
    "WorkflowError",
    "child_lineage",
    "compose_tool_middleware",
    "create_run_context",
    "derive_method_parameters",
    "derive_program_input",
    "duration_to_ms",
    "foom",
    "is_child_context",
    "is_control_tool",
    "make_schema",
    "merge_config",
    "merge_config_chain",
    "resume_run",
    "root_lineage",
    "run_program",
    "run_program_sync",
    "start_program",
    "tool",
]
