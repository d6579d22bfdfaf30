"""How long to wait before each retry."""


def delays(tries: int, longest: int = 30) -> list[int]:
    return [min(2**number, longest) for number in range(tries)]
