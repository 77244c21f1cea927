#!/bin/sh
# Joins the Ray cluster of the entry pod, which may start later than this one.
# shellcheck source=SCRIPTDIR/../scripts/home.sh
. "${0%/*}/home.sh"
trap 'exit 143' TERM
until ray start --block --address="$ENTRY_ADDRESS:6379"; do sleep 5; done &
wait $!
