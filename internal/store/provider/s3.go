package provider

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// A blob is sent in parts, one of which is in memory at a time. The first is small to begin with.
	partSize, smallBlob = 16 << 20, 256 << 10
	maxParts            = 10000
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
	keys, err := findCredentials()
	if err == nil {
		b.core, err = minio.NewCore(address.Host, &minio.Options{Secure: address.Scheme == "https", Region: where.Region, Creds: keys, MaxRetries: 4})
	}
	if err == nil {
		err = b.prepare(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the store's bucket %s: %w", where.URL, err)
	}
	return b, nil
}

// findCredentials prefers keys in the environment to the pod's or the node's identity. The
// library's chain would hide why an identity failed, and go on anonymously.
func findCredentials() (*credentials.Credentials, error) {
	keys := credentials.NewEnvAWS()
	if value, err := keys.GetWithContext(nil); err == nil && !value.SignerType.IsAnonymous() {
		return keys, nil
	}
	const none = "no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the controller a workload identity"
	ofPod := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") + os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") + os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
	if ofPod == "" && strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return nil, errors.New(none)
	}
	keys = credentials.New(&credentials.IAM{Client: &http.Client{Timeout: 10 * time.Second}})
	if _, err := keys.GetWithContext(nil); err != nil {
		return nil, fmt.Errorf("%s: %w", none, err)
	}
	return keys, nil
}

func (b *bucket) prepare(ctx context.Context) error {
	format := []byte(formatVersion + "\n")
	err := checkFormat(ctx, b)
	if b.fresh = errors.Is(err, fs.ErrNotExist); b.fresh {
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

func (b *bucket) PutBlob(ctx context.Context, name string, content io.Reader) error {
	part, last, err := fill(make([]byte, 0, smallBlob), content)
	if err == nil && !last {
		part, last, err = fill(append(make([]byte, 0, partSize), part...), content)
	}
	if err != nil {
		return err
	}
	if last {
		return b.PutRecord(ctx, name, part, Any)
	}
	id, err := b.core.NewMultipartUpload(ctx, b.name, b.prefix+name, minio.PutObjectOptions{})
	if err != nil {
		return translate(err)
	}
	if err = b.putParts(ctx, b.prefix+name, id, part, content); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = b.core.AbortMultipartUpload(ctx, b.name, b.prefix+name, id) // the parts are invisible either way
	}
	return err
}

// putParts sends a full first part and then the rest of the content, through the same buffer.
func (b *bucket) putParts(ctx context.Context, key, id string, part []byte, rest io.Reader) error {
	var parts []minio.CompletePart
	for last := false; len(part) > 0; {
		if len(parts) == maxParts {
			return fmt.Errorf("%w: a blob in S3 may have at most %d GiB", ErrFull, maxParts*partSize>>30)
		}
		sent, err := b.core.PutObjectPart(ctx, b.name, key, id, len(parts)+1, bytes.NewReader(part), int64(len(part)),
			minio.PutObjectPartOptions{Md5Base64: contentMD5(part), DisableContentSha256: true})
		if err != nil {
			return translate(err)
		}
		parts = append(parts, minio.CompletePart{PartNumber: len(parts) + 1, ETag: sent.ETag})
		if last {
			break
		}
		if part, last, err = fill(part[:0], rest); err != nil {
			return err
		}
	}
	_, err := b.core.CompleteMultipartUpload(ctx, b.name, key, id, parts, minio.PutObjectOptions{})
	return translate(err)
}

// fill appends to a buffer until it is at its capacity or the content has ended.
func fill(buffer []byte, content io.Reader) (filled []byte, ended bool, err error) {
	for len(buffer) < cap(buffer) && err == nil {
		var n int
		n, err = content.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
	}
	if errors.Is(err, io.EOF) {
		return buffer, true, nil
	}
	return buffer, false, err
}

// contentMD5 lets the service check what arrives, in the one way that every service knows.
func contentMD5(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (b *bucket) PutRecord(ctx context.Context, name string, data []byte, over Revision) error {
	if !b.conditional {
		over = Any
	}
	return b.put(ctx, name, data, over)
}

func (b *bucket) put(ctx context.Context, name string, data []byte, over Revision) error {
	options := minio.PutObjectOptions{DisableContentSha256: true}
	if over == Absent {
		options.SetMatchETagExcept("*")
	} else if over != Any {
		options.SetMatchETag(string(over))
	}
	_, err := b.core.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)), contentMD5(data), "", options)
	if err = translateWrite(err); errors.Is(err, fs.ErrNotExist) {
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
	for object := range b.core.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + dir + "/", Recursive: true}) {
		if object.Err != nil {
			return nil, fmt.Errorf("S3: %w", object.Err)
		}
		entries = append(entries, Entry{Name: strings.TrimPrefix(object.Key, b.prefix), Size: object.Size, Modified: object.LastModified})
	}
	return entries, ctx.Err() // a cancelled listing just ends
}

func (b *bucket) Shared() bool      { return true }
func (b *bucket) Conditional() bool { return b.conditional }
func (b *bucket) Fresh() bool       { return b.fresh }
func (b *bucket) Close() error      { return nil }

// translateWrite takes a gateway's failure for no answer, since the service behind it may still be at work.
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
