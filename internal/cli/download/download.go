// Package download fetches the artifacts of workflows to the user's machine, with the user's own rights.
// It uses the drivers that steps use, and reads their Secrets from the API server.
package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
	"github.com/tiphys-io/tiphys/workflow"
)

// retryFor is short, since a person waits.
const retryFor = 5 * time.Second

// Cluster is where the workflows are.
type Cluster struct {
	Config  *rest.Config
	Core    corev1client.CoreV1Interface
	History *client.History
}

// Artifact puts an output of a node at dest, unpacked. Progress, if not nil, gets each byte that arrives, and from several goroutines.
func (c Cluster) Artifact(
	ctx context.Context, wf *workflow.Workflow, node *workflow.Node, output workflow.Artifact, dest string, progress io.Writer,
) (err error) {
	if output.Deleted {
		return errors.New("artifact GC has deleted it")
	}
	if output.ArtifactLocation, err = locate(wf, node, &output.ArtifactLocation); err != nil {
		return err
	}
	output.Mode = nil
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	services := &services{Cluster: c, namespace: wf.Namespace, life: ctx}
	mover := &artifact.Mover{
		Namespace: wf.Namespace, RetryFor: retryFor, Progress: progress, Dial: services.dial, Private: true, Personal: true,
		Secret: func(name, key string) ([]byte, error) { return c.secret(ctx, wf.Namespace, name, key) },
	}
	if slices.ContainsFunc(gathered.Sources(&output.ArtifactLocation), inStore) {
		if mover.Store, err = c.History.Client(ctx); err != nil {
			return err
		}
	}
	return mover.Load(ctx, &output, dest)
}

// locate completes an output's location, or each one in the listing of a gathered output.
func locate(wf *workflow.Workflow, node *workflow.Node, l *workflow.ArtifactLocation) (workflow.ArtifactLocation, error) {
	if !gathered.IsListing(l) {
		return wf.Locate(node, l)
	}
	root, err := gathered.Unpack(l)
	if err != nil {
		return *l, err
	}
	for _, source := range root.Locations() {
		if *source, err = wf.LocateIn(nil, source); err != nil {
			return *l, err
		}
	}
	return root.Pack()
}

func inStore(l *workflow.ArtifactLocation) bool { return l.Plugin != nil && !l.Plugin.External() }

func (c Cluster) secret(ctx context.Context, namespace, name, key string) ([]byte, error) {
	secret, err := c.Core.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || err == nil && secret.Data[key] == nil:
		return nil, artifactcreds.ErrNoSecret
	case err != nil:
		return nil, fmt.Errorf("the repository's credentials are read with your rights: %w", err)
	}
	return secret.Data[key], nil
}
