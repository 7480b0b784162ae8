package stored

import (
	"context"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
)

const (
	largeSize = 64 << 10
	// maxLoads is how many large workflows are decoded at once. Each takes several times its decoded size meanwhile.
	maxLoads     = 4
	loadPatience = 5 * time.Second
)

// Large reports whether the workflow is costly to decode.
func (o *Object) Large() bool {
	has := func(field string) bool { return gjson.GetBytes(o.Status, field).Exists() }
	return len(o.Spec)+len(o.Status) > largeSize || has("compressedNodes") || has(offload.Field)
}

// NewLoadSlots returns the Loads for all the clients of a controller.
func NewLoadSlots() *fair.Slots { return fair.NewSlots(maxLoads, loadPatience) }

// awaitTurn waits until a workflow may be decoded.
func (c *Client) awaitTurn(ctx context.Context, obj *Object) (done func(), err error) {
	if c.Loads == nil || !obj.Large() {
		return func() {}, nil
	}
	return c.Loads.Acquire(fair.WithFlow(ctx, fair.Flow{Namespace: obj.Namespace, Name: obj.Name}))
}

// Costly is Large for a version whose nodes have been read, and so may have proved to be few.
func (v *Version) Costly() bool {
	return v.log != nil || len(v.Object.Spec)+len(v.Object.Status)+v.ExpandedSize > largeSize
}
