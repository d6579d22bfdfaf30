#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Writing the migration for $1."
echo "ALTER TABLE orders ADD COLUMN $1;" >"migrations/2-$1.sql"

say "No other task that claims db:staging runs while this one does."
for step in 1 2 3 4 5 6 7 8; do
    say "Playing at a slow migration, step $step of 8."
done
checkrein agent report "done" --summary "Added the column $1."
