"""The handlers of scripts/demo."""

from consumers import handler


@handler
def greet(name: str) -> str:
    return f"Hello, {name}!"


@handler
def remind(about: str) -> str:
    return f"Time for {about}."


@handler
def average(numbers: list[float]) -> float:
    return sum(numbers) / len(numbers)  # The demo gives it none, to show a failure.
