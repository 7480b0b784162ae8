package store

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const (
	// minCharge is the least that an object counts for, so that a quota bounds empty ones too.
	minCharge = 4096

	// recountAfter is how long a count stays valid where other replicas write too.
	recountAfter = 5 * time.Minute
	// Until a blob without a record is orphanAge old, it may be another replica's upload.
	orphanAge = 24 * time.Hour
)

func charge(size int64) int64 { return max(size, minCharge) }

// account is the storage that a namespace uses, and its quota.
type account struct {
	namespace string
	quota     int64

	counting sync.Mutex
	counted  time.Time

	mu sync.Mutex
	// reserved is for uploads in progress.
	stored, reserved int64
}

// count must be called before every change in a namespace, so that the first count sees no change in progress.
func (t *tenant) count(ctx context.Context) error {
	a := t.account
	a.counting.Lock()
	defer a.counting.Unlock()
	if stale := t.files.Shared() && t.now().Sub(a.counted) > recountAfter; !a.counted.IsZero() && !stale {
		return nil
	}
	stored, err := t.recount(ctx, t.dir)
	if err != nil {
		return fmt.Errorf("count what namespace %s stores: %w", t.namespace, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stored = stored
	a.counted = t.now()
	return nil
}

// recount removes the blobs that a crash has left without a record, and adds up the others.
func (c *catalog) recount(ctx context.Context, dir string) (stored int64, err error) {
	entries, err := c.files.List(ctx, dir)
	if err != nil {
		return 0, err
	}
	recorded := map[string]bool{}
	blobs := map[string][]provider.Entry{}
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name, recordSuffix); ok {
			recorded[stem] = true
		} else if stem, _, ok := strings.Cut(entry.Name, blobMark); ok && strings.HasSuffix(entry.Name, blobSuffix) {
			blobs[stem] = append(blobs[stem], entry)
		}
	}
	for stem, candidates := range blobs {
		for _, blob := range candidates {
			if recorded[stem] && len(candidates) == 1 || !c.removeOrphan(ctx, stem, blob) {
				stored += charge(blob.Size)
			}
		}
	}
	return stored, nil
}

// removeOrphan removes a blob that no record can name any more, and reports whether it did.
func (c *catalog) removeOrphan(ctx context.Context, stem string, blob provider.Entry) bool {
	if c.files.Shared() && c.now().Sub(blob.Modified) < orphanAge {
		return false
	}
	if r, err := c.read(ctx, stem); err != nil || r != nil && r.blobName() == blob.Name {
		return false
	}
	return c.files.Remove(ctx, blob.Name) == nil
}

func (a *account) free(size int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stored = max(0, a.stored-charge(size))
}

// meter enforces the limits on one upload while it is read.
type meter struct {
	content        io.Reader
	account        *account
	maxSize        int64
	size, reserved int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.content.Read(p)
	m.size += int64(n)
	if err := m.allow(m.size); err != nil {
		return 0, err
	}
	return n, err
}

// allow reserves room for an upload of that size.
func (m *meter) allow(size int64) error {
	if m.maxSize > 0 && size > m.maxSize {
		return storeapi.Errorf(storeapi.TooLarge, "the upload is larger than %s, "+
			"the store's limit for one package or artifact (--store-max-size)", storeapi.FormatSize(m.maxSize))
	}
	more := charge(size) - m.reserved
	a := m.account
	if more <= 0 || a.quota == 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if more > a.quota-a.stored-a.reserved {
		return storeapi.Errorf(storeapi.QuotaExceeded, "the upload does not fit in the quota of namespace %s, "+
			"which uses %s of %s: delete packages or artifacts, or raise --store-namespace-quota",
			a.namespace, storeapi.FormatSize(a.stored+a.reserved-m.reserved), storeapi.FormatSize(a.quota))
	}
	a.reserved += more
	m.reserved += more
	return nil
}

// keep counts the upload as stored, and release returns what is still reserved.
func (m *meter) keep()    { m.settle(charge(m.size)) }
func (m *meter) release() { m.settle(0) }

func (m *meter) settle(stored int64) {
	a := m.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stored += stored
	a.reserved -= m.reserved
	m.reserved = 0
}
