package controller

import (
	"context"
	"fmt"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// leaseTiming must leave a leader that cannot renew the time to stop before its lease runs out.
type leaseTiming struct{ duration, renewDeadline, retryPeriod time.Duration }

// timingOf keeps the proportions of Kubernetes's own controllers: 15, 10 and 2 seconds.
func timingOf(lease time.Duration) leaseTiming {
	return leaseTiming{duration: lease, renewDeadline: lease * 10 / 15, retryPeriod: lease * 2 / 15}
}

// elect leads while it holds the lease, and gives the lease up only after all work has stopped.
func (c *Controller) elect(ctx context.Context) error {
	leaseName := c.settings.get().LeaseName()
	if faults := validation.IsDNS1123Subdomain(leaseName); len(faults) > 0 {
		return fmt.Errorf("the config map's instanceID makes %q the name of the lease: %s", leaseName, faults[0])
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("naming this candidate: %w", err)
	}
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: c.options.Namespace, Name: leaseName},
		Client:     c.clients.leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          fencedLock{Interface: lock, fence: c.clients.fence, open: c.lease.retryPeriod + c.lease.renewDeadline},
		LeaseDuration: c.lease.duration, RenewDeadline: c.lease.renewDeadline, RetryPeriod: c.lease.retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
			OnNewLeader: func(holder string) {
				if holder != "" && holder != lock.Identity() {
					c.sawLeader.Store(true)
				}
			},
		},
	})
	if err != nil {
		return err
	}
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(electing)
	}()
	defer func() {
		resign()
		<-resigned
		if err := release(context.WithoutCancel(ctx), lock); err != nil {
			c.options.Log.WithError(err).Warn("Cannot give up the leader lease; it will expire")
		}
	}()

	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		working, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(term, stop)()
		go func() {
			select {
			case <-c.clients.fence.closed:
				stop()
			case <-working.Done():
			}
		}()
		c.lead(working)
	}
	if ctx.Err() == nil {
		return errLeaseLost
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
	record.HolderIdentity, record.LeaseDurationSeconds = "", 1
	return lock.Update(ctx, *record)
}
