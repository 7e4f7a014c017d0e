from consumers import handler


@handler
def greet(name: str) -> str:
    return f"Hello, {name}!"


@handler(retries=1, backoff="1s")
def average(numbers: list[float]) -> float:
    return sum(numbers) / len(numbers)


@handler(retries=3, cron="*/2 * * * * ?")  # This fires every two seconds.
def check_the_oven() -> str:
    return "Still baking."
