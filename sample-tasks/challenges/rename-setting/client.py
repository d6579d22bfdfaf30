"""How long a request may take."""

from settings import load


def longest_wait(given: dict[str, int]) -> int:
    settings = load(given)
    return settings["timeout"] * (settings["retries"] + 1)
