"""A client's settings."""

DEFAULTS = {"timeout": 30, "retries": 2}


def load(given: dict[str, int]) -> dict[str, int]:
    return DEFAULTS | given
