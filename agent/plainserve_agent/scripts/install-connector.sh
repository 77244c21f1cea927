#!/bin/sh
# install-connector MODULE PACKAGE COMMAND [ARG...]
#
# Runs the command, after installing PACKAGE if the image lacks MODULE. An image's own build of a
# KV connector fits its CUDA, and the one from pip may not.
# shellcheck source-path=SCRIPTDIR
. ./home.sh
module=$1 package=$2
shift 2
trap 'exit 143' TERM
{ python3 -c "import $module" 2>/dev/null || pip install --no-cache-dir "$package"; } &
wait $! && exec "$@"
