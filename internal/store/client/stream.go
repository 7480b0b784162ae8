package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// upload is a request's body: the content, and then its checksum.
type upload struct {
	// turn is held during a Read, and for good once the request is over: the
	// transport may go on reading after a reply, when the caller has its reader back.
	turn    chan struct{}
	over    chan struct{}
	content io.Reader
	hash    hash.Hash
	// want is the size that was announced, if it is positive.
	want, size int64
	sum        *bytes.Reader
	err        error
}

func (u *upload) Read(p []byte) (int, error) {
	select {
	case u.turn <- struct{}{}:
		defer func() { <-u.turn }()
	case <-u.over:
		return 0, io.ErrClosedPipe
	}
	if u.sum != nil {
		return u.sum.Read(p)
	}
	n, err := u.content.Read(p)
	u.hash.Write(p[:n])
	u.size += int64(n)
	ended := errors.Is(err, io.EOF)
	switch {
	case err != nil && !ended:
		u.err = err
	case u.want > 0 && (u.size > u.want || ended && u.size < u.want):
		u.err = fmt.Errorf("the content changed while it was read: it no longer has %d bytes", u.want)
	case ended:
		u.sum = bytes.NewReader(u.hash.Sum(nil))
	}
	return n, u.err
}

// put sends content, which the store publishes only if the checksum at its end matches.
func put[T any](ctx context.Context, c *Client, call call, content io.Reader, size int64) (T, error) {
	body := &upload{turn: make(chan struct{}, 1), over: make(chan struct{}), content: content, hash: sha256.New(), want: size}
	call.body = body
	call.header = http.Header{storeapi.HeaderSHA256: {storeapi.Appended}, "Content-Type": {"application/octet-stream"}}
	if c.mark != "" {
		call.header.Set(storeapi.HeaderMark, c.mark)
	}
	if size > 0 {
		call.length = size + sha256.Size
	}
	reply, err := fetch[T](ctx, c, call)
	defer close(body.over)
	select {
	case body.turn <- struct{}{}:
		if body.err != nil {
			return reply, body.err
		}
	case <-ctx.Done():
	}
	return reply, err
}

// Download is content that is being read. Read returns io.EOF only if all of it matched
// the checksum, so read to the end even if an archive ends earlier.
type Download struct {
	storeapi.Content

	// Version and Format are set for a package. The version is never storeapi.Latest.
	Version string
	Format  storeapi.Format

	ctx  context.Context
	what string
	body io.ReadCloser
	hash hash.Hash
}

func (c *Client) get(ctx context.Context, what string, call call) (*Download, error) {
	call.header = http.Header{"Accept-Encoding": {"identity"}}
	response, err := c.send(ctx, call) //nolint:bodyclose // the Download owns it
	if err != nil {
		return nil, err
	}
	d := &Download{
		Content: storeapi.Content{Size: response.ContentLength, SHA256: response.Header.Get(storeapi.HeaderSHA256)},
		Version: response.Header.Get(storeapi.HeaderVersion), Format: storeapi.Format(response.Header.Get(storeapi.HeaderFormat)),
		ctx: ctx, what: what, body: response.Body, hash: sha256.New(),
	}
	if d.SHA256 == "" {
		return nil, errors.Join(fmt.Errorf("%s does not answer as a store does: it sent no checksum", c.base), d.Close())
	}
	return d, nil
}

func (d *Download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	d.hash.Write(p[:n])
	if err == nil {
		return n, nil
	}
	if !errors.Is(err, io.EOF) {
		return n, broken(d.ctx, "downloading "+d.what, err)
	}
	if got := hex.EncodeToString(d.hash.Sum(nil)); got != d.SHA256 {
		const format = "%s is corrupt: it was stored with SHA-256 %s, and arrived with %s"
		return n, &kindError{ErrCorrupt, storeapi.Errorf(storeapi.Corrupt, format, d.what, d.SHA256, got)}
	}
	return n, io.EOF
}

// Close ends the download.
func (d *Download) Close() error { return d.body.Close() }
