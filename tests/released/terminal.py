"""A program for a released commit: runs each command line from stdin, and answers with its status and output."""

import json
import os
import sys

from click.testing import CliRunner

from twinspark import get_spark
from twinspark.cli import main

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that nothing else that prints can pass for an answer
    get_spark(conf=json.loads(sys.argv[1]))
    for line in sys.stdin:
        result = CliRunner().invoke(main, json.loads(line), catch_exceptions=False)
        print(json.dumps([result.exit_code, result.output]), file=answers, flush=True)
