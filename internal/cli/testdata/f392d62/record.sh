#!/bin/sh
# Writes up.tar.gz. The tiphys on the PATH must be built from f392d62, and kubectl is needed too.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
dir=$(mktemp -d /tmp/tiphys-up.XXXXXX)
export KUBECONFIG="$dir/cluster/kubeconfig"
tiphys up --dir "$dir/cluster" > "$dir/output" &
up=$!
trap 'kill $up' EXIT
until [ -s "$dir/output" ]; do kill -0 $up; sleep 1; done

printf Colchis > "$dir/chart"
tiphys package upload chart@1 "$dir/chart"
kubectl create --validate=false -f "$here/workflows.yaml"
timeout 120 sh -c 'until kubectl get workflow voyage -o json | grep -q "\"Suspend\""; do sleep 1; done'
kubectl wait --timeout=120s pod -l workflows.argoproj.io/workflow=interrupted --for=jsonpath='{.status.phase}'=Running

trap - EXIT
kill $up
wait $up || true
rm "$KUBECONFIG" # it holds credentials, and each start writes it anew
tar -C "$dir/cluster" --owner=0 --group=0 --numeric-owner --sort=name -cf - . | gzip -9n > "$here/up.tar.gz"
rm -r "$dir"
