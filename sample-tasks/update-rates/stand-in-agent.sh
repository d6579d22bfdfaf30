#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Looking for the bank's file."
if cp incoming/rates.csv rates.csv; then
    checkrein agent report "done" --summary "Took over the bank's rates."
    exit
fi

say "It is not there, and I will not guess."
checkrein agent report gave-up --reason "incoming/rates.csv is missing." --next "Put the bank's file there."
