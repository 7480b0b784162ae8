package locklimits

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/workflow"
)

// Semaphores implements locks.Sizes. It has one watch for each ConfigMap that is in use, and caches no other.
type Semaphores struct {
	core    corev1client.CoreV1Interface
	resized func(lock string)
	running sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	sources map[cache.ObjectName]*source
}

// source is a ConfigMap that is being watched.
type source struct {
	stop  context.CancelFunc
	locks map[string]bool
	// read is nil until the API server has answered.
	read *reading
}

// reading is a ConfigMap, or the refusal to show it. Both are nil if it does not exist.
type reading struct {
	object  *corev1.ConfigMap
	refusal error
}

// NewSemaphores returns sizes that call resized, with no lock held, for each semaphore whose size may have changed.
func NewSemaphores(core corev1client.CoreV1Interface, resized func(lock string)) *Semaphores {
	return &Semaphores{core: core, resized: resized, sources: map[cache.ObjectName]*source{}}
}

// locate finds a semaphore's ConfigMap and key, or says why there can be none.
func locate(lock string) (name cache.ObjectName, key, problem string) {
	parsed := workflow.ParseLockName(lock)
	namespace := parsed.Namespace
	configMap, key := parsed.ConfigMapKey()
	switch {
	case parsed.Kind != workflow.LockKindConfigMap:
		problem = fmt.Sprintf("locks of kind %q are not supported", parsed.Kind)
	case len(validation.IsDNS1123Label(namespace)) > 0:
		problem = fmt.Sprintf("%q cannot be the name of a namespace", namespace)
	case len(validation.IsDNS1123Subdomain(configMap)) > 0:
		problem = fmt.Sprintf("%q cannot be the name of a ConfigMap", configMap)
	}
	return cache.NewObjectName(namespace, configMap), key, problem
}

func (r *reading) size(name cache.ObjectName, key string) locks.Size {
	broken := func(format string, args ...any) locks.Size {
		return locks.Size{Known: true, Problem: "ConfigMap " + name.String() + " " + fmt.Sprintf(format, args...)}
	}
	switch {
	case r == nil:
		return locks.Size{}
	case r.refusal != nil:
		return broken("cannot be read: %v", r.refusal)
	case r.object == nil:
		return broken("does not exist")
	}
	value, ok := r.object.Data[key]
	if !ok {
		return broken("has no key %q", key)
	}
	slots, err := strconv.Atoi(strings.TrimSpace(value))
	if err != nil || slots < 0 {
		return broken("has a key %q whose value is not a whole number of zero or more", key)
	}
	return locks.Size{Known: true, Slots: slots}
}

// Retain starts to watch a semaphore's ConfigMap, if need be, and returns the size so far.
func (s *Semaphores) Retain(lock string) locks.Size {
	name, key, problem := locate(lock)
	if problem != "" {
		return locks.Size{Known: true, Problem: problem}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return locks.Size{}
	}
	src := s.sources[name]
	if src == nil {
		ctx, stop := context.WithCancel(context.Background())
		src = &source{stop: stop, locks: map[string]bool{}}
		s.sources[name] = src
		s.running.Go(func() { s.watch(ctx, name, src) })
	}
	src.locks[lock] = true
	return src.read.size(name, key)
}

// Release ends the watch of a ConfigMap when the last of its semaphores goes out of use.
func (s *Semaphores) Release(lock string) {
	name, _, _ := locate(lock)
	s.mu.Lock()
	defer s.mu.Unlock()
	if src := s.sources[name]; src != nil {
		delete(src.locks, lock)
		if len(src.locks) == 0 {
			src.stop()
			delete(s.sources, name)
		}
	}
}

func (s *Semaphores) watch(ctx context.Context, name cache.ObjectName, src *source) {
	publish := func(read *reading) { s.publish(src, read, true) }
	only := informer.Named(s.core.RESTClient(), "configmaps", name)
	follow(ctx, only, &corev1.ConfigMap{}, func(found []*corev1.ConfigMap) {
		read := &reading{}
		if len(found) > 0 {
			read.object = found[0]
		}
		publish(read)
	}, func(err error) { publish(&reading{refusal: err}) })
}

// publish makes a reading the current one. Only the watch's may replace another, since it alone knows their order.
func (s *Semaphores) publish(src *source, read *reading, fromWatch bool) {
	var inUse []string
	s.mu.Lock()
	if fromWatch || src.read == nil {
		src.read = read
		inUse = slices.Collect(maps.Keys(src.locks))
	}
	s.mu.Unlock()
	for _, lock := range inUse {
		s.resized(lock)
	}
}

// Live reads a semaphore's size from the API server, past the watch. If the watch has yet to show one, this size counts.
func (s *Semaphores) Live(ctx context.Context, lock string) (locks.Size, error) {
	name, key, problem := locate(lock)
	if problem != "" {
		return locks.Size{Known: true, Problem: problem}, nil
	}
	s.mu.Lock()
	src := s.sources[name]
	s.mu.Unlock()
	var read reading
	switch object, err := s.core.ConfigMaps(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{}); {
	case err == nil:
		read.object = object
	case apierrors.IsForbidden(err):
		read.refusal = err
	case !apierrors.IsNotFound(err):
		return locks.Size{}, fmt.Errorf("reading the size of semaphore %s: %w", lock, err)
	}
	if src != nil {
		s.publish(src, &read, false)
	}
	return read.size(name, key), nil
}

// Close ends every watch, and waits for that.
func (s *Semaphores) Close() {
	s.mu.Lock()
	s.closed = true
	for _, src := range s.sources {
		src.stop()
	}
	s.mu.Unlock()
	s.running.Wait()
}
