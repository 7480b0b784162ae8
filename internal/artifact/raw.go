package artifact

import (
	"context"
	"strings"
)

// raw is a file whose content is in the workflow.
type raw struct {
	inputOnly

	data string
}

func (raw) String() string { return "raw data" }

func (r raw) load(_ context.Context, into *arrival) error {
	return into.receive(strings.NewReader(r.data), "")
}
