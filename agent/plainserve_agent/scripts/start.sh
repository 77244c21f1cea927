#!/bin/sh
# start COMMAND [ARG...]
#
# Becomes the engine. It stands in for the image's entry point, which a pod's command replaces.
# shellcheck source-path=SCRIPTDIR
. ./home.sh
exec "$@"
