"""A second Python process, for tests that need an environment of their own."""

import ast
import subprocess
import sys
import tempfile

from support import DEADLINE_SECONDS, environment

_SERVE = """
import sys
exec(sys.argv[1])
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


class Python:
    """Another interpreter, which runs `source`, then evaluates expressions. `stderr` is set at its end."""

    def __init__(self, source, env, prefix=()):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*prefix, sys.executable, "-c", _SERVE, source],
            env=environment(env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )

    def __call__(self, expression):
        print(expression, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"the interpreter ended during {expression}"
        return ast.literal_eval(answer)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self._process.kill()
        self._process.communicate(timeout=DEADLINE_SECONDS)
        with self._errors:
            self._errors.seek(0)
            self.stderr = self._errors.read()
        assert failure or self._process.returncode == 0, self.stderr
        if failure:
            print(self.stderr, file=sys.stderr)
