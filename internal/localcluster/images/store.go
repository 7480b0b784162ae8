// Package images pulls container images into a cache on disk, and unpacks each into a directory
// that can serve as a container's root. It starts no process, and alone talks to registries.
package images

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/kube/pullsecret"
)

const (
	// defaultIdleTimeout is how long a registry may stay silent.
	defaultIdleTimeout = 30 * time.Second
	// closeTimeout bounds the wait for interrupted pulls to remove their files, since Notify may be
	// stuck on a full pipe. What they leave goes at the next Open.
	closeTimeout = 5 * time.Second
)

// Options configures a Store.
type Options struct {
	// Dir is the cache, which any number of processes may share.
	Dir string
	// Pin keeps a name's first answer from the registry for the store's life, whatever the pull policy.
	Pin bool
	// Notify receives progress events, from many goroutines. It gets a failure before the caller does.
	Notify func(Event)
}

// A Stage is how far a pull has come.
type Stage int

// An image that the cache has, and that is current, goes through none of the stages.
const (
	Downloading Stage = iota
	Unpacking
	Pulled
	// Offline means that the cached image is used because the registry did not answer.
	Offline
	Failed
)

// An Event reports the progress of one image.
type Event struct {
	Image string
	Stage Stage
	// Done and Total count the compressed bytes of the stage.
	Done, Total int64
	// Err is set for Offline and Failed.
	Err error
}

// A Request names an image as a container does.
type Request struct {
	Image string
	// Policy has Kubernetes's default.
	Policy corev1.PullPolicy
	// Secrets come before the user's own credentials.
	Secrets pullsecret.Set
}

// An Image is ready to run.
type Image struct {
	// Root holds its files. It is shared, and must never be written.
	Root   string
	Config v1.Config
}

// Store serves images from its cache, and fills that from registries.
type Store struct {
	opts        Options
	cache       cache
	idleTimeout time.Duration

	// Work is shared, so it ends with the store rather than with whoever asked first.
	lifetime           context.Context
	cancel             context.CancelFunc
	resolving, filling singleflight.Group
	writing            sync.RWMutex // Held for reading by each pull that writes.
	pinned             sync.Map     // The *manifest of each full name.
}

// Open prepares the cache. The caller must Close the store.
func Open(opts Options) (*Store, error) {
	c, err := openCache(opts.Dir)
	if err != nil {
		return nil, fmt.Errorf("open the image cache: %w", err)
	}
	if opts.Notify == nil {
		opts.Notify = func(Event) {}
	}
	s := &Store{opts: opts, cache: c, idleTimeout: defaultIdleTimeout}
	s.lifetime, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Close ends the pulls that are under way. The layers that they have finished stay.
func (s *Store) Close() {
	s.cancel()
	idle := make(chan struct{})
	go func() {
		s.writing.Lock()
		defer s.writing.Unlock()
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(closeTimeout):
	}
}

// Inspect returns the configuration of the image that Pull would return, and downloads no layer.
func (s *Store) Inspect(ctx context.Context, req Request) (v1.Config, error) {
	_, m, err := s.resolve(ctx, req)
	if err != nil {
		return v1.Config{}, s.failure(ctx, req, err)
	}
	return m.Config, nil
}

// Pull returns the image, from the cache as far as the policy allows. Calls that overlap share the work.
func (s *Store) Pull(ctx context.Context, req Request) (*Image, error) {
	source, m, err := s.resolve(ctx, req)
	if err == nil && !s.cache.hasRoot(m) {
		fill := func() (struct{}, error) { return struct{}{}, s.fill(req.Image, source, m) }
		_, err = share(ctx, &s.filling, s.cache.root(m), fill)
	}
	if err == nil {
		err = s.cache.saveManifest(ctx, source.ref, m)
	}
	if err != nil {
		return nil, s.failure(ctx, req, err)
	}
	return &Image{Root: s.cache.root(m), Config: m.Config}, nil
}

func (s *Store) failure(ctx context.Context, req Request, err error) error {
	err = fmt.Errorf("cannot pull image %q: %w", req.Image, req.Secrets.Explain(err))
	if ctx.Err() == nil && s.lifetime.Err() == nil {
		s.opts.Notify(Event{Image: req.Image, Stage: Failed, Err: err})
	}
	return err
}

// resolve decides which image a name resolves to.
func (s *Store) resolve(ctx context.Context, req Request) (*registry, *manifest, error) {
	ref, err := name.ParseReference(req.Image)
	if err != nil {
		return nil, nil, errors.New("that is not a valid image name")
	}
	source := &registry{ref: ref, secrets: req.Secrets, idleTimeout: s.idleTimeout}
	if m := s.pin(ref); m != nil {
		return source, m, nil
	}
	cached := s.cache.loadManifest(ref)
	switch {
	case cached != nil && !asksRegistry(ref, req.Policy):
		return source, cached, nil
	case req.Policy == corev1.PullNever:
		return nil, nil, errors.New("it is not in the cache, and its imagePullPolicy is Never")
	}
	m, err := share(ctx, &s.resolving, ref.Name()+" "+req.Secrets.ID(), func() (*manifest, error) {
		if m := s.pin(ref); m != nil {
			return m, nil // A lookup ended since the check above.
		}
		m, err := source.lookUp(s.lifetime, cached)
		if _, silent := errors.AsType[unavailableError](err); silent && cached != nil && s.lifetime.Err() == nil {
			s.opts.Notify(Event{Image: req.Image, Stage: Offline, Err: err})
			m, err = cached, nil
		}
		if err == nil && s.opts.Pin {
			s.pinned.Store(ref.Name(), m)
		}
		return m, err
	})
	return source, m, err
}

func (s *Store) pin(ref name.Reference) *manifest {
	pinned, _ := s.pinned.Load(ref.Name())
	m, _ := pinned.(*manifest)
	return m
}

// asksRegistry tells whether a cached image must be checked. One named by digest cannot change.
func asksRegistry(ref name.Reference, policy corev1.PullPolicy) bool {
	tag, isTag := ref.(name.Tag)
	return isTag && (policy == corev1.PullAlways || policy == "" && tag.TagStr() == name.DefaultTag)
}

// share runs work once for all the callers that overlap, and lets each of them leave early.
func share[T any](ctx context.Context, group *singleflight.Group, key string, work func() (T, error)) (T, error) {
	select {
	case result := <-group.DoChan(key, func() (any, error) { return work() }):
		value, _ := result.Val.(T) // A nil interface has no type to assert.
		return value, result.Err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
