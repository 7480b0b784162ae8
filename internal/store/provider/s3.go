package provider

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tiphys-io/tiphys/internal/store/s3client"
)

// S3 says where a bucket is.
type S3 struct {
	// URL is http[s]://host[:port]/bucket[/prefix].
	URL string
	// Region is asked of the service if it is empty.
	Region string
}

type bucket struct {
	core               *minio.Core
	name, prefix       string
	conditional, fresh bool
}

// OpenS3 checks a bucket, which must exist.
func OpenS3(ctx context.Context, where S3) (Provider, error) {
	address, err := url.Parse(where.URL)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" ||
		address.User != nil || address.RawQuery != "" || strings.Trim(address.Path, "/") == "" {
		return nil, errors.New("the store's bucket must be given as http[s]://host[:port]/bucket[/prefix], without credentials")
	}
	b := &bucket{}
	b.name, b.prefix, _ = strings.Cut(strings.Trim(address.Path, "/")+"/", "/")
	keys := credentials.New(&s3client.Identity{
		Advice: "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the controller a workload identity",
	})
	options := &minio.Options{Secure: address.Scheme == "https", Region: where.Region, Creds: keys, MaxRetries: 4}
	_, err = keys.GetWithContext(nil)
	if err == nil {
		b.core, err = minio.NewCore(address.Host, options)
	}
	if err == nil {
		err = b.prepare(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the store's bucket %s: %w", where.URL, err)
	}
	return b, nil
}

func (b *bucket) prepare(ctx context.Context) error {
	format := []byte(formatVersion + "\n")
	err := checkFormat(ctx, b)
	b.fresh = errors.Is(err, fs.ErrNotExist)
	if b.fresh {
		err = b.PutRecord(ctx, formatFile, format, Any)
	}
	if err != nil {
		return err
	}
	// The file exists and has another revision, so both writes have to be refused.
	for _, over := range []Revision{Absent, Revision(strings.Repeat("0", 2*md5.Size))} {
		err := b.put(ctx, formatFile, format, over)
		reply, _ := errors.AsType[minio.ErrorResponse](err)
		if err == nil || reply.StatusCode == http.StatusNotImplemented {
			return nil
		}
		if !errors.Is(err, ErrChanged) {
			return err
		}
	}
	b.conditional = true
	return nil
}

func (b *bucket) upload(name string) s3client.Upload {
	do := func(request func() error) error { return translateWrite(request()) }
	return s3client.Upload{Core: b.core, Bucket: b.name, Key: b.prefix + name, Do: do}
}

func (b *bucket) PutBlob(ctx context.Context, name string, content io.Reader) error {
	err := b.upload(name).Stream(ctx, content, -1)
	if errors.Is(err, s3client.ErrTooLarge) {
		return fmt.Errorf("%w: a blob in S3 may have %w", ErrFull, err)
	}
	return err
}

func (b *bucket) PutRecord(ctx context.Context, name string, data []byte, over Revision) error {
	if !b.conditional {
		over = Any
	}
	return b.put(ctx, name, data, over)
}

func (b *bucket) put(ctx context.Context, name string, data []byte, over Revision) error {
	upload := b.upload(name)
	if over == Absent {
		upload.Options.SetMatchETagExcept("*")
	} else if over != Any {
		upload.Options.SetMatchETag(string(over))
	}
	err := upload.Bytes(ctx, data)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrChanged
	}
	return err
}

func (b *bucket) Open(ctx context.Context, name string) (*File, error) {
	body, info, _, err := b.core.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return nil, translate(err)
	}
	return &File{Body: body, Size: info.Size, Revision: Revision(info.ETag)}, nil
}

func (b *bucket) Remove(ctx context.Context, name string) error {
	err := translateWrite(b.core.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (b *bucket) List(ctx context.Context, dir string) ([]Entry, error) {
	var entries []Entry
	options := minio.ListObjectsOptions{Prefix: b.prefix + dir + "/", Recursive: true}
	for object := range b.core.ListObjectsIter(ctx, b.name, options) {
		if object.Err != nil {
			return nil, fmt.Errorf("S3: %w", object.Err)
		}
		name := strings.TrimPrefix(object.Key, b.prefix)
		entries = append(entries, Entry{Name: name, Size: object.Size, Modified: object.LastModified})
	}
	return entries, ctx.Err() // a cancelled listing just ends
}

func (b *bucket) Shared() bool      { return true }
func (b *bucket) Conditional() bool { return b.conditional }
func (b *bucket) Fresh() bool       { return b.fresh }
func (b *bucket) Close() error      { return nil }

// translateWrite treats a gateway's failure as no answer, since the service behind it may still apply the write.
func translateWrite(err error) error {
	status := minio.ToErrorResponse(err).StatusCode
	if err != nil && (status == 0 || status == http.StatusBadGateway || status == http.StatusGatewayTimeout) {
		return fmt.Errorf("S3: %w: %w", ErrUnanswered, err)
	}
	return translate(err)
}

func translate(err error) error {
	switch reply := minio.ToErrorResponse(err); {
	case err == nil:
		return nil
	case reply.Code == minio.NoSuchKey:
		return fs.ErrNotExist
	case reply.StatusCode == http.StatusPreconditionFailed || reply.Code == "ConditionalRequestConflict":
		return ErrChanged
	case reply.StatusCode == http.StatusInsufficientStorage || strings.HasSuffix(reply.Code, "QuotaExceeded"):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return fmt.Errorf("S3: %w", err)
}
