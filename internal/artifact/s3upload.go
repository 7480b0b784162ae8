package artifact

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"path"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tiphys-io/tiphys/internal/store/api"
)

const (
	partSize = 16 << 20
	// maxParts is S3's limit.
	maxParts = 10_000
	// lightSize is the most that a file may have and still be sent beside larger ones.
	lightSize    = 1 << 20
	abortTimeout = 10 * time.Second
)

// put holds one part in memory at a time, so that a failure costs that part alone.
func (b *s3Bucket) put(ctx context.Context, key string, content payload) error {
	if err := b.create(ctx); err != nil {
		return err
	}
	u := &s3Upload{s3Bucket: b, key: key, options: minio.PutObjectOptions{
		ContentType:          cmp.Or(mime.TypeByExtension(path.Ext(key)), "application/octet-stream"),
		ServerSideEncryption: b.encryption(key),
		DisableContentSha256: true, // the MD5 is signed, and every service knows it
	}}
	if mark := b.mover.mark(b.location.Key); mark != "" {
		u.options.UserMetadata = map[string]string{api.HeaderMark: mark}
	}
	size := max(partSize, content.size/maxParts+1)
	if content.size >= 0 {
		size = min(size, content.size+1) // one more, to see the end
	}
	if size > lightSize {
		b.heavy.Lock()
		defer b.heavy.Unlock()
	}
	return content.send(func(r io.Reader) error {
		u.content, u.buffer = r, make([]byte, size)
		return u.run(ctx)
	})
}

type s3Upload struct {
	*s3Bucket

	key     string
	options minio.PutObjectOptions
	content io.Reader
	buffer  []byte
}

// next returns the next part and its MD5. Only the last part is shorter than the buffer.
func (u *s3Upload) next() (part []byte, sum string, err error) {
	filled := 0
	for n := 0; filled < len(u.buffer) && err == nil; filled += n {
		n, err = u.content.Read(u.buffer[filled:])
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, "", err
	}
	digest := md5.Sum(u.buffer[:filled])
	return u.buffer[:filled], base64.StdEncoding.EncodeToString(digest[:]), nil
}

func (u *s3Upload) run(ctx context.Context) error {
	name := u.location.Bucket
	part, sum, err := u.next()
	if err != nil {
		return err
	}
	if len(part) < len(u.buffer) {
		return u.call(ctx, func() error {
			_, err := u.core.PutObject(ctx, name, u.key, bytes.NewReader(part), int64(len(part)), sum, "", u.options)
			return err
		})
	}
	var id string
	err = u.call(ctx, func() (err error) {
		id, err = u.core.NewMultipartUpload(ctx, name, u.key, u.options)
		return err
	})
	if err != nil {
		return err
	}
	if err = u.sendParts(ctx, id, part, sum); err != nil {
		// Parts that are left behind are paid for.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = u.core.AbortMultipartUpload(ctx, name, u.key, id)
	}
	return err
}

func (u *s3Upload) sendParts(ctx context.Context, id string, part []byte, sum string) error {
	name := u.location.Bucket
	var sent []minio.CompletePart
	for number := 1; len(part) > 0; number++ {
		if number > maxParts {
			return fmt.Errorf("an archive may have at most %d GiB: use `archive: none`", maxParts*partSize>>30)
		}
		err := u.call(ctx, func() error {
			stored, err := u.core.PutObjectPart(ctx, name, u.key, id, number, bytes.NewReader(part), int64(len(part)),
				minio.PutObjectPartOptions{Md5Base64: sum, SSE: u.options.ServerSideEncryption, DisableContentSha256: true})
			if err == nil {
				sent = append(sent, minio.CompletePart{PartNumber: number, ETag: stored.ETag})
			}
			return err
		})
		if err == nil {
			part, sum, err = u.next()
		}
		if err != nil {
			return err
		}
	}
	var options minio.PutObjectOptions
	if u.customerKey != "" { // the other kinds of encryption are refused here
		options.ServerSideEncryption = u.options.ServerSideEncryption
	}
	return u.call(ctx, func() error {
		_, err := u.core.CompleteMultipartUpload(ctx, name, u.key, id, sent, options)
		return err
	})
}
