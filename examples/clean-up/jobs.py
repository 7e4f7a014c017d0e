"""Try it: dispatcher dev schedule.toml jobs, and then dispatcher fire clean-up --wait"""

from datetime import timedelta
from pathlib import Path

from consumers import Context, handler


@handler
def delete_old_files(context: Context, folder: str, days: int) -> dict[str, int]:
    cutoff = (context.scheduled_for - timedelta(days=days)).timestamp()
    files = [path for path in Path(folder).glob("*") if path.is_file()]
    old = [path for path in files if path.stat().st_mtime < cutoff]
    for path in old:
        path.unlink(missing_ok=True)
    # The state is saved if this run succeeds, and reaches the next one on whichever worker.
    context.state["total"] = context.state.get("total", 0) + len(old)
    return {"deleted": len(old), "total": context.state["total"]}
