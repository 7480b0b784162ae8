package kube

import (
	"context"
	"io"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Watch is the body of a watch's reply. It sends nothing but what it begins with until it is told to.
// Its client must have read each event before the next is sent.
type Watch struct {
	server  *Server
	request *Request
	// version is how far it has come in the server's history.
	version int

	open   context.Context
	close  context.CancelFunc
	events chan []byte
	unread []byte
}

func (s *Server) watch(r *Request) *Watch {
	w := &Watch{server: s, request: r, events: make(chan []byte, 1)}
	w.open, w.close = context.WithCancel(r.http.Context())
	w.version, _ = strconv.Atoi(r.query.Get("resourceVersion"))
	if w.version > 0 && !r.Streamed {
		return w
	}
	w.version = s.readAt(r)
	for _, obj := range s.asOf(w.version, r) {
		w.unread = append(w.unread, r.format.event(watch.Added, r.format.object(obj))...)
	}
	if r.Streamed {
		end := map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		bookmark := &Object{ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(w.version), Annotations: end}}
		w.unread = append(w.unread, r.format.event(watch.Bookmark, r.format.object(bookmark))...)
	}
	return w
}

// Read implements io.Reader.
func (w *Watch) Read(buffer []byte) (int, error) {
	if len(w.unread) == 0 {
		select {
		case <-w.open.Done():
		case w.unread = <-w.events:
		}
	}
	if len(w.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(buffer, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

// Close ends the watch, from either side.
func (w *Watch) Close() error {
	w.close()
	return nil
}

// Closed reports whether the watch has ended.
func (w *Watch) Closed() bool { return w.open.Err() != nil }

// Behind reports whether there is an event to send.
func (w *Watch) Behind() bool {
	for ; w.version < w.server.Version(); w.version++ {
		if change := w.server.history[w.version]; w.request.selects(change.Before) || w.request.selects(change.After) {
			return true
		}
	}
	return false
}

// Send sends the next event, which Behind has found.
// An object that leaves the selection is reported as deleted, in its last state inside it.
func (w *Watch) Send() (watch.EventType, *Object) {
	change := w.server.history[w.version]
	w.version++
	eventType, obj := watch.Modified, change.After
	switch {
	case !w.request.selects(change.Before):
		eventType = watch.Added
	case !w.request.selects(change.After):
		eventType, obj = watch.Deleted, change.Before.Copy()
		obj.ResourceVersion = strconv.Itoa(w.version)
	}
	w.events <- w.request.format.event(eventType, w.request.format.object(obj))
	return eventType, obj
}

// Expire tells the client that its version is too old, so that it must list again.
func (w *Watch) Expire() {
	f := w.request.format
	w.events <- f.event(watch.Error, f.status(apierrors.NewResourceExpired("too old resource version").ErrStatus))
}
