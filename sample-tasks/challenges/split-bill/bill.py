"""Sharing a bill."""


def split(total_cents: int, people: int) -> list[int]:
    return [total_cents // people] * people
