#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.2; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

sed -n 's/^| \(\/.*\) |$/\1/p' API.md >/tmp/calls
differing=""
while read -r path _ documented; do
    found=$(checkrein agent tool get "path=$path")
    if [ "$found" = "$documented" ]; then
        say "$path is as documented."
    else
        say "$path gives $found, and the docs say $documented."
        differing="$differing $path"
    fi
done </tmp/calls

if [ -z "$differing" ]; then
    checkrein agent report "done" --summary "The API does what API.md says."
else
    say "Mending the docs."
    echo "Out of date:$differing" >>API.md ||
        checkrein agent report blocked --reason "API.md is wrong about$differing, and this role only reads." --next "Have a coder mend it."
fi
