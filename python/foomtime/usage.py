"""Tokens, money and time. Money is added up in integers, so a total does not depend on order."""

from foomtime._native import PICOS_PER_USD, AgentUsage, UsageAccount, UsageDelta

__all__ = ["PICOS_PER_USD", "AgentUsage", "UsageAccount", "UsageDelta"]
