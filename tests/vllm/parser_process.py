"""Runs in vLLM's venv. It prints the parser's flags, then answers each command line on its input.

Everything is one line of JSON. Loading vLLM takes half a minute, so one process serves all tests.
"""

import contextlib
import dataclasses
import io
import json
import os
import sys

from tests.support import trial_fork


def plain(value):
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    return str(value)


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # vLLM logs to standard output

    from vllm.entrypoints.cli import main as cli
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    # Loads what the whole command does, for the trials that are forked from here.
    sys.argv = ["vllm"]
    cli.main()

    parser, serve = FlexibleArgumentParser(), ServeSubcommand()
    actions = serve.subparser_init(parser.add_subparsers(dest="subparser"))._actions
    flags = [{"dest": action.dest, "nargs": action.nargs} for action in actions]
    print(json.dumps(flags, default=plain), file=answers)
    for line in sys.stdin:
        request, errors = json.loads(line), io.StringIO()
        if "trial" in request:
            print(json.dumps(trial_fork.run(request["trial"], request["env"])), file=answers)
            continue
        try:
            with contextlib.redirect_stderr(errors):
                parsed = parser.parse_args(request["arguments"])
                if request["validate"]:
                    serve.validate(parsed)
            answer = {"values": vars(parsed)}
        except (SystemExit, Exception) as error:
            answer = {"error": f"{error!r} {errors.getvalue()[-400:]}"}
        print(json.dumps(answer, default=plain, skipkeys=True), file=answers)


if __name__ == "__main__":
    main()
