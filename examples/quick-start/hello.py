"""A job with data, every 30 seconds, with no server. Try it: python hello.py"""

from contextlib import suppress

from consumers import Context, handler
from dispatcher import Every, Scheduler


@handler
def greet(context: Context, name: str) -> None:
    print(f"Hello, {name}! It is {context.scheduled_for:%H:%M:%S} UTC.", flush=True)


with Scheduler(db="memory", broker="embedded") as scheduler, suppress(KeyboardInterrupt):
    scheduler.schedule(greet, Every("30s"), data={"name": "world"})
    scheduler.start()
    scheduler.wait()  # Until Ctrl-C.
