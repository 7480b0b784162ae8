package engine_test

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

func besideTheStore(in engine.Input, namespace string) engine.Input {
	in.Settings.OwnAccount.Namespace = namespace
	in.Settings.StoreClaims, in.Settings.StoreSecrets = []string{"content"}, []string{"keys"}
	return in
}

func TestNoPodHasTheStoresVolumeOrKeys(t *testing.T) {
	const container = "container: {image: i, command: [c], volumeMounts: [{name: v, mountPath: /v}]}, volumes: "
	for _, template := range []string{
		container + "[{name: v, persistentVolumeClaim: {claimName: content}}]",
		container + "[{name: v, secret: {secretName: keys}}]",
		container + "[{name: v, csi: {driver: d, nodePublishSecretRef: {name: keys}}}]",
		container + "[{name: v, ephemeral: {volumeClaimTemplate: {spec: {dataSource: {kind: PersistentVolumeClaim, name: content}}}}}]",
		container + "[{name: v, emptyDir: {}}], podSpecPatch: '{volumes: [{name: w, persistentVolumeClaim: {claimName: content}}]}'",
		"container: {image: i, command: [c], envFrom: [{secretRef: {name: keys}}]}",
		"container: {image: i, command: [c], ports: [{name: tiphys-store, containerPort: 1}]}",
		"container: {image: i, command: [c]}, inputs: {artifacts: [{name: a, path: /a, " +
			"http: {url: 'http://h', auth: {basicAuth: {passwordSecret: {name: keys, key: k}}}}}]}",
	} {
		for namespace, refused := range map[string]bool{"ns": true, "elsewhere": false} {
			result := engine.Step(besideTheStore(newWorld(t, parse(t, "templates: [{name: main, "+template+"}]")).in, namespace))
			message := result.Workflow.Status.Message
			if strings.Contains(message, "is the built-in store's") != refused || (len(result.After.Create) == 0) != refused {
				t.Errorf("%s with the store in %s: %d pods, and the message %q", template, namespace, len(result.After.Create), message)
			}
		}
	}
}

func TestStoresKeysAreNotClonedForACleanup(t *testing.T) {
	wf := parse(t, `{entrypoint: ok, templates: [{name: tidy, container: {image: i, command: [c],
    envFrom: [{secretRef: {name: keys}}, {secretRef: {name: own}}]}}]}`)
	wf.Annotations = map[string]string{workflow.AnnotationOnDelete: "tidy"}
	clones := engine.Step(besideTheStore(newWorld(t, wf).in, "ns")).Before.Clone
	if len(clones) != 1 || clones[0].Name != "own" {
		t.Errorf("it clones %v", clones)
	}
}

func TestNoClaimIsACopyOfTheStoresVolume(t *testing.T) {
	for _, field := range []string{"dataSource", "dataSourceRef"} {
		wf := parse(t, "{entrypoint: ok, volumeClaimTemplates: [{metadata: {name: v}, spec: {"+field+": {kind: PersistentVolumeClaim, name: content}}}]}")
		status := engine.Step(besideTheStore(newWorld(t, wf).in, "ns")).Workflow.Status
		if !status.Phase.Unsuccessful() || !strings.Contains(status.Message, "is the built-in store's") {
			t.Errorf("with a %s the workflow is %s: %s", field, status.Phase, status.Message)
		}
	}
}
