import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from server.helpers import assert_alive, ok, user

from server import agents

GENERATING = ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"]


@pytest.fixture(scope="module")
def document(parrot):
    return ok(parrot.get("/openapi.json"))


def body_schema(document, path):
    return document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]


def test_it_is_valid_openapi(document):
    from schemathesis.specs.openapi.definitions import OPENAPI_31_VALIDATOR

    OPENAPI_31_VALIDATOR.validate(document)
    assert set(document["paths"]["/v1/responses/{id}"]) == {"get", "delete"}
    for path, operations in document["paths"].items():
        if "requestBody" in operations.get("post", {}):
            jsonschema.Draft202012Validator.check_schema(body_schema(document, path))


@pytest.mark.parametrize(
    ("path", "good"),
    [
        ("/v1/completions", {"prompt": [[5, 6], "Hi"]}),
        ("/v1/chat/completions", {"messages": user("Hi")}),
        ("/v1/responses", {"input": user("Hi"), "text": {"format": {"type": "text"}}}),
        ("/v1/messages", {"messages": user("Hi"), "max_tokens": 4}),
    ],
)
def test_the_schema_and_the_server_agree(parrot, document, path, good):
    validator = jsonschema.Draft202012Validator(body_schema(document, path))
    changes = [{}, {"top_p": 0}, {"top_p": 1}, {"top_k": -2}, {"seed": None}, {"stream": "yes"}]
    for body in (good | change for change in changes):
        assert validator.is_valid(body) == (parrot.post(path, **body).status_code == 200), body


def make_acceptable(document):
    """Narrows the schemas, since few requests with many random fields get past the checks."""
    for path in GENERATING:
        body_schema(document, path)["maxProperties"] = 4
    said = {"role": {"const": "user"}, "content": {"type": "string", "minLength": 1}}
    message = {"type": "object", "properties": said, "required": list(said)}
    for path in ["/v1/chat/completions", "/v1/messages"]:
        schema = body_schema(document, path)
        schema["properties"]["messages"] = {"type": "array", "items": message, "minItems": 1}
        schema["required"] = sorted({"messages", *schema.get("required", [])})


@pytest.mark.parametrize("narrowed", [False, True])
def test_schemathesis_finds_no_server_error(build_dir, tmp_path, narrowed):
    # The cap keeps each generation short.
    flags = ["--override-generation-config", '{"max_new_tokens": 8}']
    env = {"VLLM_ENABLE_RESPONSES_API_STORE": "1"}
    with agents.run_agent_parrot(build_dir, tmp_path, *flags, env=env) as server:
        document = ok(server.get("/openapi.json"))
        # With a random name for the model, few requests would get past a 404.
        for path in GENERATING:
            body_schema(document, path)["properties"]["model"] = {"const": "parrot"}
        if narrowed:
            make_acceptable(document)
        (tmp_path / "openapi.json").write_text(json.dumps(document))
        result = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                *["run", "openapi.json", "--url", server.url, "--checks", "not_a_server_error"],
                *["--seed", "1", "--max-examples", "25", "--phases", "fuzzing"],
                *["--max-redirects", "0", "--generation-database", "none"],
                *["--suppress-health-check", "all"],
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        for path in GENERATING:
            assert f'"POST {path}" {200 if narrowed else ""}' in server.log(), path
        assert_alive(server)
