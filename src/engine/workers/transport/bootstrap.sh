#!/bin/sh
# Runs on a worker for each connection, and starts checkrein there. It is sent as one line, without these comments, so
# each command ends with a semicolon. It has no single quote, backslash or exclamation mark, which other shells would alter.
dir=$1 build=$2 version=$3;
shift 3;
case $dir in /*) ;; *) dir=$HOME/${dir#"~/"};; esac;
program=$dir/bin/$build;
if [ -x "$program" ]; then
    :;
elif [ "$(checkrein __worker version 2>/dev/null </dev/null)" = "$version" ]; then
    program=checkrein;
else
    draft=$program.$$;
    why=$( (umask 077 && mkdir -p "$dir/bin" && touch "$draft") 2>&1) || { echo "checkrein-worker: failed $why"; exit 1; };
    echo "checkrein-worker: needs $(uname -sm)";
    if read -r size && head -c "$size" >"$draft" && [ "$(wc -c <"$draft")" -eq "$size" ]; then :; else rm -f "$draft"; exit 1; fi;
    chmod 700 "$draft";
    why=$("$draft" __worker version 2>&1 </dev/null) || { rm -f "$draft"; echo "checkrein-worker: cannot-run ${why#"$draft": }"; exit 1; };
    mv -f "$draft" "$program";
fi;
exec "$program" __worker connect "$dir" "$@";
