package localcluster

import (
	"context"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/pullsecret"
	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// entrypoints resolves image entrypoints for the controller, in the way that the local node will run them.
type entrypoints struct {
	pull   *images.Store
	config *rest.Config
}

func (e entrypoints) resolve(ctx context.Context, namespace string, need facts.EntrypointNeed) facts.Entrypoint {
	if e.pull == nil {
		// Without images, a container's args replace this cmd and act as its command. With no args, the step fails
		// because no program has this name.
		return facts.Entrypoint{Cmd: []string{"the image's entrypoint"}}
	}
	client, err := corev1client.NewForConfig(e.config)
	if err != nil {
		return facts.Entrypoint{Err: err}
	}
	config, err := e.pull.Inspect(ctx, images.Request{
		Image: need.Image, Secrets: pullsecret.Read(ctx, client, namespace, need.ServiceAccountName, need.PullSecrets),
	})
	return facts.Entrypoint{Entrypoint: config.Entrypoint, Cmd: config.Cmd, Err: err}
}
