#!/bin/sh
# An episode, one command at a time: stages.sh RECORD --task "toast bread" [the other options of observe]
record=$1
field() { python3 -c "import json, sys; print(json.load(sys.stdin).get('$1') or '')"; }

reply=$(dworld observe "$@" --json) || exit
while next=$(printf '%s' "$reply" | field next) && [ -n "$next" ]; do
    # Exit code 1 is a check that said no, and `next` says what follows from that.
    # shellcheck disable=SC2086  # "sense --check" is two words
    reply=$(dworld $next "$record" --json) || [ $? -eq 1 ] || exit 2
done
status=$(printf '%s' "$reply" | field status)
echo "$status"
[ "$status" = success ]
