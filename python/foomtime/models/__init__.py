"""The port for raw model APIs. Each adapter is a submodule, which loads its SDK."""

from foomtime.models.fallback import FallbackModel
from foomtime.models.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
)
from foomtime.models.port import (
    Model,
    ModelReply,
    ModelRequest,
    ReplyProgress,
    StopReason,
    TokenPrice,
    ToolSpec,
)
from foomtime.models.price import Price

__all__ = [
    "AssistantMessage",
    "FallbackModel",
    "Message",
    "Model",
    "ModelReply",
    "ModelRequest",
    "Price",
    "ReplyProgress",
    "StopReason",
    "TokenPrice",
    "ToolCall",
    "ToolResult",
    "ToolResults",
    "ToolSpec",
    "UserMessage",
]
