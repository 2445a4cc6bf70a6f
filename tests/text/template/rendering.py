"""Renders a template with Quire and with transformers."""

import json
import subprocess
import warnings

from transformers.utils import chat_template_utils

ONE_MESSAGE = [{"role": "user", "content": "Hi"}]


class Probe:
    """A running template_probe."""

    def __init__(self, program, empty_folder):
        self.empty_folder = empty_folder
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()

    def render(
        self,
        source=None,
        *,
        folder=None,
        add_generation_prompt=False,
        continue_final_message=False,
        **variables,
    ):
        """The answer has `text` or `error`, unless the folder has no template."""
        request = {
            "folder": str(folder or self.empty_folder),
            "variables": {"messages": ONE_MESSAGE, **variables},
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
        }
        if source is not None:
            request["source"] = source
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the probe died on {source!r:.300}"
        return json.loads(line)


def reference(source, messages=ONE_MESSAGE, **variables):
    """What apply_chat_template gives, or None if it fails."""
    conversation = chat_template_utils._normalize_chat_messages(messages)
    try:
        with warnings.catch_warnings(action="ignore"):
            rendered, _ = chat_template_utils.render_jinja_template(
                [conversation], chat_template=source, **variables
            )
    except Exception:
        return None
    return rendered[0]


def assert_same(probe, source, **variables):
    expected = reference(source, **variables)
    assert expected is not None, f"transformers cannot render {source!r}"
    answer = probe.render(source, **variables)
    assert answer.get("text") == expected, (source, answer.get("error"))


def assert_same_or_both_fail(probe, source, **variables):
    """Returns whether the template rendered."""
    answer = probe.render(source, **variables)
    assert answer.get("text") == reference(source, **variables), (source, answer.get("error"))
    return "text" in answer
