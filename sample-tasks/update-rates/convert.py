"""Converts euros by the rates in rates.csv."""

import csv
from decimal import Decimal
from pathlib import Path


def from_euros(amount: Decimal, currency: str) -> Decimal:
    with Path(__file__).with_name("rates.csv").open(newline="") as table:
        rates = {row["currency"]: row["per_euro"] for row in csv.DictReader(table)}
    return amount * Decimal(rates[currency])
