"""When a monthly subscription renews."""

from datetime import date


def renewal(began: date, months: int) -> date:
    return began.replace(month=began.month + months)
