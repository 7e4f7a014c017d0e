"""The manifests, as the schemas of Kubernetes and our own commands read them. Nothing is run."""

import re
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from dispatcher.cli.app import app
from dispatcher.common.times import parse_duration

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "compose" / "kubernetes"
FILES = [file for file in sorted(FOLDER.glob("*.yaml")) if file.name != "adapter-values.yaml"]
OBJECTS = [each for file in FILES for each in yaml.safe_load_all(file.read_text())]
PODS = [each["spec"]["template"]["spec"] for each in OBJECTS if "template" in each["spec"]]
CONTAINERS = {
    each["name"]: (pod, each)
    for pod in PODS
    for each in pod.get("initContainers", []) + pod["containers"]
}


def options_of(name, monkeypatch, folder):
    """Parse a container's command line, with its variables and its mounted secrets."""
    pod, container = CONTAINERS[name]
    for item in pod["volumes"][0]["secret"]["items"]:
        (folder / item["path"]).write_text(f"the {item['key']}\n")
    mount = container["volumeMounts"][0]["mountPath"]
    own = [each for each in container["env"] if each["name"] != "POD_NAMESPACE"]
    for each in own:
        value = each["value"].replace(mount, str(folder)).replace("$(POD_NAMESPACE)", "ops")
        monkeypatch.setenv(each["name"], value)
    _, word, *arguments = container["command"]
    command = typer.main.get_command(app).commands[word]
    known = re.findall(r"\w+", str([parameter.envvar for parameter in command.params]))
    assert {each["name"].removesuffix("_FILE") for each in own} <= set(known)
    return command.make_context(word, arguments).params


def test_every_object_fits_its_schema_and_says_that_it_was_not_run():
    assert len(OBJECTS) == 8
    for each in OBJECTS:
        kubernetes_validate.validate(each, "1.32", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**OBJECTS[0], "spek": {}}, "1.32", strict=True)
    assert all(file.read_text().startswith("# Not run") for file in FOLDER.glob("*.yaml"))


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_command_gets_its_secrets_and_listens_where_it_is_probed(name, monkeypatch, tmp_path):
    pod, container = CONTAINERS[name]
    options = options_of(name, monkeypatch, tmp_path)
    for item in pod["volumes"][0]["secret"]["items"]:
        assert options[item["key"]] == f"the {item['key']}"
    if name in ("scheduler", "worker", "web"):
        [port], kind = container["ports"], "" if name == "web" else "monitor_"
        assert (options[f"{kind}host"], options[f"{kind}port"]) == (
            "0.0.0.0",
            port["containerPort"],
        )
        assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": port["name"]}
        assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": port["name"]}


def test_workers_stop_in_time_and_scale_on_the_documented_metrics(monkeypatch, tmp_path):
    options = options_of("worker", monkeypatch, tmp_path)
    stop = parse_duration(options["stop_timeout"], "stop_timeout").total_seconds()
    assert stop + 15 <= CONTAINERS["worker"][0]["terminationGracePeriodSeconds"]
    [scaler] = [each for each in OBJECTS if each["kind"] == "HorizontalPodAutoscaler"]
    external = scaler["spec"]["metrics"][0]["external"]
    assert int(external["target"]["averageValue"]) == options["concurrency"]
    assert external["metric"]["selector"]["matchLabels"]["queue"] in options["queue"]
    [rule] = yaml.safe_load((FOLDER / "adapter-values.yaml").read_text())["rules"]["external"]
    assert rule["name"]["as"] == external["metric"]["name"]
    metrics = re.findall(r"dispatcher_\w+", rule["metricsQuery"])
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert len(metrics) == 2 and all(f"{each}{{queue=" in manual for each in metrics)


def test_the_web_service_answers_to_its_name_in_the_cluster(monkeypatch, tmp_path):
    assert "dispatcher-web.ops.svc," in ",".join(
        options_of("web", monkeypatch, tmp_path)["allowed_hosts"]
    )
