// Package lease elects the one controller that works, and stops the API calls of a leader that may have been replaced.
package lease

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
)

// Timing must leave a leader that cannot renew the time to stop before its lease runs out.
type Timing struct{ Duration, RenewDeadline, RetryPeriod time.Duration }

// TimingOf keeps the proportions of Kubernetes's own controllers: 15, 10 and 2 seconds.
func TimingOf(lease time.Duration) Timing {
	return Timing{Duration: lease, RenewDeadline: lease * 10 / 15, RetryPeriod: lease * 2 / 15}
}

// Elector is one candidate for a lease.
type Elector struct {
	Timing
	// Client must not be behind Fence.
	Client coordinationv1client.LeasesGetter
	Fence  *Fence
	Log    logrus.FieldLogger

	sawLeader atomic.Bool
	identity  string
}

// Identity is the name under which this candidate holds the lease. It is for the function that Run calls.
func (e *Elector) Identity() string { return e.identity }

// SawLeader reports whether another candidate has been seen to lead.
func (e *Elector) SawLeader() bool { return e.sawLeader.Load() }

// Run calls lead while it has the lease, and gives the lease up only after lead has returned.
func (e *Elector) Run(ctx context.Context, namespace, leaseName string, lead func(context.Context)) error {
	if faults := validation.IsDNS1123Subdomain(leaseName); len(faults) > 0 {
		return fmt.Errorf("the config map's instanceID makes %q the name of the lease: %s", leaseName, faults[0])
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("naming this candidate: %w", err)
	}
	e.identity = host + separator + string(uuid.NewUUID())
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: leaseName},
		Client:     e.Client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.identity},
	}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          fencedLock{Interface: lock, fence: e.Fence, open: e.RetryPeriod + e.RenewDeadline},
		LeaseDuration: e.Duration, RenewDeadline: e.RenewDeadline, RetryPeriod: e.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
			OnNewLeader: func(holder string) {
				if holder != "" && holder != lock.Identity() {
					e.sawLeader.Store(true)
				}
			},
		},
	})
	if err != nil {
		return err
	}
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { elector.Run(electing) })
	defer func() {
		resign()
		running.Wait()
		// A renewal that was abandoned in flight may yet land.
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return release(context.WithoutCancel(ctx), lock) })
		if err != nil {
			e.Log.WithError(err).Warn("Cannot give up the leader lease; it will expire")
		}
	}()

	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		working, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(term, stop)()
		defer context.AfterFunc(e.Fence.closed, stop)()
		lead(working)
	}
	if ctx.Err() == nil {
		return ErrLost
	}
	return nil
}

// release frees the lease if we hold it. The elector's ReleaseOnCancel would do so after a failed
// renewal too, before it ends the term, and we would work on while another leads.
func release(ctx context.Context, lock resourcelock.Interface) error {
	record, _, err := lock.Get(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil || record.HolderIdentity != lock.Identity() {
		return err
	}
	record.HolderIdentity = ""
	record.LeaseDurationSeconds = 1
	return lock.Update(ctx, *record)
}

// separator is in the identity of each of our candidates. Argo's have the name of their pod, which cannot contain it.
const separator = "_"

// Holder returns the identity of the candidate of ours that holds a lease, or "" if none does.
func Holder(lease *coordinationv1.Lease) string {
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	if !strings.Contains(holder, separator) || lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > duration {
		return ""
	}
	return holder
}
