package localcluster

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/kube/pullsecret"
	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/localcluster/node"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

func (c *Cluster) newController(opts Options, settings controller.Options) (*controller.Controller, error) {
	settings.Store = c.store
	if c.intercepted {
		settings.Store = sparingStore{c.store}
	}
	if opts.History {
		history := &settings.History
		history.File, history.Volatile, history.TTL = store.HistoryFile(storeDir(opts.Dir)), !opts.Durable, opts.HistoryTTL
	}
	settings.ResolveEntrypoint = c.resolveEntrypoint
	workflows, err := controller.New(c.Config(), settings)
	if err != nil {
		return nil, fmt.Errorf("set up the controller: %w", err)
	}
	c.store.ServeHistory(workflows.History())
	return workflows, nil
}

// ControllerConfig returns the config map that gives a cluster's controller some workflowDefaults, which may be nil.
func ControllerConfig(defaults *workflow.Workflow) (*corev1.ConfigMap, error) {
	settings := controller.DefaultOptions()
	configMap := &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: settings.Namespace, Name: settings.ConfigMap},
	}
	if defaults == nil {
		return configMap, nil
	}
	text, err := json.Marshal(defaults)
	configMap.Data = map[string]string{"workflowDefaults": string(text)}
	return configMap, err
}

// resolveEntrypoint finds an image's entrypoint for the controller, in the way that the local node will run it.
func (c *Cluster) resolveEntrypoint(ctx context.Context, namespace string, need facts.EntrypointNeed) facts.Entrypoint {
	if c.pull == nil {
		// Without images, a container's args replace this cmd and act as its command. With no args, the step fails
		// because no program has this name.
		return facts.Entrypoint{Cmd: []string{"the image's entrypoint"}}
	}
	if c.intercepted { // The step may never run, and then its registry is not to be asked.
		return facts.Entrypoint{Entrypoint: []string{node.ImageEntrypoint}, Cmd: []string{node.ImageCmd}}
	}
	client, err := corev1client.NewForConfig(c.Config())
	if err != nil {
		return facts.Entrypoint{Err: err}
	}
	config, err := c.pull.Inspect(ctx, images.Request{
		Image: need.Image, Secrets: pullsecret.Read(ctx, client, namespace, need.ServiceAccountName, need.PullSecrets),
	})
	return facts.Entrypoint{Entrypoint: config.Entrypoint, Cmd: config.Cmd, Err: err}
}
