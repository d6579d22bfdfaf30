"""Titles for the pages of a site."""

from legacy.text import removesuffix


def title(name: str) -> str:
    stem = removesuffix(name, ".md")
    return stem.replace("-", " ").capitalize()
