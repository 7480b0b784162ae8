package store

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const (
	// minCharge is the least that an object counts for, so that a quota bounds empty ones too.
	minCharge = 4096

	// Where replicas share a provider, a survey holds for this long, and a blob that no record
	// names may be another replica's upload until it has this age.
	surveyFreshFor, strayAge = 5 * time.Minute, 24 * time.Hour
)

func charge(size int64) int64 { return max(size, minCharge) }

// account is what a namespace uses.
type account struct {
	namespace string
	quota     int64

	surveying sync.Mutex
	surveyed  time.Time

	mu sync.Mutex
	// claimed is for uploads under way.
	stored, claimed int64
}

// account comes before every change in a namespace, so the first survey sees none under way.
func (t *tenant) account(ctx context.Context) (*account, error) {
	found, _ := t.accounts.LoadOrStore(t.dir, &account{namespace: t.namespace, quota: t.quota})
	a := found.(*account)
	a.surveying.Lock()
	defer a.surveying.Unlock()
	if a.surveyed.IsZero() || t.files.Shared() && t.now().Sub(a.surveyed) > surveyFreshFor {
		stored, err := t.survey(ctx, t.dir)
		if err != nil {
			return nil, fmt.Errorf("count what namespace %s stores: %w", t.namespace, err)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.stored, a.surveyed = stored, t.now()
	}
	return a, nil
}

// survey removes the blobs that a crash has left without a record, and adds up the others.
func (c *catalog) survey(ctx context.Context, dir string) (stored int64, err error) {
	entries, err := c.files.List(ctx, dir)
	if err != nil {
		return 0, err
	}
	recorded, blobs := map[string]bool{}, map[string][]provider.Entry{}
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name, recordSuffix); ok {
			recorded[stem] = true
		} else if stem, _, ok := strings.Cut(entry.Name, blobMark); ok && strings.HasSuffix(entry.Name, blobSuffix) {
			blobs[stem] = append(blobs[stem], entry)
		}
	}
	for stem, candidates := range blobs {
		for _, blob := range candidates {
			if recorded[stem] && len(candidates) == 1 || !c.sweep(ctx, stem, blob) {
				stored += charge(blob.Size)
			}
		}
	}
	return stored, nil
}

// sweep removes a blob that is surely a stray, and reports whether it did.
func (c *catalog) sweep(ctx context.Context, stem string, blob provider.Entry) bool {
	if c.files.Shared() && c.now().Sub(blob.Modified) < strayAge {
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

// meter holds one upload to the limits while it is read.
type meter struct {
	content       io.Reader
	account       *account
	maxSize       int64
	size, claimed int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.content.Read(p)
	m.size += int64(n)
	if err := m.allow(m.size); err != nil {
		return 0, err
	}
	return n, err
}

// allow claims room for an upload of that size.
func (m *meter) allow(size int64) error {
	if m.maxSize > 0 && size > m.maxSize {
		return api.Errorf(api.TooLarge, "the upload is larger than %s, the store's limit for one package or artifact (--store-max-size)", api.FormatSize(m.maxSize))
	}
	more, a := charge(size)-m.claimed, m.account
	if more <= 0 || a.quota == 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if more > a.quota-a.stored-a.claimed {
		return api.Errorf(api.QuotaExceeded, "the upload does not fit in the quota of namespace %s, which uses %s of %s: delete packages or artifacts, or raise --store-namespace-quota",
			a.namespace, api.FormatSize(a.stored+a.claimed-m.claimed), api.FormatSize(a.quota))
	}
	a.claimed, m.claimed = a.claimed+more, m.claimed+more
	return nil
}

// keep turns the claim into use, and release gives up what is left of it.
func (m *meter) keep()    { m.settle(charge(m.size)) }
func (m *meter) release() { m.settle(0) }

func (m *meter) settle(stored int64) {
	a := m.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stored, a.claimed, m.claimed = a.stored+stored, a.claimed-m.claimed, 0
}
