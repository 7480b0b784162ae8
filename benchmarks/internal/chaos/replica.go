package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// replica is one controller. It is started again whenever it ends, as a Deployment's would be.
type replica struct {
	// proxy is nil if the controller reaches the API server directly.
	*proxy
	tally   *tally
	name    string
	command rig.Command
	// restartGate is locked to keep the next process from starting.
	restartGate sync.Mutex
	process     atomic.Pointer[rig.Controller]
	// log has that of each process that has ended. It may be read once supervise has returned.
	log strings.Builder
}

// supervise runs one process after another until ctx ends. It returns an error if one ends for no good reason.
func (r *replica) supervise(ctx context.Context) error {
	for ctx.Err() == nil {
		r.restartGate.Lock()
		process, err := rig.StartController(r.command)
		if err == nil {
			r.process.Store(process)
		}
		r.restartGate.Unlock()
		if err != nil {
			return err
		}
		waitFor(ctx, process.Exited)
		text := process.Log()
		r.log.WriteString(text + "---\n")
		switch {
		case ctx.Err() != nil:
		case strings.HasSuffix(text, "lost the leader lease\n"):
			r.tally.add(leasesLost, 1)
		case !process.Ended():
			err = process.WithLog(fmt.Errorf("%s ended unasked: %s", r.name, process.State()))
		}
		if err := errors.Join(err, process.Close()); err != nil {
			return err
		}
	}
	return nil
}
