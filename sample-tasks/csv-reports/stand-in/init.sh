#!/bin/sh
# Starts the service anew on port 8000, with no reports, and sees that it answers.
set -eu
[ ! -f /tmp/reports.pid ] || kill "$(cat /tmp/reports.pid)" 2>/dev/null || true
rm -rf var
python3 server.py >/tmp/reports.log 2>&1 &
echo $! >/tmp/reports.pid
python3 check.py smoke
