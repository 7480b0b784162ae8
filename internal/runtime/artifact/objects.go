package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// An objectStore is a bucket in S3, GCS or Azure. Each method but put and remove makes one try.
type objectStore interface {
	bucket
	// inspect returns ErrNotFound if no object of ours can be there, and a deniedError if it may not look.
	inspect(ctx context.Context, key string) (objectInfo, error)
	// remove does nothing if the object is gone. Given a version, it leaves any other.
	remove(ctx context.Context, key, version string) error
}

// objectInfo tells whose an object is.
type objectInfo struct {
	mark    string
	written time.Time
	// version is "" in a store that cannot delete on condition.
	version string
}

// deniedError says that the credentials are good, and lack a right.
type deniedError struct{ error }

func (e deniedError) Unwrap() error { return e.error }

func isDenied(err error) bool {
	_, denied := errors.AsType[deniedError](err)
	return denied
}

// objects is the driver of a key in an object store.
type objects struct {
	keyed

	store objectStore
	// readRight is the store's name for the right to read an object.
	readRight string
	// listPrefix, if set, is how the names that list returns begin. As in Argo, in GCS and Azure that need not be a directory.
	listPrefix *string
}

func (m *Mover) objectsIn(store objectStore, locate locator, key string) *objects {
	return &objects{keyed: *m.keyedIn(store, locate, key), store: store}
}

func (o *objects) list(ctx context.Context) ([]string, error) {
	if o.listPrefix == nil {
		return o.keyed.list(ctx)
	}
	keys, err := o.startingWith(ctx, *o.listPrefix)
	return slices.DeleteFunc(keys, isDirectoryMarker), err
}

var errUnreadable = errors.New("telling whose object it is takes the right to read it")

func (o *objects) delete(ctx context.Context, d storeapi.Deletion) error {
	if o.key == "" {
		return errEmptyKey
	}
	deleteOnly := false
	if !o.onlyDirectory() {
		deleted, err := o.deleteIfCovered(ctx, d, o.key)
		// Argo's GC needs no right but to delete, so an identity may have no other.
		deleteOnly = errors.Is(err, errUnreadable)
		if err != nil && !deleteOnly {
			return err
		}
		if !d.Loose || deleted && !deleteOnly {
			return nil
		}
	}
	keys, err := o.members(ctx)
	if deleteOnly && isDenied(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return each(ctx, keys, func(ctx context.Context, key string) error {
		if deleted, err := o.deleteIfCovered(ctx, d, key); !deleted {
			return err
		}
		return nil
	})
}

// deleteIfCovered treats an object that it may not read as unmarked, and then returns errUnreadable even if it deleted it.
func (o *objects) deleteIfCovered(ctx context.Context, d storeapi.Deletion, key string) (deleted bool, _ error) {
	var info objectInfo
	readErr := o.mover.retry(ctx, func() (err error) {
		info, err = o.store.inspect(ctx, key)
		return err
	})
	switch {
	case errors.Is(readErr, ErrNotFound):
		return false, nil
	case isDenied(readErr):
		readErr = fmt.Errorf("access is denied: %w (%s)", errUnreadable, o.readRight)
	case readErr != nil:
		return false, readErr
	}
	if !d.Covers(key != o.key, info.mark, info.written) {
		return false, readErr
	}
	if err := o.store.remove(ctx, key, info.version); err != nil {
		return false, err
	}
	return true, readErr
}

func contentType(key string) string {
	return cmp.Or(mime.TypeByExtension(path.Ext(key)), "application/octet-stream")
}

// smallBuffer is the most memory that an upload may take without a turn.
const smallBuffer = 1 << 20

// largeBuffers lets one file of a directory at a time use a large buffer.
type largeBuffers struct{ turn sync.Mutex }

func (l *largeBuffers) reserve(size int64) (release func()) {
	if size <= smallBuffer {
		return func() {}
	}
	l.turn.Lock()
	return l.turn.Unlock
}
