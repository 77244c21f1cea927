#!/bin/sh
# check-path.sh PATH NAME
#
# For a trial: ends with 78 if the model's PATH is surely absent. NAME is what the engine calls it.
[ ! -e "$1" ] || exit 0
path=$1
# A link may lead to a volume that only a real start fills, and a closed folder hides what it has.
while [ ! -e "$path" ]; do
  [ ! -L "$path" ] || exit 1
  path=${path%/*}
  path=${path:-/}
done
[ -x "$path" ] || exit 1
printf 'check-path: error: [ModelFilesMissing] %s does not exist\n' "$2" >&2
exit 78
