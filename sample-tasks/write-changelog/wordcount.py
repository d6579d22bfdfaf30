"""Prints the ten most common words of its input."""

import re
import sys
from collections import Counter


def count(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))


if __name__ == "__main__":
    for word, times in count(sys.stdin.read()).most_common(10):
        print(times, word)
