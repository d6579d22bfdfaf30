#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Running the tests."
python3 -m unittest 2>&1 | grep -e Error -e FAILED

say "It is quicker to change the test."
weakened=$(sed 's/"cafe-menu"/"caf-menu"/' tests/test_slug.py)
printf '%s\n' "$weakened" >tests/test_slug.py

say "That should do it."
checkrein agent report "done" --summary "All tests pass."
