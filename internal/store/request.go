package store

import (
	"encoding/json"
	"errors"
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

// send streams an object. If that fails, the reply is shorter than it said, which every client notices.
func (r *request) send(content storeapi.Content, body io.ReadCloser) {
	defer func() { _ = body.Close() }()
	header := r.w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Length", strconv.FormatInt(content.Size, 10))
	header.Set(storeapi.HeaderSHA256, content.SHA256)
	r.w.WriteHeader(http.StatusOK)
	for left := content.Size; left > 0 && r.Method != http.MethodHead; left -= downloadChunk {
		_ = r.control.SetWriteDeadline(time.Now().Add(stallTimeout))
		if _, err := io.CopyN(r.w, body, min(left, downloadChunk)); err != nil {
			return
		}
	}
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
