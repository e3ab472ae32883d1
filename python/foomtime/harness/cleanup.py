"""Clean-up that a cancellation must not cut short, such as ending a process."""

import asyncio


async def to_the_end(task: asyncio.Task[None]) -> None:
    """Wait for `task`, holding back any cancellation until it is done."""
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled is not None:
        raise cancelled
