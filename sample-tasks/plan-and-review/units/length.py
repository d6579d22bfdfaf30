METRES: dict[str, float] = {
    "m": 1.0,
    "km": 1000.0,
}
