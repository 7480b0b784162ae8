package etcdstore

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

const lagCheck = 250 * time.Millisecond

// uncached is storage with no watch cache. It does the two things for watchers that they would miss:
// it sends them bookmarks, and ends the watch of one that falls behind.
type uncached struct {
	storage.Interface
	etcd *Etcd
}

func (s uncached) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	opts.ProgressNotify = opts.Predicate.AllowWatchBookmarks
	revision := s.etcd.revision()
	source, err := s.Interface.Watch(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event)
	watcher := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer source.Stop()
		s.relay(source, events, watcher.StopChan(), revision)
	}()
	return watcher, nil
}

// relay passes events on until the one that the client has yet to take is older than etcd's history.
// etcd's client would queue events for it without limit. Initial events count as being of the first revision.
func (s uncached) relay(source watch.Interface, events chan<- watch.Event, stop <-chan struct{}, revision int64) {
	check := time.NewTicker(lagCheck)
	defer check.Stop()
	for {
		var event watch.Event
		var open bool
		select {
		case event, open = <-source.ResultChan():
		case <-stop:
		}
		if !open {
			return
		}
		if version, err := s.Versioner().ObjectResourceVersion(event.Object); err == nil { // An error event has none.
			revision = max(revision, int64(version))
		}
		for sent := false; !sent; {
			if revision < s.etcd.CompactRevision() {
				return
			}
			select {
			case events <- event:
				sent = true
			case <-stop:
				return
			case <-check.C:
			}
		}
	}
}
