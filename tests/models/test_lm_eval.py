"""lm-eval must find the same log-likelihoods through the server as through transformers."""

import json
import os
import subprocess
import sys

import pytest
from support.server import serve

QUESTIONS = [
    {"question": "Which of these is a river?", "choices": ["The Danube", "Mount Fuji", "Tuesday"]},
    {"question": "What do bees make?", "choices": ["Honey", "Glass bottles", "Électricité ⚡"]},
    {"question": "Two plus two is", "choices": ["four", "twenty-two", "4.5"]},
]

TASKS = {
    "quiz": {
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    },
    "perplexity": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{question}} {{choices[0]}}.",
        "metric_list": [{"metric": "word_perplexity"}],
    },
}

# In a process of its own, because its libraries read their settings when they are imported.
EVALUATE = """
import json, sys
import lm_eval
from lm_eval.tasks import TaskManager

folder, tasks, models = json.loads(sys.argv[1])
found = {}
for model, arguments in models.items():
    manager = TaskManager(include_path=folder, include_defaults=False)
    run = lm_eval.simple_evaluate(
        model, arguments, tasks, batch_size=4, task_manager=manager, bootstrap_iters=0
    )
    found[model] = {t: [s["filtered_resps"] for s in run["samples"][t]] for t in tasks}
with open(folder + "/found", "w") as file:
    json.dump(found, file)
"""


def test_log_likelihoods_equal_those_of_transformers(build_dir, real_model, tmp_path):
    data = tmp_path / "questions.jsonl"
    data.write_text("".join(json.dumps(question) + "\n" for question in QUESTIONS))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    for name, task in TASKS.items():
        config = {"task": name, "test_split": "test"} | source | task
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config))

    flags = ["--device", "cpu", "--dtype", "float32", "--max-model-len", 256]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache"), "no_proxy": "127.0.0.1"}
    with serve(build_dir, real_model, *flags) as server:
        models = {
            "hf": {"pretrained": str(real_model), "dtype": "float32", "device": "cpu"},
            "local-completions": {
                "model": str(real_model),
                "base_url": server.url + "/v1/completions",
                "max_length": 256,
            },
        }
        arguments = json.dumps([str(tmp_path), list(TASKS), models])
        command = [sys.executable, "-c", EVALUATE, arguments]
        subprocess.run(command, env=os.environ | offline, check=True, timeout=600)

    theirs, ours = json.loads((tmp_path / "found").read_text()).values()
    assert len(ours["quiz"]) == len(ours["perplexity"]) == len(QUESTIONS)
    for expected, found in zip(theirs["quiz"], ours["quiz"], strict=True):
        assert found == [[pytest.approx(score, abs=1e-3), greedy] for score, greedy in expected]
    assert ours["perplexity"] == [pytest.approx(text, abs=1e-3) for text in theirs["perplexity"]]
