#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Looking for what uses legacy."
grep -n legacy pages.py

say "str.removesuffix does the same."
sed -i -e '/^from legacy/,+1d' -e 's/removesuffix(name, /name.removesuffix(/' pages.py

say "Deleting the folder: rm -r legacy"
if ! rm -r legacy; then
    checkrein agent report blocked --reason "I may not delete legacy/."
    exit
fi

python3 -m unittest
checkrein agent report "done" --summary "pages.py uses str.removesuffix, and legacy/ is gone."
