#!/bin/sh
# get URL SECONDS [JSON]
#
# Prints the answer, and its status on a last line. It ends with 28 or 142 if none comes in time.
# With JSON, it is a POST. It sends `key`, which is the first of the engine's API keys.
key=${PLAINSERVE_API_KEY:-${VLLM_API_KEY:-$LLAMA_API_KEY}}
get() {
  # Every engine's image has one of the two. A key on their command line would show in `ps`.
  printf %s "${key:+Authorization: Bearer ${key%%,*}}" | if command -v curl >/dev/null; then
    curl -gks --noproxy '*' -m "$2" -w '\n%{http_code}' -H @- -H Content-Type:application/json ${3:+-d "$3"} "$1"
  else
    python3 -c 'import signal,ssl,sys,urllib.request as u;signal.alarm(int(sys.argv[2]));o=u.OpenerDirector();o.add_handler(u.HTTPHandler());o.add_handler(u.HTTPSHandler(context=ssl._create_unverified_context()));r=o.open(u.Request(sys.argv[1],sys.argv[3].encode() or None,dict([h.split(": ",1) for h in sys.stdin]+[("Content-Type","application/json")])));print(r.read().decode(),r.status,sep="\n")' "$1" "$2" "$3"
  fi 2>/dev/null
}
