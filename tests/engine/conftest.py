from tests.support.manual_scheduler import scheduler  # noqa: F401
