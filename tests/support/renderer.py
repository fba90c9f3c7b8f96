"""Reprise's template engine as a Python object, and transformers' to judge it by."""

import datetime
import functools
import json
import subprocess

from support.programs import program

TODAY = datetime.datetime(2031, 2, 3)  # As in render_template.cc.


class Rejected:
    """A failure to render. All are equal, since two engines word their errors differently."""

    def __init__(self, reason):
        self.reason = reason

    def __eq__(self, other):
        return isinstance(other, Rejected)

    def __repr__(self):
        return f"Rejected({self.reason!r})"


class Renderer:
    """Each method returns the text, or Rejected."""

    def __init__(self):
        self._process = subprocess.Popen(
            [program("render_template")], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def render(self, template, variables):
        return self._ask({"template": template, "variables": variables})

    def render_chat(self, files, body):
        return self._ask({"files": files, "body": body})

    def close(self):
        self._process.communicate()

    def _ask(self, job):
        self._process.stdin.write(json.dumps(job).encode() + b"\n")
        self._process.stdin.flush()
        answer = json.loads(self._process.stdout.readline())
        return answer["text"] if "text" in answer else Rejected(answer["error"])


def or_rejected(function, *arguments, **named):
    try:
        return function(*arguments, **named)
    except Exception as error:
        return Rejected(repr(error))


@functools.cache
def _environment():
    from transformers.utils.chat_template_utils import _compile_jinja_template

    return _compile_jinja_template("").environment


def render_with_jinja2(template, variables):
    """Renders in the environment that transformers sets up."""
    variables = variables | {"strftime_now": TODAY.strftime}
    return or_rejected(lambda: _environment().from_string(template).render(variables))
