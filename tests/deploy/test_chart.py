"""Renders the Helm chart, and reads the result as Kubernetes would. No cluster is needed."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from functools import cache

import pytest
import yaml
from support.package import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not on PATH")

CHART = ROOT / "deploy/helm/quire"
REQUIRED = {"image": {"repository": "example/quire"}, "model": "owner/model"}
ROUTER = {"podSelector": {"matchLabels": {"app": "router"}}}
DECODERS = {"podSelector": {"matchLabels": {"app.kubernetes.io/instance": "decode"}}}

GROUP = {"parallel": {"tensor": 4, "pipeline": 2}, "multiHost": {"hosts": 2}}
EVERYTHING = {
    "servedModelNames": ["heron", "egret"],
    "extraArgs": ["--max-model-len", 4096],
    "replicas": 3,
    "parallel": {"tensor": 2, "pipeline": 3, "data": 2, "expert": True},
    "multiHost": {"hosts": 3, "leaderLabels": {"pool": "chat"}},
    "resources": {"limits": {"memory": "64Gi"}, "requests": {"cpu": 8}},
    "port": 9000,
    "apiKey": {"existingSecret": "keys"},
    "hfToken": {"existingSecret": "hub", "key": "read"},
    "tls": {"existingSecret": "certificate"},
    "cache": {"existingClaim": "models"},
    "extraVolumes": [{"name": "adapters", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "adapters", "mountPath": "/adapters"}],
    "shutdown": {"delaySeconds": 10, "timeoutSeconds": 600},
    "metrics": {"scrapeAnnotations": True, "serviceMonitor": {"enabled": True}},
    "disaggregation": {"role": "prefill"},
    "kvEvents": {"enabled": True},
    "networkPolicy": {"enabled": True, "peers": [DECODERS], "subscribers": [ROUTER]},
    "podLabels": {"team": "true"},
    "nodeSelector": {"gpu": "h100"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
}
SETS = {
    "default": {},
    "cpu": {"device": "cpu", "shutdown": {"delaySeconds": 0}, "cache": {"sizeLimit": "20Gi"}},
    "group": GROUP,
    "everything": EVERYTHING,
}
each_set = pytest.mark.parametrize("values", SETS.values(), ids=SETS)


@cache
def run_helm(words, text):
    command = ["helm", *words, CHART, "--values", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


def helm(words, values):
    return run_helm(tuple(words), json.dumps(REQUIRED | values, ensure_ascii=False))


def render(values, release="chat"):
    """The chart's objects, by kind."""
    result = helm(["template", release], values)
    assert result.returncode == 0, result.stderr
    return {item["kind"]: item for item in yaml.safe_load_all(result.stdout) if item}


def pods(values, **options):
    """The template of the pods that serve HTTP, and then that of the workers if there are any."""
    objects = render(values, **options)
    if "Deployment" in objects:
        return [objects["Deployment"]["spec"]["template"]]
    group = objects["LeaderWorkerSet"]["spec"]["leaderWorkerTemplate"]
    return [group["leaderTemplate"], group["workerTemplate"]]


def container(pod):
    [only] = pod["spec"]["containers"]
    return only


def selects(selector, item):
    return selector.items() <= item["metadata"]["labels"].items()


def expand(text, variables):
    """Kubernetes reads $$ as $, and $(NAME) as the variable, if there is one."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]),
        text,
    )


def command_line(pod, address="10.0.0.7", **injected):
    """The arguments and variables that the process gets. A Secret's value is NAME/KEY."""
    variables = dict(injected)
    for entry in container(pod)["env"]:
        match entry:
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                value = address
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                value = f"{name}/{key}"
            case _:
                value = expand(entry["value"], variables)
        variables[entry["name"]] = value
    return [expand(word, variables) for word in container(pod)["args"]], variables


def group_variables(size, index, leader):
    """What the controller of LeaderWorkerSets gives each container."""
    return {
        "LWS_GROUP_SIZE": str(size),
        "LWS_WORKER_INDEX": str(index),
        "LWS_LEADER_ADDRESS": leader,
    }


def flag(args, name):
    return args[args.index(name) + 1]


def stop_delay(pod):
    if "lifecycle" not in container(pod):
        return 0
    program, seconds = container(pod)["lifecycle"]["preStop"]["exec"]["command"]
    assert program == "sleep"
    return int(seconds)


@each_set
def test_lint(values):
    result = helm(["lint", "--strict"], values)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_default_is_a_deployment_and_a_service():
    objects = render({})
    assert objects.keys() == {"Deployment", "Service"}
    spec = objects["Deployment"]["spec"]
    assert selects(spec["selector"]["matchLabels"], spec["template"])
    assert container(spec["template"])["image"] == "example/quire:latest"
    startup = container(spec["template"])["startupProbe"]
    assert spec["progressDeadlineSeconds"] > startup["periodSeconds"] * startup["failureThreshold"]


@each_set
def test_the_service_reaches_only_this_releases_servers(values):
    service = render(values)["Service"]["spec"]
    server, *workers = pods(values)
    assert selects(service["selector"], server)
    for pod in workers + pods(values, release="other"):
        assert not selects(service["selector"], pod)
    ports = {port["name"]: port["containerPort"] for port in container(server)["ports"]}
    [port] = service["ports"]
    assert ports[port["targetPort"]] == int(flag(container(server)["args"], "--port"))


@each_set
def test_only_servers_are_probed(values):
    server, *workers = pods(values)
    scheme = "HTTPS" if "--ssl-certfile" in container(server)["args"] else "HTTP"
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        request = container(server)[probe]["httpGet"]
        assert request == {"path": "/health", "port": "http", "scheme": scheme}
        assert not any(probe in container(worker) for worker in workers)
    # Hosts look for each other for 10 minutes, and then have a model to load.
    startup = container(server)["startupProbe"]
    assert startup["periodSeconds"] * startup["failureThreshold"] > 600


@each_set
def test_nothing_is_stopped_before_the_drain_ends(values):
    server, *workers = pods(values)
    drain = stop_delay(server) + int(flag(container(server)["args"], "--shutdown-timeout"))
    assert server["spec"]["terminationGracePeriodSeconds"] > drain
    for worker in workers:
        assert worker["spec"]["terminationGracePeriodSeconds"] > stop_delay(worker) > drain


@each_set
def test_pods_fit_the_image(values):
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert 'ENTRYPOINT ["quire", "serve"]' in dockerfile
    user = int(re.search(r"^USER (\d+)", dockerfile, re.MULTILINE)[1])
    home = re.search(r"HF_HOME=(\S+)", dockerfile)[1]
    for pod in pods(values):
        context = pod["spec"]["securityContext"]
        assert context["runAsNonRoot"] and context["runAsUser"] == context["fsGroup"] == user
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        mounts = {m["mountPath"]: volumes[m["name"]] for m in container(pod)["volumeMounts"]}
        assert len(mounts) == len(volumes)
        assert mounts["/dev/shm"]["emptyDir"]["medium"] == "Memory"
        if values is EVERYTHING:
            assert mounts[home]["persistentVolumeClaim"] == {"claimName": "models"}
        else:
            assert mounts[home]["emptyDir"] == values.get("cache", {})


@pytest.mark.parametrize(
    "values, resources",
    [
        ({}, {"limits": {"nvidia.com/gpu": 1}}),
        (SETS["cpu"], None),
        ({"parallel": {"tensor": 2, "data": 3}, "gpuResource": "a/b"}, {"limits": {"a/b": 6}}),
        (GROUP, {"limits": {"nvidia.com/gpu": 4}}),
        (EVERYTHING, {"limits": {"nvidia.com/gpu": 4, "memory": "64Gi"}, "requests": {"cpu": 8}}),
    ],
)
def test_each_pod_has_a_gpu_for_each_of_its_ranks(values, resources):
    for pod in pods(values):
        assert container(pod).get("resources") == resources


def test_a_group():
    objects = render(EVERYTHING)
    assert "Deployment" not in objects
    group = objects["LeaderWorkerSet"]
    # The controller makes a Service with the group's name.
    assert group["metadata"]["name"] != objects["Service"]["metadata"]["name"]
    assert group["spec"]["startupPolicy"] == "LeaderCreated"
    template = group["spec"]["leaderWorkerTemplate"]
    assert (template["size"], template["restartPolicy"]) == (3, "RecreateGroupOnPodRestart")

    leader, worker = pods(EVERYTHING)
    assert container(worker)["args"] == [*container(leader)["args"], "--headless"]
    args, _ = command_line(worker, **group_variables(3, 2, "leader"))
    expected = {
        "--nnodes": "3",
        "--node-rank": "2",
        "--master-addr": "leader",
        "--tensor-parallel-size": "2",
        "--pipeline-parallel-size": "3",
        "--data-parallel-size": "2",
    }
    assert {name: flag(args, name) for name in expected} == expected
    assert "--enable-expert-parallel" in args
    assert selects({"team": "true", "pool": "chat"}, leader)
    assert selects({"team": "true"}, worker) and not selects({"pool": "chat"}, worker)
    assert worker["spec"]["nodeSelector"] == {"gpu": "h100"}


def test_secrets_come_through_the_environment():
    leader, worker = (command_line(pod)[1] for pod in pods(EVERYTHING))
    assert leader["VLLM_API_KEY"] == "keys/api-key" and "VLLM_API_KEY" not in worker
    assert leader["HF_TOKEN"] == worker["HF_TOKEN"] == "hub/read"
    assert command_line(*pods({}))[1].keys() == {"POD_IP"}


def test_metrics_are_scraped_from_servers():
    objects = render(EVERYTHING)
    monitor = objects["ServiceMonitor"]["spec"]
    assert selects(monitor["selector"]["matchLabels"], objects["Service"])
    [endpoint] = monitor["endpoints"]
    assert endpoint["port"] == objects["Service"]["spec"]["ports"][0]["name"]
    assert (endpoint["scheme"], endpoint["path"]) == ("https", "/metrics")
    leader, worker = pods(EVERYTHING)
    assert leader["metadata"]["annotations"]["prometheus.io/port"] == "9000"
    assert "annotations" not in worker["metadata"]


@pytest.mark.parametrize(
    "role, name", [("prefill", "kv_producer"), ("decode", "kv_consumer"), ("both", "kv_both")]
)
def test_roles(role, name):
    values = {"disaggregation": {"role": role, "loadFailurePolicy": "recompute"}}
    args, variables = command_line(*pods(values))
    assert json.loads(flag(args, "--kv-transfer-config")) == {
        "kv_connector": "NixlConnector",
        "kv_role": name,
        "kv_load_failure_policy": "recompute",
    }
    assert variables["VLLM_NIXL_SIDE_CHANNEL_HOST"] == "10.0.0.7"
    assert variables["VLLM_NIXL_SIDE_CHANNEL_PORT"] == "5600"


@pytest.mark.parametrize(
    "values, topic",
    [
        (EVERYTHING, "kv@10.0.0.7:9000@heron"),
        ({"kvEvents": {"enabled": True}, "model": 'a"b\\$$'}, 'kv@10.0.0.7:8000@a"b\\$$'),
        ({"kvEvents": {"enabled": True, "topic": "at $(POD_IP)"}}, "at 10.0.0.7"),
    ],
)
def test_kv_events(values, topic):
    args, _ = command_line(pods(values)[0])
    assert json.loads(flag(args, "--kv-events-config")) == {
        "enable_kv_cache_events": True,
        "endpoint": "tcp://*:5557",
        "topic": topic,
    }


def test_the_network_policy_opens_only_http_to_everyone():
    policy = render(EVERYTHING)["NetworkPolicy"]["spec"]
    assert all(selects(policy["podSelector"]["matchLabels"], pod) for pod in pods(EVERYTHING))
    assert policy["policyTypes"] == ["Ingress"]
    assert policy["ingress"] == [
        {"from": [{"podSelector": policy["podSelector"]}, DECODERS]},
        {"ports": [{"port": 9000}]},
        {"ports": [{"port": 5557}, {"port": 5558}], "from": [ROUTER]},
    ]


def test_an_empty_list_of_subscribers_admits_no_one():
    network = {"enabled": True, "clients": [ROUTER], "peers": [DECODERS]}
    policy = render(EVERYTHING | {"networkPolicy": network})["NetworkPolicy"]["spec"]
    assert all(rule["from"] for rule in policy["ingress"])


AWKWARD = [
    "",
    " two  words ",
    'it\'s "quoted" \\ # and: [more], {still} & *so',
    "{{ .Release.Name }} {% if x %}<|end|>{% endif %}",
    "line\n---\nkind: Secret\n\n",
    "$$x$$ $ $$$ $(UNSET) $(a$$b) ${HOME} `id` $(",
    "tab\t\r\x1b é 鷺 🦩",
    *["true", "no", "null", "~", "010", "1e3"],
]


@pytest.mark.parametrize("base", [{}, GROUP], ids=["deployment", "group"])
def test_text_arrives_unchanged(base):
    env = [{"name": f"V{i}", "value": text} for i, text in enumerate(AWKWARD)]
    annotations = {f"a{i}": text for i, text in enumerate(AWKWARD)}
    values = {"model": AWKWARD[2], "extraArgs": AWKWARD, "env": env, "podAnnotations": annotations}
    pod = pods(base | values)[0]
    args, _ = command_line(pod)
    assert args[0] == AWKWARD[2]
    assert args[-len(AWKWARD) :] == AWKWARD
    assert container(pod)["env"][-len(env) :] == env
    assert pod["metadata"]["annotations"] == annotations


def test_extra_args_take_numbers_maps_and_variables():
    words = [64000000, 0.85, -1, {"method": "ngram", "n": 2000000}, "--host=$(POD_IP)"]
    args, _ = command_line(*pods({"extraArgs": words}))
    text = '{"method":"ngram","n":2000000}'
    assert args[-5:] == ["64000000", "0.85", "-1", text, "--host=10.0.0.7"]


def test_flags_that_resemble_the_charts_own_are_allowed():
    words = ["--model-impl", "auto", "--kv-events-config", "{}", "--max-model-len", "-q", "--"]
    assert command_line(*pods({"extraArgs": words}))[0][-len(words) :] == words


REFUSALS = [
    ({"image": {}}, "image.repository is required"),
    ({"model": ""}, "model is required"),
    ({"replica": 2}, "replica"),
    ({"device": "tpu"}, "device"),
    ({"parallel": {"tensor": 0}}, "tensor"),
    ({"shmSize": "2 GB"}, "shmSize"),
    ({"extraArgs": "--seed 1"}, "extraArgs"),
    ({"env": [{"name": "A", "value": 1}]}, "env"),
    ({"disaggregation": {"role": "kv_producer"}}, "role"),
    ({"parallel": {"tensor": 4}, "multiHost": {"hosts": 3}}, "multiHost.hosts (3) must divide"),
    ({"resources": {"limits": {"nvidia.com/gpu": 2}}}, "number of GPUs follows from"),
    ({"rollout": {"maxUnavailable": "0%"}}, "must not both be 0"),
    ({"podLabels": {"app.kubernetes.io/component": "x"}}, "selects its pods"),
    ({"fullnameOverride": "8b"}, "must start with a letter"),
    (GROUP | {"fullnameOverride": "a" * 41}, "at most 40"),
    ({"extraArgs": ["-tp", 2]}, "set the value parallel.tensor"),
    ({"extraArgs": ["--pipeline_parallel=2"]}, "set the value parallel.pipeline"),
    ({"extraArgs": ["--port=1"]}, "set the value port"),
    (EVERYTHING | {"extraArgs": ["--kv-events-config.topic", "a"]}, "set the value kvEvents"),
    (EVERYTHING | {"env": [{"name": "HF_TOKEN", "value": "a"}]}, "sets it from hfToken"),
    (EVERYTHING | {"port": 5558}, "port and kvEvents.port of rank 1 are both 5558"),
    (EVERYTHING | {"kvEvents": {"enabled": True, "port": 65535}}, "above 65535"),
    (EVERYTHING | {"networkPolicy": {"enabled": True}}, "networkPolicy.peers must"),
    ({"kvEvents": {"enabled": True}, "networkPolicy": {"enabled": True}}, "subscribers must"),
]


@pytest.mark.parametrize("values, message", REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals(values, message):
    result = helm(["template", "chat"], values)
    assert result.returncode != 0
    assert message in result.stderr


def test_the_manuals_examples_render():
    page = (ROOT / "docs/kubernetes.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        render(yaml.safe_load(example))


def free_ports(count):
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(server).getsockname()[1] for server in servers]


@pytest.mark.parametrize(
    "values, rank", [({}, 0), (EVERYTHING, 0), (EVERYTHING, 1)], ids=["default", "leader", "worker"]
)
def test_the_program_accepts_the_arguments(build_dir, pem, tmp_path, values, rank):
    """It must get as far as the model, which is missing. A bad flag would give status 2."""
    http, master, transfer, events = free_ports(4)
    model = tmp_path / "no-such-model"
    local = {
        "model": str(model),
        "device": "cpu",
        "port": http,
        "multiHost": values.get("multiHost", {}) | {"masterPort": master},
        "disaggregation": values.get("disaggregation", {}) | {"sideChannelPort": transfer},
        "kvEvents": values.get("kvEvents", {}) | {"port": events},
        "extraArgs": [*values.get("extraArgs", []), "--host", "127.0.0.1"],
    }
    pod = pods(values | local)[rank]
    args, variables = command_line(pod, "127.0.0.1", **group_variables(3, rank, "127.0.0.1"))
    args = [
        word.replace("tcp://*", "tcp://127.0.0.1").replace("/etc/quire/tls/tls", f"{pem}/server")
        for word in args
    ]
    result = subprocess.run(
        [build_dir / "quire", "serve", *args],
        env=variables | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=20,
    )
    assert result.returncode == 1, result.stderr
    assert model.name in result.stderr.splitlines()[-1]
