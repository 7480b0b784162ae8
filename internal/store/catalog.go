package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

// An object is two files: its bytes in STEM~ID.blob, and the record STEM.json that names them.
// It exists exactly while its record does, so a blob is written first and removed last.
const (
	recordSuffix = ".json"
	blobMark     = "~"
	blobSuffix   = ".blob"
)

const (
	// parallel is how many small files one request reads or removes at once.
	parallel = 16
	// attempts bounds how often a request starts over because another changed its record.
	attempts = 8
	// changeTimeout bounds a change that must not stop halfway just because its caller has left.
	changeTimeout = time.Minute
)

// catalog keeps objects on a provider. Its callers have checked every name.
type catalog struct {
	files          provider.Provider
	maxSize, quota int64
	log            logrus.FieldLogger
	now            func() time.Time

	origin        origin
	grantKey      []byte
	inheritBefore time.Time
	// leases keep replicas apart if the provider's writes are not conditional.
	leases coordinationclient.LeaseInterface

	tenants  sync.Map // of *tenant, by the name and UID of a namespace whose binding is stored
	warned   sync.Map // of the UIDs of namespaces whose predecessor has been logged
	accounts sync.Map // of *account, by directory
	seed     maphash.Seed
	locks    [256]sync.Mutex
}

func newCatalog(files provider.Provider, options Options, log logrus.FieldLogger) *catalog {
	return &catalog{
		files: files, maxSize: options.MaxSize, quota: options.Quota, inheritBefore: options.InheritBefore,
		log: log, now: time.Now, seed: maphash.MakeSeed(),
	}
}

// record has either a package or an artifact.
type record struct {
	Blob     string             `json:"blob"`
	Package  *storeapi.Package  `json:"package,omitempty"`
	Artifact *storeapi.Artifact `json:"artifact,omitempty"`
	// Mark is an artifact's storeapi.Mark, if it was uploaded with one.
	Mark string `json:"mark,omitempty"`

	stem     string
	revision provider.Revision
}

func (r *record) blobName() string { return r.stem + blobMark + r.Blob + blobSuffix }

func (r *record) content() storeapi.Content {
	if r.Package != nil {
		return r.Package.Content
	}
	return r.Artifact.Content
}

// beginChange locks a name in this process, and returns a context that outlives the caller's. Changes do not nest.
func (c *catalog) beginChange(ctx context.Context, name string) (_ context.Context, end func()) {
	lock := &c.locks[maphash.String(c.seed, name)%uint64(len(c.locks))]
	lock.Lock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
	return ctx, func() {
		cancel()
		lock.Unlock()
	}
}

// read returns nil if there is no such record.
func (c *catalog) read(ctx context.Context, stem string) (*record, error) {
	data, revision, err := provider.ReadFile(ctx, c.files, stem+recordSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r := &record{stem: stem, revision: revision}
	isPackage := strings.SplitN(stem, "/", 4)[2] == packagesDir
	err = json.Unmarshal(data, r)
	validBlob := r.Blob != "" && !strings.ContainsAny(r.Blob, "/.")
	validKind := isPackage == (r.Package != nil) && isPackage != (r.Artifact != nil)
	if err != nil || !validBlob || !validKind {
		return nil, storeapi.Errorf(storeapi.Corrupt,
			"the store's record %s is damaged: delete what it describes, and upload that again", stem+recordSuffix)
	}
	return r, nil
}

func isCorrupt(err error) bool {
	failure, ok := errors.AsType[*storeapi.Error](err)
	return ok && failure.Reason == storeapi.Corrupt
}

// eachStem visits the records below a directory, several at once.
func (c *catalog) eachStem(ctx context.Context, dir string, visit func(ctx context.Context, stem string) error) error {
	entries, err := c.files.List(ctx, dir)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name, recordSuffix); ok {
			group.Go(func() error {
				if err := ctx.Err(); err != nil {
					return err
				}
				return visit(ctx, stem)
			})
		}
	}
	return group.Wait()
}

// readAll returns the records below a directory, in no order.
func (c *catalog) readAll(ctx context.Context, dir string) ([]*record, error) {
	var mu sync.Mutex
	var records []*record
	err := c.eachStem(ctx, dir, func(ctx context.Context, stem string) error {
		r, err := c.read(ctx, stem)
		mu.Lock()
		defer mu.Unlock()
		records = append(records, r)
		return err
	})
	return slices.DeleteFunc(records, func(r *record) bool { return r == nil }), err
}

func (c *catalog) write(ctx context.Context, r *record, over provider.Revision) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return c.files.PutRecord(ctx, r.stem+recordSuffix, append(data, '\n'), over)
}

// receive stores an upload as a blob, and returns a record of it that is yet to be published.
func (t *tenant) receive(ctx context.Context, stem string, body *upload) (*record, error) {
	metered := &meter{content: body, account: t.account, maxSize: t.maxSize}
	defer metered.release()
	if err := metered.allow(body.announced); err != nil {
		return nil, err
	}
	r := &record{Blob: rand.Text(), stem: stem}
	if err := t.files.PutBlob(ctx, r.blobName(), metered); err != nil {
		return nil, err
	}
	metered.keep()
	return r, nil
}

// publish makes a received blob an object. If it cannot, it removes the blob, unless the
// record may yet appear: a recount will decide then.
func (t *tenant) publish(ctx context.Context, r *record, over provider.Revision) error {
	err := t.write(ctx, r, over)
	if !errors.Is(err, provider.ErrChanged) && !errors.Is(err, provider.ErrFull) {
		return err
	}
	switch found, readErr := t.read(ctx, r.stem); {
	case found != nil && found.Blob == r.Blob:
		return nil // a first try succeeded, and its reply was lost
	case readErr == nil:
		t.dropBlob(ctx, r)
	}
	return err
}

// dropBlob removes a blob that no record names any more.
func (t *tenant) dropBlob(ctx context.Context, r *record) {
	if err := t.files.Remove(ctx, r.blobName()); err != nil {
		t.log.WithError(err).WithField("blob", r.blobName()).Warn("Cannot remove an unused blob; a later sweep will")
		return
	}
	t.account.free(r.content().Size)
}

// remove deletes an object within a change, and reports whether there was one.
func (t *tenant) remove(ctx context.Context, stem string) (bool, error) {
	r, err := t.read(ctx, stem)
	if r == nil && !isCorrupt(err) {
		return false, err
	}
	if err := t.files.Remove(ctx, stem+recordSuffix); err != nil {
		return false, err
	}
	if r != nil { // a damaged record's blob is left to a recount
		t.dropBlob(ctx, r)
	}
	return true, nil
}

// open returns an object's bytes, whose size is right. Their checksum is the reader's to verify.
func (c *catalog) open(ctx context.Context, what string, find func() (*record, error)) (*record, io.ReadCloser, error) {
	var missing string
	for range attempts {
		r, err := find()
		if err != nil {
			return nil, nil, err
		}
		if r.Blob == missing {
			return nil, nil, storeapi.Errorf(storeapi.Corrupt, "%s is corrupt: its content, %s, is missing", what, r.blobName())
		}
		file, err := c.files.Open(ctx, r.blobName())
		if errors.Is(err, fs.ErrNotExist) {
			missing = r.Blob // it may have been replaced or deleted just now
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		if want := r.content().Size; file.Size != want {
			_ = file.Body.Close()
			return nil, nil, storeapi.Errorf(storeapi.Corrupt, "%s is corrupt: it was stored with %d bytes, and has %d",
				what, want, file.Size)
		}
		return r, file.Body, nil
	}
	return nil, nil, storeapi.Errorf(storeapi.Unavailable, "%s keeps being replaced", what)
}
