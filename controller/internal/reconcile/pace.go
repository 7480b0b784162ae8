package reconcile

import (
	"cmp"
	"time"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

const (
	// cosmeticDelay is how long a change that no action depends on waits for one that does.
	cosmeticDelay = time.Second
	// A workflow up to FreeSize is written whenever it changes. A larger one rests
	// in between, in proportion to what a write costs the API server and us.
	FreeSize            = 32 << 10
	RestPerStoredByte   = time.Microsecond
	restPerExpandedByte = 100 * time.Nanosecond
	// offloadedRest lets the outcomes of a wide workflow share a write, however small its object has become.
	offloadedRest = 500 * time.Millisecond
	// reconcilesPerRest is how often a resting workflow is still looked at.
	reconcilesPerRest = 8
)

// pace spaces out the writes of one workflow, so that the bytes it sends to
// etcd grow with its size rather than with the square of it.
type pace struct {
	rest    time.Duration
	wroteAt time.Time
	// reconciledAt is when the last reconcile ended, if it left no pods to create.
	reconciledAt time.Time
	// cosmeticSince is when the oldest cosmetic change that is not yet stored was found.
	cosmeticSince time.Time
}

func (p *pace) wrote(version *stored.Version, now time.Time) {
	size := len(version.Object.Spec) + len(version.Object.Status)
	rest := time.Duration(max(0, size-FreeSize))*RestPerStoredByte + time.Duration(version.ExpandedSize)*restPerExpandedByte
	if version.Offloaded() != nil {
		rest = max(rest, offloadedRest)
	}
	*p = pace{rest: rest, wroteAt: now}
}

// nextReconcile is the earliest time worth computing anything.
func (p *pace) nextReconcile() time.Time { return p.reconciledAt.Add(p.rest / reconcilesPerRest) }

// nextWrite is the earliest time to store a result.
func (p *pace) nextWrite(result *engine.Result, gainsByWaiting bool, now time.Time) time.Time {
	switch {
	case result.Change == engine.Cosmetic:
		p.cosmeticSince = cmp.Or(p.cosmeticSince, now)
		return p.cosmeticSince.Add(max(cosmeticDelay, p.rest))
	case gainsByWaiting && !result.Workflow.Status.Phase.Finished() && result.Workflow.DeletionTimestamp == nil:
		return p.wroteAt.Add(p.rest)
	}
	return now
}
