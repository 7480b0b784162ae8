package artifact

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// A driver reaches one location. It does its own retries, since only it knows how much must be repeated.
type driver interface {
	// String names the location, without any credential.
	String() string
	load(ctx context.Context, into *stagedInput) error
}

// A saver is the driver of a kind that takes outputs.
type saver interface {
	save(ctx context.Context, from *output) error
}

// A deleter is the driver of a kind whose collector is workflow.CollectorPod.
type deleter interface {
	delete(ctx context.Context, deletion storeapi.Deletion) error
}

// A lister is the driver of a kind that a data template can take as its source.
type lister interface {
	// list returns the whole keys of the files below the location's, which may be empty.
	list(ctx context.Context) ([]string, error)
}

// A rekeyer is a driver whose connections and credentials can load another key of the same bucket.
type rekeyer interface {
	at(key string) (driver, error)
}

// drivers has a row for each supported kind of location.
var drivers = map[string]func(*Mover, *workflow.ArtifactLocation) (driver, error){
	"s3":          (*Mover).s3Driver,
	"gcs":         (*Mover).gcsDriver,
	"azure":       (*Mover).azureDriver,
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
	if loop, isLoop := gathered.LoopAt(l); isLoop {
		return nil, fmt.Errorf("it is gathered from the items of %s, which each have the artifact %q", loop.Name, loop.Artifact)
	}
	if gathered.IsListing(l) {
		return m.gatherDriver(l)
	}
	open, supported := drivers[kind]
	if !supported {
		return nil, fmt.Errorf("artifacts of kind %s are not supported: the kinds are %s", kind, workflow.LocationKindNames)
	}
	return open(m, l)
}

// raw is the content of a file that is in the workflow.
type raw string

func (*Mover) rawDriver(l *workflow.ArtifactLocation) (driver, error) { return raw(l.Raw.Data), nil }

func (raw) String() string { return "raw data" }

func (r raw) load(_ context.Context, into *stagedInput) error {
	return into.receive(strings.NewReader(string(r)), "")
}
