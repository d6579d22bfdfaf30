KILOGRAMS: dict[str, float] = {
    "g": 0.001,
    "kg": 1.0,
}
