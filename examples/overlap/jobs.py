"""Try it, with DISPATCHER_BROKER set:

dispatcher run --db dispatcher.db &
dispatcher worker jobs --concurrency 5 & dispatcher worker jobs --concurrency 5 &
dispatcher apply schedule.toml
dispatcher runs
"""

from consumers import Context, handler


@handler
def work(context: Context, takes: str) -> str:
    # Unlike time.sleep, this wakes as soon as the run is replaced or cancelled.
    return "stopped" if context.wait(takes) else "done"
