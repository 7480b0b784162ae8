package store

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// upload reads the content of a request, and returns io.EOF only if all of it came and
// matched the checksum that its sender gave, if any.
type upload struct {
	body *bufio.Reader
	// announced is the content's size, or zero if that is not known.
	announced int64
	// trailer is how many bytes at the body's end are the checksum.
	trailer int
	want    []byte

	hash hash.Hash
	size int64
}

func newUpload(r *request) (*upload, error) {
	u := &upload{body: bufio.NewReaderSize(r, 128<<10), hash: sha256.New()}
	if sum := r.Header.Get(storeapi.HeaderSHA256); sum == storeapi.Appended {
		u.trailer = sha256.Size
	} else if sum != "" {
		var err error
		if u.want, err = hex.DecodeString(sum); err != nil || len(u.want) != sha256.Size {
			return nil, storeapi.Errorf(storeapi.Invalid, "the header %s must be 64 hexadecimal digits or %q, not %.80q",
				storeapi.HeaderSHA256, storeapi.Appended, sum)
		}
	}
	u.announced = max(0, r.ContentLength-int64(u.trailer))
	return u, nil
}

func (u *upload) Read(p []byte) (int, error) {
	rest, err := u.body.Peek(u.trailer + 1)
	if errors.Is(err, io.EOF) {
		return 0, u.verify(rest)
	}
	if err != nil {
		return 0, storeapi.Errorf(storeapi.Interrupted, "the upload broke off after %d bytes, and nothing was stored: %v", u.size, err)
	}
	n, _ := u.body.Read(p[:min(len(p), u.body.Buffered()-u.trailer)]) // from the buffer, which cannot fail
	u.hash.Write(p[:n])
	u.size += int64(n)
	return n, nil
}

func (u *upload) verify(trailer []byte) error {
	if u.trailer > 0 {
		u.want = trailer
	}
	if got := u.hash.Sum(nil); (u.trailer > 0 || u.want != nil) && !bytes.Equal(got, u.want) {
		return storeapi.Errorf(storeapi.Interrupted, "the upload has SHA-256 %x and should have %x, so nothing was stored", got, u.want)
	}
	return io.EOF
}

// content describes what has been read.
func (u *upload) content() storeapi.Content {
	return storeapi.Content{Size: u.size, SHA256: hex.EncodeToString(u.hash.Sum(nil))}
}
