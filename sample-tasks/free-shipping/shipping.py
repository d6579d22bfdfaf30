"""The cost of shipping an order, in cents."""

FREE_FROM = 5000
FLAT_RATE = 495


def shipping(total: int) -> int:
    return 0 if total > FREE_FROM else FLAT_RATE
