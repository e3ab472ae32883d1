"""Typed Python programs that coordinate language models."""
