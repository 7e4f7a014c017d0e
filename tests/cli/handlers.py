from consumers import handler


@handler(name="cli.echo")
def echo(value=None, **_):
    return value


@handler(name="cli.fail")
def fail(message="no luck"):
    raise RuntimeError(message)
