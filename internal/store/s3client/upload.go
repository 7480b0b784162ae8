// Package s3client owns what artifacts and the built-in store need from S3
// beyond the library: a pod's credentials, and the upload of a stream.
package s3client

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
)

const (
	// PartSize is how much of a stream of unknown size is in memory at a time.
	PartSize = 16 << 20
	// maxParts is S3's limit.
	maxParts = 10_000
	// firstRead keeps a small object from taking a whole part of memory.
	firstRead    = 256 << 10
	abortTimeout = 10 * time.Second
)

// ErrTooLarge says that a stream of unknown size has more parts than S3 allows.
var ErrTooLarge = fmt.Errorf("at most %d GiB", maxParts*PartSize>>30)

// BufferFor returns the memory that an upload of that many bytes takes. A negative size is unknown.
func BufferFor(size int64) int64 {
	if size < 0 {
		return PartSize
	}
	return min(size+1, max(PartSize, size/maxParts+1)) // one more byte, to see the end
}

// Upload writes one object. The library's uploader is not used: it takes io.ErrUnexpectedEOF
// for the end of a part, and gives up the whole object when one part runs out of tries.
type Upload struct {
	Core        *minio.Core
	Bucket, Key string
	Options     minio.PutObjectOptions
	// Do makes each request. It may repeat it, and translate its error.
	Do func(request func() error) error
}

// Bytes stores data with one request.
func (u Upload) Bytes(ctx context.Context, data []byte) error {
	u.Options.DisableContentSha256 = true // the MD5 is signed, and every service checks it
	return u.Do(func() error {
		_, err := u.Core.PutObject(ctx, u.Bucket, u.Key, bytes.NewReader(data), int64(len(data)), md5Of(data), "", u.Options)
		return err
	})
}

// Stream stores content, one part at a time. A negative size is unknown. If it fails, it removes the parts that it sent.
func (u Upload) Stream(ctx context.Context, content io.Reader, size int64) error {
	partSize := BufferFor(size)
	part, ended, err := fill(make([]byte, 0, min(partSize, firstRead)), content)
	if err == nil && !ended {
		part, ended, err = fill(append(make([]byte, 0, partSize), part...), content)
	}
	if err != nil {
		return err
	}
	if ended {
		return u.Bytes(ctx, part)
	}
	var id string
	err = u.Do(func() (err error) {
		id, err = u.Core.NewMultipartUpload(ctx, u.Bucket, u.Key, u.Options)
		return err
	})
	if err != nil {
		return err
	}
	err = u.sendParts(ctx, id, part, content)
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = u.Core.AbortMultipartUpload(ctx, u.Bucket, u.Key, id) // parts that stay are invisible, though paid for
	}
	return err
}

// sendParts sends a full first part and then the rest, through the same buffer.
func (u Upload) sendParts(ctx context.Context, id string, part []byte, rest io.Reader) error {
	var sent []minio.CompletePart
	for ended := false; len(part) > 0; {
		if len(sent) == maxParts {
			return ErrTooLarge
		}
		stored, err := u.sendPart(ctx, id, len(sent)+1, part)
		if err != nil {
			return err
		}
		sent = append(sent, stored)
		if ended {
			break
		}
		if part, ended, err = fill(part[:0], rest); err != nil {
			return err
		}
	}
	var options minio.PutObjectOptions
	if sse := u.Options.ServerSideEncryption; sse != nil && sse.Type() == encrypt.SSEC { // this request refuses the other kinds
		options.ServerSideEncryption = sse
	}
	return u.Do(func() error {
		_, err := u.Core.CompleteMultipartUpload(ctx, u.Bucket, u.Key, id, sent, options)
		return err
	})
}

func (u Upload) sendPart(ctx context.Context, id string, number int, part []byte) (minio.CompletePart, error) {
	options := minio.PutObjectPartOptions{
		Md5Base64: md5Of(part), SSE: u.Options.ServerSideEncryption, DisableContentSha256: true,
	}
	var stored minio.ObjectPart
	err := u.Do(func() (err error) {
		stored, err = u.Core.PutObjectPart(ctx, u.Bucket, u.Key, id, number, bytes.NewReader(part), int64(len(part)), options)
		return err
	})
	return minio.CompletePart{PartNumber: number, ETag: stored.ETag}, err
}

// fill appends to a buffer until it is full or the content has ended. Unlike io.ReadFull, it
// tells a short last part from a source that fails with io.ErrUnexpectedEOF.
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

func md5Of(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}
