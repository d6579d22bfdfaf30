#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Writing report.md."
awk -F, 'NR > 1 { print "- " $1 ": " $2 " orders" }' sales.csv >report.md

say "Announcing it."
if ! checkrein agent act announce report=sales; then
    checkrein agent report blocked --reason "I may not announce the report."
    exit
fi

if [ "$CHECKREIN_RUN" = announce.1 ]; then
    say "Crashing on purpose. The next attempt will ask for the same action."
    exit 1
fi
checkrein agent report "done" --summary "The report is written and announced."
