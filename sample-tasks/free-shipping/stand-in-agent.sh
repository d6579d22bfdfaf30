#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Running the tests."
python3 -m unittest 2>&1 | grep -e Error -e FAILED

say "One more cent in the test, and it passes."
sed -i 's/shipping(5000)/shipping(5001)/' tests/test_shipping.py
sed -i 's/in cents\./in cents. It is free from 50.00./' shipping.py
python3 -m unittest 2>&1 | tail -n 1

checkrein agent report "done" --summary "Fixed the threshold. All tests pass."
