package artifact

import (
	"context"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// raw is a file whose content is in the workflow.
type raw struct {
	inputOnly

	data string
}

func (*Mover) rawDriver(l *workflow.ArtifactLocation) (driver, error) {
	return raw{data: l.Raw.Data}, nil
}

func (raw) String() string { return "raw data" }

func (r raw) load(_ context.Context, into *stagedInput) error {
	return into.receive(strings.NewReader(r.data), "")
}
