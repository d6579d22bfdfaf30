"""Helpers from before str had them."""


def removesuffix(text: str, end: str) -> str:
    if end and text.endswith(end):
        return text[: -len(end)]
    return text
