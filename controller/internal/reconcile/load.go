package reconcile

import (
	"context"
	"errors"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
)

// load sets Version, and reports whether it could. It decodes each version of a large
// workflow at most once, and those that we wrote not at all.
func (r *reconciliation) load(ctx context.Context, obj *stored.Object) (bool, error) {
	m := r.memory
	if m.decoded != nil && m.decoded.Object.ResourceVersion == obj.ResourceVersion {
		if !obj.AsSubmitted() { // else ours is the one that is trusted
			m.decoded.Object = obj // the same, and this way there is one copy of it
		}
		r.Version = m.decoded
		return true, nil
	}
	version, err := r.Client.Load(ctx, obj, m.decoded)
	if err == nil {
		version, err = r.withReusedNodes(ctx, version)
	}
	if err == nil {
		version, err = r.trusted(version)
	}
	if errors.Is(err, offload.ErrOutdated) {
		r.retryAfterLiveRead()
		return false, nil
	}
	if err != nil {
		r.reporter.denial(obj.Meta(), "reading the nodes", err)
		return false, err
	}
	if !m.loaded {
		r.Locks.FirstSeen(version.Workflow)
		m.loaded = true
	}
	m.keep(version)
	r.Residents.note(r.Name, expandedSize(version)) // only a write of ours ends it
	r.Version = version
	return true, nil
}
