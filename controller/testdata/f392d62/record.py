#!/usr/bin/env python3
"""Writes recording.json.gz. kubectl must lead to a cluster with a kubelet, and with manifests/overlays/store of f392d62."""
import gzip
import json
import pathlib
import subprocess
import time

HERE = pathlib.Path(__file__).parent
NAMESPACE = "recorded-namespace"


def kubectl(*args, stdin=None):
    return subprocess.run(["kubectl", "-n", NAMESPACE, *args], input=stdin, text=True, check=True, stdout=subprocess.PIPE).stdout


def objects(kind):
    items = json.loads(kubectl("get", kind, "-o", "json"))["items"]
    for item in items:
        for field in ["resourceVersion", "generation", "creationTimestamp"]:
            item["metadata"].pop(field, None)
    return items


def until(holds):
    deadline = time.time() + 300
    while not holds({w["metadata"]["name"]: w.get("status", {}) for w in objects("workflows")}):
        assert time.time() < deadline, "timed out"
        time.sleep(2)


def running(workflows):
    return sum(n["type"] == "Pod" and n["phase"] == "Running" for w in workflows.values() for n in w.get("nodes", {}).values())


kubectl("create", "namespace", NAMESPACE)
for document in (HERE / "workflows.yaml").read_text().split("\n---\n"):
    kubectl("create", "-f", "-", stdin=document)
    until(lambda workflows: all("phase" in w for w in workflows.values()))
until(lambda workflows: running(workflows) == 7)
kubectl("annotate", "workflow", "suspended", "tiphys.io/suspended=low tide")
kubectl("patch", "workflow", "draining", "--type=merge", "-p", '{"spec": {"shutdown": "Stop"}}')
until(lambda workflows: "Draining" in json.dumps(workflows["draining"]) and "handing over" in kubectl("logs", "draining", "-c", "main"))
before = {"workflows": objects("workflows"), "pods": objects("pods")}

names = [pod["metadata"]["name"] for pod in before["pods"]]
for name in names:
    kubectl("exec", name, "-c", "main", "--", "touch", "/tmp/go")
kubectl("annotate", "workflow", "suspended", "tiphys.io/suspended-")
until(lambda workflows: all(w.get("finishedAt") for w in workflows.values()) and
      all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in objects("pods")))
after = {"workflows": objects("workflows"), "pods": [pod for pod in objects("pods") if pod["metadata"]["name"] in names]}
logs = {name: kubectl("logs", name, "-c", "main") for name in names}

text = json.dumps({"before": before, "after": after, "logs": logs}, indent=1, sort_keys=True)
text = text.replace('"%s"' % before["pods"][0]["spec"]["nodeName"], '"node-1"')
(HERE / "recording.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
kubectl("delete", "namespace", NAMESPACE, "--wait=false")
