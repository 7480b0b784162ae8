package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const (
	// leaseCount is how many Leases all names share. Replicas of any release must agree on it.
	leaseCount = 16
	// leaseDuration outlasts the holder's changeTimeout, by a margin for a late request and for clocks that differ.
	leaseDuration = changeTimeout + 30*time.Second
	// leaseWait is how long a change waits for a Lease, which it polls every leaseInterval.
	leaseWait     = 20 * time.Second
	leaseInterval = 50 * time.Millisecond
)

// errNoLease says that a change was not begun.
var errNoLease = errors.New("cannot take the Lease that stands in for the conditional writes which the S3 service lacks")

// exclusively makes a change that no other replica's may overlap. Conditional writes ensure that where
// the provider has them. Elsewhere a Lease does, so the change must read what it depends on.
func (c *catalog) exclusively(ctx context.Context, name string, work func(context.Context) error) error {
	ctx, end := c.beginChange(ctx, name)
	defer end()
	if c.files.Conditional() {
		return work(ctx)
	}
	lease, err := acquire(ctx, c.leases, fmt.Sprintf("tiphys-store-%d", crc32.ChecksumIEEE([]byte(name))%leaseCount))
	if err != nil {
		return fmt.Errorf("%w: %w", errNoLease, err)
	}
	err = work(ctx)
	if errors.Is(err, provider.ErrUnanswered) {
		return err // the write may yet land, so the Lease is left to run out
	}
	lease.Spec.HolderIdentity = nil
	if _, err := c.leases.Update(context.WithoutCancel(ctx), lease, metav1.UpdateOptions{}); err != nil {
		c.log.WithError(err).WithField("lease", lease.Name).Warn("Cannot release a Lease of the store; it will run out")
	}
	return err
}

func acquire(ctx context.Context, leases coordinationclient.LeaseInterface, name string) (*coordinationv1.Lease, error) {
	var lease *coordinationv1.Lease
	holder := rand.Text()
	err := wait.PollUntilContextTimeout(ctx, leaseInterval, leaseWait, true, func(ctx context.Context) (bool, error) {
		var err error
		lease, err = tryAcquire(ctx, leases, name, holder)
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
			return false, nil
		}
		return lease != nil, err
	})
	if wait.Interrupted(err) {
		return nil, fmt.Errorf("another replica holds %s", name)
	}
	return lease, err
}

// tryAcquire returns nil if another holds the Lease.
func tryAcquire(
	ctx context.Context, leases coordinationclient.LeaseInterface, name, holder string,
) (*coordinationv1.Lease, error) {
	spec := coordinationv1.LeaseSpec{
		HolderIdentity: &holder, RenewTime: new(metav1.NowMicro()),
		LeaseDurationSeconds: new(int32(leaseDuration / time.Second)),
	}
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
		return leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, err
	}
	held := ptr.Deref(lease.Spec.HolderIdentity, "") != ""
	if held && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < leaseDuration {
		return nil, nil
	}
	lease.Spec = spec
	return leases.Update(ctx, lease, metav1.UpdateOptions{})
}
