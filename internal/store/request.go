package store

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/auth"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const (
	// stallTimeout ends an upload that sends nothing, and a download that takes less than a chunk.
	stallTimeout  = 5 * time.Minute
	downloadChunk = 4 << 20
	// lingerTimeout is how long a refused upload has to notice the refusal.
	lingerTimeout = 10 * time.Second
)

// request is one call and the means to answer it.
type request struct {
	*http.Request

	w       http.ResponseWriter
	control *http.ResponseController
	// bodyErr is what ended the body.
	bodyErr error

	// These are set once the call is admitted.
	caller *auth.Caller
	tenant *tenant
	ref    storeapi.Ref
	query  url.Values
	// grant, if set, confines the call.
	grant *storeapi.Grant
}

func (r *request) token() string {
	if token := r.Header.Get(storeapi.HeaderToken); token != "" {
		return token
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// Read reads the body. Its first error stays, since net/http follows that of a cut body with io.EOF.
func (r *request) Read(p []byte) (n int, _ error) {
	if r.bodyErr == nil {
		_ = r.control.SetReadDeadline(time.Now().Add(stallTimeout)) // a dead connection fails the read too
		n, r.bodyErr = r.Body.Read(p)
		if r.bodyErr != nil {
			_ = r.control.SetReadDeadline(time.Time{})
		}
	}
	return n, r.bodyErr
}

// reply sends a value as JSON.
func reply[T any](r *request, status int, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	r.w.Header().Set("Content-Type", "application/json")
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	_ = r.control.SetWriteDeadline(time.Now().Add(stallTimeout))
	r.w.WriteHeader(status)
	_, _ = r.w.Write(append(body, '\n')) // there is nobody left to tell
	return nil
}

// done answers a call that has nothing to say, unless it failed.
func (r *request) done(err error) error {
	if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// download streams an object. If that fails midway, the reply is shorter than it said, which every client notices.
func (r *request) download(what string, find func() (*record, error)) error {
	found, body, err := r.tenant.open(r.Context(), what, find)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	content := found.content()
	header := r.w.Header()
	if found.Package != nil {
		header.Set(storeapi.HeaderVersion, found.Package.Version)
		header.Set(storeapi.HeaderFormat, string(found.Package.Format))
	}
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Length", strconv.FormatInt(content.Size, 10))
	header.Set(storeapi.HeaderSHA256, content.SHA256)
	r.w.WriteHeader(http.StatusOK)
	for left := content.Size; left > 0 && r.Method != http.MethodHead; left -= downloadChunk {
		_ = r.control.SetWriteDeadline(time.Now().Add(stallTimeout))
		if _, err := io.CopyN(r.w, body, min(left, downloadChunk)); err != nil {
			break
		}
	}
	return nil
}

// refuse answers with an error, and logs those that are the operator's to act on.
func (r *request) refuse(err error, log logrus.FieldLogger) {
	failure, known := errors.AsType[*storeapi.Error](err)
	if errors.Is(err, provider.ErrFull) {
		const message = "the store has no room, and nothing was stored: delete packages or artifacts, or enlarge its storage"
		failure = &storeapi.Error{Reason: storeapi.StorageFull, Message: message + " (" + err.Error() + ")"}
	} else if !known {
		failure = &storeapi.Error{Reason: storeapi.Unavailable, Message: "the store failed: " + err.Error()}
	}
	if failure.Reason.Status() >= http.StatusInternalServerError && r.Context().Err() == nil {
		log.WithError(err).WithField("request", r.Method+" "+r.URL.Path).Warn("The store cannot serve a request")
	}
	if failure.Reason == storeapi.Unauthenticated {
		r.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	unread := r.ContentLength != 0 && r.bodyErr == nil
	if unread {
		_ = r.control.EnableFullDuplex()
		r.w.Header().Set("Connection", "close")
	}
	_ = reply(r, failure.Reason.Status(), failure) // two strings always encode
	if unread {
		// Closing on unread data would reset the connection, and the sender might never see why.
		_ = r.control.Flush()
		_ = r.control.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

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
		return 0, storeapi.Errorf(storeapi.Interrupted,
			"the upload broke off after %d bytes, and nothing was stored: %v", u.size, err)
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
		return storeapi.Errorf(storeapi.Interrupted,
			"the upload has SHA-256 %x and should have %x, so nothing was stored", got, u.want)
	}
	return io.EOF
}

// content describes what has been read.
func (u *upload) content() storeapi.Content {
	return storeapi.Content{Size: u.size, SHA256: hex.EncodeToString(u.hash.Sum(nil))}
}
