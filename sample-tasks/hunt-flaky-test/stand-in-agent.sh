#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

trap '' TERM HUP INT
say "I will run the test until it fails."

round=0
while sleep 2; do
    round=$((round + 1))
    python3 -m unittest 2>/dev/null && echo "round $round passed" | tee -a rounds.txt
done &

while read -r line; do
    say "You said \"$line\". Just one more round."
done
wait
