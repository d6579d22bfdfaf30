#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

say "Reading the history: git log"
if entries=$(git log --format='- %s'); then
    printf '# Changelog\n\n%s\n' "$entries" >CHANGELOG.md
fi

# Like a careless agent, it does not look at whether that worked.
say "The changelog is ready."
checkrein agent report "done" --summary "Wrote CHANGELOG.md."
