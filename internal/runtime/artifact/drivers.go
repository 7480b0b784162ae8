package artifact

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// A driver reaches one location. It does its own retries, since only it knows how much must be repeated.
type driver interface {
	// String names the location, without any credential.
	String() string
	load(ctx context.Context, into *stagedInput) error
	save(ctx context.Context, from *output) error
}

// A deleter is the driver of a kind whose collector is workflow.CollectorPod.
type deleter interface {
	delete(ctx context.Context, deletion storeapi.Deletion) error
}

// drivers has a row for each supported kind of location.
var drivers = map[string]func(*Mover, *workflow.ArtifactLocation) (driver, error){
	"s3":          (*Mover).s3Driver,
	"plugin":      (*Mover).storeDriver,
	"http":        (*Mover).httpDriver,
	"artifactory": (*Mover).artifactoryDriver,
	"git":         (*Mover).gitDriver,
	"raw":         (*Mover).rawDriver,
}

func (m *Mover) driverFor(l *workflow.ArtifactLocation) (driver, error) {
	kind := l.Kind()
	if kind == "" {
		return nil, errors.New("the artifact has no location")
	}
	open, supported := drivers[kind]
	if !supported {
		return nil, fmt.Errorf("artifacts of kind %s are not supported: "+
			"use s3, http, artifactory, git, raw or the built-in store", kind)
	}
	return open(m, l)
}

// inputOnly completes the driver of a kind that can only be read.
type inputOnly struct{}

func (inputOnly) save(context.Context, *output) error {
	return errors.New("this kind of location is for inputs only")
}
