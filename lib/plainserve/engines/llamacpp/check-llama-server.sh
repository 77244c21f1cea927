#!/bin/sh
# check-llama-server.sh PROGRAM [FLAG...]
#
# Asks llama.cpp's parser about the flags, for a trial. It ends with 78 if they are surely wrong.
# An empty PROGRAM is looked for as llama-server.sh does.
program=$1
shift
[ -n "$program" ] || { program=/app/llama-server; [ -x $program ] || program=llama-server; }

end() {
  printf '%s\n' "$2" >&2
  exit "$1"
}

# nearest FLAG: the long flag in the help that is the fewest edits away, if it is near.
nearest() {
  "$program" --help 2>/dev/null | awk -v word="$1" '
    function distance(a, b,    i, j, d, best) {
      for (i = 0; i <= length(a); i++) d[i, 0] = i
      for (j = 0; j <= length(b); j++) d[0, j] = j
      for (i = 1; i <= length(a); i++) for (j = 1; j <= length(b); j++) {
        best = d[i - 1, j - 1] + (substr(a, i, 1) != substr(b, j, 1))
        if (d[i - 1, j] < best) best = d[i - 1, j] + 1
        if (d[i, j - 1] < best) best = d[i, j - 1] + 1
        swapped = i > 1 && j > 1 && substr(a, i - 1, 2) == substr(b, j, 1) substr(b, j - 1, 1)
        d[i, j] = swapped && d[i - 2, j - 2] < best ? d[i - 2, j - 2] + 1 : best
      }
      return d[length(a), length(b)]
    }
    BEGIN { sub(/^-+/, "", word); gsub(/_/, "-", word); word = tolower(word); least = int(length(word) / 3) + 1 }
    /^-/ {
      for (n = 1; n <= NF && $n ~ /^-/; n++) {
        flag = $n
        sub(/,$/, "", flag)
        gap = length(flag) - 2 - length(word)
        if (flag !~ /^--[a-z]/ || gap >= least || -gap >= least) continue
        if ((edits = distance(word, substr(flag, 3))) < least) { least = edits; found = flag }
      }
    }
    END { print found }' 2>/dev/null
}

# A wrapper may have flags and effects of its own.
case $(head -c 4 "$(command -v "$program")" 2>/dev/null) in
  ?ELF) ;;
  *) end 1 "cannot tell: $program is missing, or is not the engine's own program" ;;
esac

# The parser itself would empty the log file, and connect to the RPC servers.
unset LLAMA_LOG_FILE LLAMA_ARG_LOG_FILE LLAMA_ARG_RPC
left_out=' --log-file --log_file --rpc ' doubt=''
for _ in 1 2 3 4 5 6 7 8; do
  skip=''
  for argument; do
    shift
    case $skip$left_out in
      1*) skip='' ;;
      *" $argument "*) skip=1 ;;
      *) set -- "$@" "$argument" ;;
    esac
  done
  # It stops at --version. A last flag that lacks its values takes two at most for them.
  if output=$("$program" "$@" --version --version --version 2>&1); then
    [ -z "$doubt" ] || end 1 "cannot tell: $doubt"
    exit 0
  fi
  error=$(printf '%s\n' "$output" | grep -E '^error(:| while handling )' | head -n 1)
  name=${error#*\"}
  name=${name%%\"*}
  # shellcheck disable=SC2016
  case $error in
    # The kubelet has left a variable unexpanded, which the model's own pod may be given.
    *'$('*) break ;;
    'error: invalid argument: -'* | 'error: unknown argument: -'*)
      flag=${error#error: * argument: }
      flag=${flag%%[= ]*}
      meant=$(nearest "$flag")
      case $error in *=*) flag="$flag=..." ;; esac
      [ "$meant" != "$flag" ] || meant=''
      end 78 "error: invalid argument: $flag${meant:+ (did you mean $meant?)}" ;;
    'error: invalid argument: '*)
      # It may be a key, or what is left of a flag that we have taken out.
      [ -z "$doubt" ] || break
      end 78 'error: unrecognized arguments: a value that belongs to no flag' ;;
    'error while handling '*) ;;
    *) break ;;
  esac
  # shellcheck disable=SC2016
  case "$* $(env)" in *"$name"[\ =]'$('*) error="$name refers to a variable that is not set" ;; esac
  case ${error#*\": } in
    sto[a-z] | sto[a-z][a-z] | sto[a-z][a-z][a-z] | 'invalid value'* | *'unknown value for'* | \
      'Unsupported cache type'* | 'the argument has been removed'* | '[json.exception.parse_error'* | \
      'unknown speculative type'* | 'Unknown reasoning format'* | *'Invalid type for KV override'*)
      end 78 "$error" ;;
  esac
  # A device or a file that only a real start may have. The flags after it can still be judged.
  doubt=$error
  case $name in
    -*) left_out="$left_out$name " ;;
    LLAMA_*) unset "$name" ;;
    *) break ;;
  esac
done
end 1 "cannot tell: ${doubt:-${error:-$program did not get as far as its arguments}}"
