"""The kinds of value that a flag can take, for argparse's `type` and `action`."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace

MAX_PORT = 65535


def comma_separated(text: str) -> list[str]:
    """Read `a, b` as two names. An empty text gives none."""
    return [name.strip() for name in text.split(",") if name.strip()]


def whole_number(text: str) -> int:
    """Read an integer that is at least 0."""
    if not text.isdecimal():
        raise ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def positive_number(text: str) -> int:
    """Read an integer that is at least 1."""
    number = whole_number(text)
    if number == 0:
        raise ArgumentTypeError("it must be at least 1")
    return number


def share(text: str) -> float:
    """Read a number between 0 and 1."""
    number = float(text)
    if not 0 < number < 1:
        raise ArgumentTypeError("it must lie between 0 and 1, as 0.1 does")
    return number


def port_number(text: str) -> int:
    """Read a TCP port. With 0, the system chooses a free one."""
    number = whole_number(text)
    if number > MAX_PORT:
        raise ArgumentTypeError(f"it must be at most {MAX_PORT}")
    return number


class DistinctPaths(Action):
    """Stores a list of paths, and refuses one in which two paths lead to the same file."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, paths: object, flag: str | None = None) -> None:
        assert isinstance(paths, list)
        files = {path.resolve() for path in paths}
        if len(files) < len(paths):
            parser.error(f"{flag} names one file twice")
        setattr(namespace, self.dest, paths)
