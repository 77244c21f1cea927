#!/bin/sh
# drain SCHEME PORT PATH GAUGES COUNTERS ADDRESS_FILE KILL_SECONDS [HANG_CHECK...]
#
# A preStop hook that ends when the engine has no requests, and no connection on which one may come.
# GAUGES and COUNTERS are patterns for the metrics that count requests, and that move with each step.
# A worker passes ADDRESS_FILE, and watches its entry pod. An engine that has not stopped
# KILL_SECONDS after this hook is killed. Either argument may be empty. The kubelet has stopped its
# probes by now, so the command HANG_CHECK runs here.
# shellcheck source-path=SCRIPTDIR
. ./get.sh
. ./kill-engine.sh
. ./sockets.sh
host=localhost
# Engines close a connection that has been idle for 5 s. One that outlasts `max_quiet` looks without
# a request polls the metrics. A client that never leaves its connection idle would hold the pod,
# and an update with it, for the whole grace period, so `max_idle` ends that wait.
max_quiet=12 max_idle=60
if [ -n "$6" ]; then
  host=$(cat "$6" 2>/dev/null) || host=$ENTRY_ADDRESS
  # A worker outlasts its entry pod, and sends no key across the network.
  max_quiet=20 max_idle=70 key=
fi
url=$1://$host:$2$3 port=$2 gauges=$4 counters=$5 kill_after=$7
shift 7
[ -z "$kill_after" ] || trap '{ sleep "$kill_after" && kill_engine; } >/dev/null 2>&1 &' EXIT

# A worker cannot see its entry pod's connections, and assumes some for as long as that answers.
connected() {
  if [ "$host" = localhost ]; then sockets "$port" 01; else [ "$answered" = 0 ]; fi
}

# Without the gauges, because they are off or behind a key that is not known, connections decide.
busy() {
  metrics=$(get "$url" 5)
  answered=$?
  if counts=$(printf '%s\n' "$metrics" | grep -E "^($gauges)[{ ]"); then
    printf '%s\n' "$counts" | grep -Evq ' 0(\.0*)?$'
  else
    connected
  fi
}

# An engine that does not listen has no requests.
if [ "$host" = localhost ]; then sockets "$port" 0A; else get "$url" 5 >/dev/null; fi || exit 0
# Requests still arrive until the Service has dropped the pod.
sleep 5
calm=0 quiet=0 idle=0 steps=
while :; do
  if busy; then
    calm=0 quiet=0
    "$@"
  else
    # A short request can begin and end between two looks.
    before=$steps steps=$(printf '%s\n' "$metrics" | grep -E "^($counters)[{ ]")
    [ "$steps" = "$before" ] || quiet=0
    calm=$((calm + 1)) quiet=$((quiet + 1)) idle=$((idle + 1))
    # Gauges lag behind a request that has only just begun, so one idle reading is not enough.
    [ $calm -lt 2 ] || { connected && [ $quiet -lt $max_quiet ] && [ $idle -lt $max_idle ]; } || exit 0
  fi
  sleep 1
done
