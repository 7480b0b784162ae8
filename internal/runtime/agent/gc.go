package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
)

const (
	keysAtOnce = 8
	// deleteRetryFor is short, since the controller tries again with another pod.
	deleteRetryFor = 10 * time.Second
)

// deleteArtifacts is an artifact GC pod. It continues after a key that cannot be deleted, and reports how far it got
// even if it is stopped.
func deleteArtifacts(ctx context.Context, args []string) error {
	call, err := gcrequest.ParseCall(args)
	if err != nil {
		return err
	}
	mover := &artifact.Mover{Secret: artifactcreds.Dir(call.Access).ReadSecret, RetryFor: deleteRetryFor}
	forPlugins := &artifact.Mover{} // a plugin has as long to start as in a step
	errs := make([]error, len(call.List.Keys))
	var group errgroup.Group
	group.SetLimit(keysAtOnce)
	for i, key := range call.List.Keys {
		group.Go(func() error {
			bucket, deleter := &call.List.Buckets[key.Bucket], mover
			if bucket.Plugin.External() {
				deleter = forPlugins
			}
			errs[i] = deleter.Delete(ctx, bucket, key.Deletion)
			return errs[i]
		})
	}
	if group.Wait() == nil {
		return nil
	}
	var report gcrequest.Report
	for i, err := range errs {
		if err == nil {
			report.Deleted = append(report.Deleted, i)
			continue
		}
		fmt.Fprintln(os.Stderr, err)
		report.Cause = cmp.Or(report.Cause, err.Error())
	}
	report.Cause = strings.ToValidUTF8(report.Cause[:min(len(report.Cause), gcrequest.MaxCause)], "")
	message, err := json.Marshal(report)
	if err == nil {
		err = os.WriteFile(call.TerminationLog, message, 0o644)
	}
	return errors.Join(fmt.Errorf("%d of %d keys were not deleted", len(errs)-len(report.Deleted), len(errs)), err)
}
