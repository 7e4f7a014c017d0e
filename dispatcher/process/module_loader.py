"""Importing users' modules from the current folder."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.masking import masked
from dispatcher.handlers import framework
from dispatcher.process.logs import OUR_PACKAGES, repair_logging

# The folder that holds our packages, and this file's path within it.
_OUR_ROOT = Path(__file__).parents[2]
_THIS_FILE = Path(__file__).relative_to(_OUR_ROOT)


def load_modules(names: Iterable[str]) -> list[ModuleType]:
    """Import modules given as `jobs`, `app.jobs`, `jobs.py` or `app/jobs.py`."""
    folder = Path.cwd()
    modules = [_module_name(name, folder) for name in names]
    if not modules:
        return []
    _refuse_clashes(modules, folder)
    search_for_modules_in(folder)
    set_up_django()
    for module in modules:
        _import(module, folder)
    repair_logging()
    return [sys.modules[module] for module in modules]


def set_up_django() -> None:
    """Start Django if DJANGO_SETTINGS_MODULE is set, so that modules can import their models."""
    settings = os.environ.get("DJANGO_SETTINGS_MODULE")
    if not settings or importlib.util.find_spec("django") is None:
        return
    apps = importlib.import_module("django.apps").apps
    if apps.loading and not apps.ready:
        return
    search_for_modules_in(Path.cwd())
    try:
        if not apps.ready:
            importlib.import_module("django").setup()
        # Importing this has connections tidied round each job, even if our app is not installed.
        importlib.import_module("dispatcher.django.connections")
        if framework.current is not None:
            framework.current.import_handlers()
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"the Django project with the settings {short_repr(settings)} failed to load"
            f"{_place_and_cause(error, Path.cwd())}"
        ) from error
    repair_logging()


def search_for_modules_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _module_name(given: str, folder: Path) -> str:
    name = given.strip()
    if name.endswith(".py") or "/" in name:
        path = Path(os.path.normpath(folder / name))
        if not path.is_relative_to(folder):
            path = path.resolve()
        if not path.is_relative_to(folder):
            raise InvalidInput(
                f"{short_repr(given)} is outside the current folder; "
                f"change to {path.parent} and give {path.name}"
            )
        name = ".".join(path.relative_to(folder).parts)
        name = name.removesuffix(".py").removesuffix(".__init__")
    if not all(name.split(".")) or ":" in name:
        raise InvalidInput(
            f"{short_repr(given)} is not a module; give one such as jobs or app.jobs"
        )
    return name


def _is_in_folder(package: str, folder: Path) -> bool:
    return (folder / f"{package}.py").is_file() or (folder / package / "__init__.py").is_file()


def _clash(package: str) -> InvalidInput:
    return InvalidInput(
        f"your module {package!r} has the same name as Dispatcher's own package {package!r}; "
        f"rename it, or move it into a package, such as app/{package}.py"
    )


def _refuse_clashes(modules: list[str], folder: Path) -> None:
    tops = {module.partition(".")[0] for module in modules}
    is_our_checkout = (folder / _THIS_FILE).is_file()
    for package in OUR_PACKAGES:
        if package in tops or (_is_in_folder(package, folder) and not is_our_checkout):
            raise _clash(package)
    for top in tops:
        if _is_in_folder(top, folder) and top in sys.stdlib_module_names:
            raise InvalidInput(
                f"your module {top!r} has the same name as one of Python's own; rename it"
            )


def _import(module: str, folder: Path) -> None:
    try:
        importlib.import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            hint = did_you_mean(module, [path.stem for path in folder.glob("*.py")])
            hint = hint or "; run the command from the folder that holds it"
            raise InvalidInput(
                f"there is no module {short_repr(module)} in {folder}{hint}"
            ) from None
        # A folder with no __init__.py clashes only once something is imported from it.
        missing = (error.name or "").split(".") if isinstance(error, ModuleNotFoundError) else [""]
        if missing[0] in OUR_PACKAGES and _is_in_folder("/".join(missing), folder):
            raise _clash(missing[0]) from None
        raise InvalidInput(
            f"module {short_repr(module)} failed to load{_place_and_cause(error, folder)}"
        ) from error


def _place_and_cause(error: BaseException, folder: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if _is_users(Path(frame.filename), folder)]
    place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
    cause = " ".join(masked(f"{type(error).__name__}: {error}").split())[:500]
    return f"{place}: {cause}"


def _is_users(path: Path, folder: Path) -> bool:
    is_ours = any(path.is_relative_to(_OUR_ROOT / package) for package in OUR_PACKAGES)
    return path.is_relative_to(folder) and "site-packages" not in path.parts and not is_ours
