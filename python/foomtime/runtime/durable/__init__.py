"""Journaled runs. Nothing here is imported by a run that has no journal.

Each run, turn, step and tool call is an `Entry`. `matching` pairs it with the entry of an earlier
attempt, by its content and its `Place`; `pacer` hands out recorded results in their old order; and
the `Recorder` holds what they all share.
"""
