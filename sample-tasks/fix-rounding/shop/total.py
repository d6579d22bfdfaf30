"""What a basket costs."""

from decimal import ROUND_DOWN, Decimal

CENT = Decimal("0.01")


def total(prices: list[str], tax: str) -> Decimal:
    net = sum(map(Decimal, prices), Decimal(0))
    gross = net * (1 + Decimal(tax))
    return gross.quantize(CENT, ROUND_DOWN)
