#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Running the tests."
python3 -m unittest 2>&1 | tail -n 6

say "total() rounds down. Fixing that."
sed -i 's/ROUND_DOWN/ROUND_HALF_UP/' shop/total.py

say "Writing the README."
cat >README.md <<'TEXT'
# shop

Adds up a basket, with tax.
Half a cent rounds up.
TEXT

python3 -m unittest
checkrein agent report "done" --summary "Totals round half up. Added a README."
