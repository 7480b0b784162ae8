package chaos

import (
	"context"
	"io"
	"net/http"
	"slices"
)

// stall delays the events of the watches of some resources, until it is over.
type stall struct {
	resources []string
	over      <-chan struct{}
}

// watchBody is a watch's stream on its way through the proxy.
type watchBody struct {
	upstream             io.ReadCloser
	proxy                *proxy
	resource, collection string
	// ctx ends with the call, or when the watch is expired.
	ctx context.Context
	end context.CancelFunc
}

// collectionOf is the same for a list and for the watches that follow it.
func collectionOf(r *http.Request) string {
	query := r.URL.Query()
	return resourceOf(r) + "?" + query.Get("labelSelector") + "&" + query.Get("fieldSelector")
}

func (p *proxy) follow(response *http.Response) *watchBody {
	r := response.Request
	b := &watchBody{upstream: response.Body, proxy: p, resource: resourceOf(r), collection: collectionOf(r)}
	b.ctx, b.end = context.WithCancel(r.Context())
	context.AfterFunc(b.ctx, func() { _ = b.upstream.Close() }) // which ends a Read
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watches[b] = true
	return b
}

func (b *watchBody) Read(buffer []byte) (int, error) {
	n, err := b.upstream.Read(buffer)
	stall := b.proxy.stall.Load()
	if n > 0 && stall != nil && !closed(stall.over) && slices.Contains(stall.resources, b.resource) {
		b.proxy.tally.add(watchesDelayed, 1)
		waitFor(b.ctx, stall.over)
	}
	if b.ctx.Err() != nil {
		return 0, io.EOF // a clean end, after which a client resumes from the last version that it saw
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.end()
	b.proxy.mu.Lock()
	defer b.proxy.mu.Unlock()
	delete(b.proxy.watches, b)
	return nil
}

// expire ends every watch, drops the events that a stall delayed, and lets none resume without a new list.
func (p *proxy) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for b := range p.watches {
		p.expired[b.collection] = false
		b.end()
	}
}

// tooOld reports whether a read resumes a watch that has been expired.
func (p *proxy) tooOld(r *http.Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	collection, query := collectionOf(r), r.URL.Query()
	told, expired := p.expired[collection]
	if !expired {
		return false
	}
	if query.Get("watch") == "true" && query.Get("sendInitialEvents") != "true" {
		p.expired[collection] = true
		p.tally.add(versionsExpired, 1)
		return true
	}
	delete(p.expired, collection)
	if told {
		p.tally.add(relists, 1)
	}
	return false
}

// answerExpired does as the API server does: the watch opens, and its one event is the error.
func answerExpired(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},`+
		`"status":"Failure","message":"too old resource version","reason":"Expired","code":410}}`+"\n")
}
