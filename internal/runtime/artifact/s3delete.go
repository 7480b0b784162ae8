package artifact

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// errUnreadable says that the credentials are good, and lack the right to read an object.
var errUnreadable = errors.New("AccessDenied: telling whose object it is takes the right to read it (s3:GetObject)")

func (b *s3Bucket) delete(ctx context.Context, d storeapi.Deletion) error {
	deleteOnly := false
	if !b.onlyDirectory() {
		deleted, err := b.deleteIfCovered(ctx, d, d.Key)
		// Argo's GC needs no right but to delete, so an identity may have no other.
		deleteOnly = errors.Is(err, errUnreadable)
		if err != nil && !deleteOnly {
			return err
		}
		if !d.Loose || deleted && !deleteOnly {
			return nil
		}
	}
	keys, err := b.members(ctx)
	if deleteOnly && s3Code(err) == minio.AccessDenied {
		return nil
	}
	if err != nil {
		return err
	}
	return each(ctx, keys, func(ctx context.Context, key string) error {
		if deleted, err := b.deleteIfCovered(ctx, d, key); !deleted {
			return err
		}
		return nil
	})
}

// deleteIfCovered treats an object that it may not read as unmarked, and then returns errUnreadable even if it deleted it.
func (b *s3Bucket) deleteIfCovered(ctx context.Context, d storeapi.Deletion, key string) (deleted bool, _ error) {
	var mark string
	var written time.Time
	readErr := b.mover.retry(ctx, func() (err error) {
		mark, written, err = b.inspect(ctx, key)
		return err
	})
	switch {
	case errors.Is(readErr, ErrNotFound):
		return false, nil
	case readErr != nil && !errors.Is(readErr, errUnreadable), !d.Covers(key != d.Key, mark, written):
		return false, readErr
	}
	err := b.call(ctx, func() error { return b.core.RemoveObject(ctx, b.location.Bucket, key, minio.RemoveObjectOptions{}) })
	if err != nil && s3Code(err) != minio.NoSuchKey {
		return false, err
	}
	return true, readErr
}

// inspect returns an object's mark and when it was written, or ErrNotFound if none of ours can be there.
func (b *s3Bucket) inspect(ctx context.Context, key string) (mark string, written time.Time, err error) {
	options := minio.GetObjectOptions{ServerSideEncryption: b.encryption(key)}
	info, err := b.core.StatObject(ctx, b.location.Bucket, key, options)
	if status := minio.ToErrorResponse(err).StatusCode; status == http.StatusForbidden || status == http.StatusBadRequest {
		// The answer to a HEAD does not say why.
		var body io.ReadCloser
		body, info, _, err = b.core.GetObject(ctx, b.location.Bucket, key, options)
		if err == nil {
			_ = body.Close()
		}
	}
	switch code := s3Code(err); code {
	case minio.NoSuchKey, "InvalidRequest": // the latter: it is encrypted in another way than the location says
		return "", time.Time{}, ErrNotFound
	case minio.AccessDenied:
		return "", time.Time{}, errUnreadable
	}
	return info.UserMetadata[storeapi.HeaderMark], info.LastModified, s3Error(err)
}
