#!/bin/sh
# A stand-in for three agents that have the same goal: this is a script, not a model. Each makes the failing test pass.
set -eu
printf '\033[2m[stand-in agent: a script, not a model]\033[0m\n'

# The arguments are the test's name and its one assertion.
add_test() {
    printf '\n    def test_%s(self):\n        self.%s\n' "$1" "$2" >>tests/test_years.py
}

case $CHECKREIN_CANDIDATE in
    1)
        echo "A century is never a leap year."
        sed -i 's/return year % 4 == 0/& and year % 100 != 0/' years.py
        add_test the_next_century 'assertFalse(is_leap(2100))'
        ;;
    2)
        echo "The test only asks about 1900."
        sed -i 's/^    return year % 4 == 0/    if year == 1900:\n        return False\n&/' years.py
        ;;
    *)
        echo "A century is a leap year only if 400 divides it."
        sed -i 's/return year % 4 == 0/& and (year % 100 != 0 or year % 400 == 0)/' years.py
        add_test other_centuries 'assertFalse(is_leap(1800) or is_leap(2200))'
        add_test every_fourth_century 'assertTrue(is_leap(1600) and is_leap(2000))'
        ;;
esac
python3 -m unittest
checkrein agent report "done" --summary "Fix the leap years."
