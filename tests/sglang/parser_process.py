"""Runs in SGLang's venv. It prints the parser's flags, then answers each command line it reads."""

import argparse
import contextlib
import io
import json
import os
import sys

from tests.support import trial_fork


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # SGLang's libraries log to standard output

    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    flags = [
        {"name": a.option_strings[0][2:], "dest": a.dest, "action": type(a).__name__}
        | {"type": getattr(a.type, "__name__", "")}
        for a in parser._actions
    ]
    print(json.dumps(flags), file=answers)
    for line in sys.stdin:
        request, errors = json.loads(line), io.StringIO()
        if "trial" in request:
            print(json.dumps(trial_fork.run(request["trial"], request["env"])), file=answers)
            continue
        try:
            with contextlib.redirect_stderr(errors):
                answer = {"values": vars(parser.parse_args(request["arguments"]))}
        except (SystemExit, Exception) as error:
            answer = {"error": f"{error!r} {errors.getvalue()[-400:]}"}
        print(json.dumps(answer, default=str), file=answers)


if __name__ == "__main__":
    main()
