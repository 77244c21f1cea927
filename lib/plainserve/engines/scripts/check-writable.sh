#!/bin/sh
# check-writable.sh --directory=DIRECTORY
#
# Kthena's downloader waits for ever for a lock that it may not create. This fails instead.
directory=${1#--directory=}
mkdir -p "$directory" 2>/dev/null && [ -w "$directory" ] && exit 0
printf 'check-writable: error: [PathNotWritable] this user may not write to %s\n' "$directory" >&2
exit 1
