package controller

import (
	"context"
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// needsEntrypoint has an output, so the executor must be told what the image runs.
const needsEntrypoint = `
spec:
  entrypoint: work
  templates:
  - name: work
    container: {image: tool}
    outputs: {parameters: [{name: out, valueFrom: {path: /out}}]}`

func TestConfigMapIsFollowed(t *testing.T) {
	w := newWorld(t)
	c := w.start(func(o *Options) {
		o.ResolveEntrypoint = func(context.Context, string, facts.EntrypointNeed) facts.Entrypoint {
			return facts.Entrypoint{Entrypoint: []string{"/from-registry"}}
		}
	})
	runs := func(name, entrypoint string) {
		t.Helper()
		w.submit(name, needsEntrypoint)
		w.contains(w.awaitPods(name, 1)[0].Spec.String(), entrypoint)
	}
	loads := func(entrypoint ...string) {
		t.Helper()
		w.await("the configuration", func() bool { return slices.Equal(c.settings.Get().Images["tool"].Entrypoint, entrypoint) })
	}
	runs("absent", "/from-registry")

	w.configure(map[string]string{"images": "tool: {entrypoint: [/first]}", "kubeConfig": "secretName: a"})
	loads("/first")
	runs("appeared", "/first")
	c.awaitLog("kubeConfig")

	w.configure(map[string]string{"config": "images: {tool: {entrypoint: [/second]}}"})
	loads("/second")
	runs("changed", "/second")

	w.configure(map[string]string{"images": "[not, a, map]"})
	c.awaitLog(`"images"`)
	runs("invalid", "/second")

	w.must(w.core.ConfigMaps(w.namespace).Delete(t.Context(), DefaultOptions().ConfigMap, metav1.DeleteOptions{}))
	c.awaitLog("was deleted")
	runs("deleted", "/second")

	w.configure(nil)
	loads()
}

func TestUnknownEntrypointEndsTheNodeWithTheCause(t *testing.T) {
	w := newWorld(t)
	w.start(func(o *Options) {
		o.ResolveEntrypoint = func(context.Context, string, facts.EntrypointNeed) facts.Entrypoint {
			return facts.Entrypoint{Err: errors.New("no such manifest")}
		}
	})
	w.submit("wf", needsEntrypoint)
	w.contains(w.ends("wf", workflow.Error).Status.Message, "tool", "no such manifest")
}

func TestEvents(t *testing.T) {
	all := []string{
		"WorkflowFailed", "WorkflowNodeFailed", "WorkflowNodeRunning", "WorkflowNodeSucceeded", "WorkflowRunning", "WorkflowSucceeded",
	}
	for name, test := range map[string]struct {
		config map[string]string
		loaded bool
		want   []string
	}{
		"default":             {nil, false, all},
		"default under load":  {nil, true, []string{"WorkflowFailed", "WorkflowNodeFailed", "WorkflowRunning", "WorkflowSucceeded"}},
		"enabled, under load": {map[string]string{"nodeEvents": "enabled: true"}, true, all},
		"off":                 {map[string]string{"nodeEvents": "enabled: false", "workflowEvents": "enabled: false"}, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.configure(test.config)
			c := w.start()
			if test.loaded {
				c.events.Routine.SetBurst(0)
			}
			w.submit("good", oneStep)
			w.drive("good")
			w.submit("bad", oneStep)
			w.exit(w.awaitPods("bad", 1)[0].Name, 1)
			w.ends("bad", workflow.Failed)
			c.awaitIdle("workflow")

			// Events are sent in order, so this one arrives last.
			c.events.Warning(&corev1.ObjectReference{Namespace: w.namespace, Name: "marker"}, "Marker", "")
			var reasons []string
			w.await("the last event", func() bool {
				list, err := w.core.Events(w.namespace).List(t.Context(), metav1.ListOptions{})
				w.must(err)
				reasons = nil
				for _, event := range list.Items {
					reasons = append(reasons, event.Reason)
				}
				return slices.Contains(reasons, "Marker")
			})
			slices.Sort(reasons)
			if got := slices.Compact(reasons)[1:]; !slices.Equal(got, test.want) {
				t.Errorf("reasons = %v, want %v", got, test.want)
			}
		})
	}
}

func TestParametersComeFromConfigMapsAndTimersFire(t *testing.T) {
	w := newWorld(t)
	_, err := w.core.ConfigMaps(w.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "values", Labels: map[string]string{workflow.LabelConfigMapType: "Parameter"}},
		Data:       map[string]string{"pause": "1"},
	}, metav1.CreateOptions{})
	w.must(err)
	pauseFrom := func(configMap string) string {
		return `
spec:
  entrypoint: main
  arguments: {parameters: [{name: pause, valueFrom: {configMapKeyRef: {name: ` + configMap + `, key: pause}}}]}
  templates: [{name: main, suspend: {duration: "{{workflow.parameters.pause}}"}}]`
	}
	c := w.start()
	c.inject("GET configmaps", everyOther(unavailable))
	w.submit("found", pauseFrom("values"))
	w.submit("missing", pauseFrom("nowhere"))
	w.ends("found", workflow.Succeeded)
	w.contains(w.ends("missing", workflow.Error).Status.Message, "nowhere")
}
