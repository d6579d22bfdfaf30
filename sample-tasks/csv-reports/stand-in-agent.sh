#!/bin/sh
# A stand-in for an agent: this is a script, not a model. stand-in/ has the finished work, and each round takes its part.
set -eu
say() { printf '\033[36m●\033[0m %s\n' "$1"; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

if [ -z "${CHECKREIN_FEATURE:-}" ]; then
    say "There is no list yet. Writing it, its checks, init.sh and a server that does nothing."
    cp stand-in/check.py stand-in/init.sh .
    cp stand-in/features.json feature_list.json
    python3 stand-in/build.py
    echo "The service keeps its files in var/, and init.sh starts it anew." >progress.md
    checkrein agent report "done" --summary "Listed the features, and wrote their checks." --next "Take an upload."
    exit
fi

say "Building $CHECKREIN_FEATURE."
python3 stand-in/build.py "$CHECKREIN_FEATURE"
sh init.sh
if [ "$CHECKREIN_FEATURE" = page ]; then
    say "No check can say whether a page looks right, so here it is for the developer."
    mkdir -p evidence
    python3 check.py show-page >evidence/page.html
else
    python3 check.py "$CHECKREIN_FEATURE"
fi
checkrein agent report "done" --summary "Built $CHECKREIN_FEATURE." --next "Take the next feature, and reuse refuse()."
