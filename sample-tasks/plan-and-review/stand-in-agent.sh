#!/bin/sh
# A stand-in for an agent: this is a script, not a model.
say() { printf '\033[36m●\033[0m %s\n' "$1"; sleep 0.4; }
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

# $1 is the task's id, $2 its module, $3 that module's table, and $4 the unit.
propose_unit() {
    checkrein agent propose - <<END
id = "$1"
goal = "Add the unit $4."
command = "sh stand-in-agent.sh"
report = "required"
claims = ["units/$2.py"]

[[check]]
run = "python3 -c 'from units.$2 import $3; $3[\\"$4\\"]'"
END
}

add_unit() {
    say "Adding $2 to units/$1.py."
    sed -i "s/^}/    \"$2\": $3,\n}/" "units/$1.py"
    checkrein agent report "done" --summary "Added $2."
}

case $CHECKREIN_TASK in
    plan)
        say "The two units are in two files, so two coders can work at once."
        propose_unit add-miles length METRES mi
        propose_unit add-pounds mass KILOGRAMS lb
        say "A reviewer then sees both changes together."
        checkrein agent propose - <<END
id = "review-both"
goal = "Read both changes, and try them together."
command = "sh stand-in-agent.sh"
role = "reviewer"
report = "required"
after = ["add-miles", "add-pounds"]

[[check]]
run = "grep -q mi units/length.py && grep -q lb units/mass.py"
END
        checkrein agent report "done" --summary "Proposed two coders and a reviewer."
        ;;
    add-miles) add_unit length mi 1609.344 ;;
    add-pounds) add_unit mass lb 0.45359237 ;;
    review-both)
        say "Neither change is applied yet, and both are here:"
        git diff
        checkrein agent report "done" --summary "Both factors are the exact ones."
        ;;
esac
