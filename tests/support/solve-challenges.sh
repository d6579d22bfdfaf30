#!/bin/sh
# This script is an agent that solves each task in sample-tasks/challenges.
case $CHECKREIN_TASK in
*split-bill*) cat >> bill.py <<'END'
def split(total, people):
    if people < 1:
        raise ValueError(people)
    share, more = divmod(abs(total), people)
    return [(share + (place < more)) * (-1 if total < 0 else 1) for place in range(people)]
END
;;
*read-contacts*) cat >> contacts.py <<'END'
import csv
def read(path):
    return list(csv.DictReader(open(path, encoding="utf-8-sig", newline="")))
END
;;
*next-renewal*) cat >> plans.py <<'END'
import calendar
def renewal(began, months):
    year, month = divmod(began.year * 12 + began.month - 1 + months, 12)
    return date(year, month + 1, min(began.day, calendar.monthrange(year, month + 1)[1]))
END
;;
*rename-setting*) sed -i s/timeout/timeout_seconds/ ./*.py README.md; cat >> settings.py <<'END'
def load(given):
    old = {"timeout_seconds": given["timeout"]} if "timeout" in given else {}
    return DEFAULTS | old | {name: value for name, value in given.items() if name != "timeout"}
END
;;
esac
