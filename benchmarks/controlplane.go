package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
)

// serveControlPlane runs a throwaway embedded control plane until the parent lets go.
func serveControlPlane(ctx context.Context) (err error) {
	ctx = tiedToParent(ctx)
	dir, err := os.MkdirTemp("", "tiphys-benchmarks-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	// A bare API server collects no garbage either, and the results should compare.
	plane, err := controlplane.Start(ctx, controlplane.Options{Dir: dir, DisableGC: true})
	if err != nil {
		return fmt.Errorf("start the embedded control plane: %w", err)
	}
	defer func() { err = errors.Join(err, plane.Close()) }()
	if err := send(message{Kubeconfig: plane.Kubeconfig()}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
