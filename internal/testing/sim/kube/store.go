// Package kube is an API server in memory, for the simulation. It has the rules that the
// controller's safety rests on: versions, preconditions, finalizers, grace periods and watches.
//
// It keeps every version, starts no goroutine and never fails by itself. Faults are its caller's.
package kube

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// Change is one write. Before is nil for a creation, and After for a removal.
type Change struct{ Before, After *Object }

// Object returns the later side that exists.
func (c Change) Object() *Object { return cmp.Or(c.After, c.Before) }

// Server stores the objects. Reads may overlap each other, but not a write.
type Server struct {
	// Observe, if set, is told of each change once it is stored.
	Observe func(Change)

	objects map[Key]*Object
	// history has the change that made version i+1 at index i.
	history []Change
}

// New returns an empty server.
func New() *Server { return &Server{objects: map[Key]*Object{}} }

// Version is the number of the last change.
func (s *Server) Version() int { return len(s.history) }

// Get returns nil if there is no such object.
func (s *Server) Get(key Key) *Object { return s.objects[key] }

// All returns every object, in the order of their keys.
func (s *Server) All() []*Object { return sorted(s.objects) }

func sorted(objects map[Key]*Object) []*Object {
	return slices.SortedFunc(maps.Values(objects), func(a, b *Object) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// asOf returns the objects that a list or a watch selects, as they were at a version.
func (s *Server) asOf(version int, r *Request) []*Object {
	objects := maps.Clone(s.objects)
	for _, change := range slices.Backward(s.history[version:]) {
		if change.Before == nil {
			delete(objects, change.After.Key())
		} else {
			objects[change.Before.Key()] = change.Before
		}
	}
	maps.DeleteFunc(objects, func(_ Key, obj *Object) bool { return !r.selects(obj) })
	return sorted(objects)
}

func (s *Server) store(before, after *Object) *Object {
	if after == nil {
		delete(s.objects, before.Key())
	} else {
		after.ResourceVersion = strconv.Itoa(len(s.history) + 1)
		s.objects[after.Key()] = after
	}
	change := Change{before, after}
	s.history = append(s.history, change)
	if s.Observe != nil {
		s.Observe(change)
	}
	return change.Object()
}

// Create stores an object, which is then the server's.
func (s *Server) Create(obj *Object) (*Object, error) {
	if s.objects[obj.Key()] != nil {
		return nil, apierrors.NewAlreadyExists(obj.Resource.group(), obj.Name)
	}
	obj.UID = types.UID("uid-" + strconv.Itoa(len(s.history)+1))
	obj.CreationTimestamp = Now()
	if obj.Resource == Pods {
		obj.PodStatus = &corev1.PodStatus{Phase: corev1.PodPending}
	}
	return s.store(nil, obj), nil
}

// Update replaces an object. Its UID and its version are preconditions, where they are set.
func (s *Server) Update(obj *Object) (*Object, error) {
	old := s.objects[obj.Key()]
	isNew := func(finalizer string) bool { return !slices.Contains(old.Finalizers, finalizer) }
	switch {
	case old == nil:
		return nil, notFound(obj.Key())
	case obj.UID != "" && obj.UID != old.UID:
		return nil, conflict(old, "Precondition failed: the UID is another")
	case obj.ResourceVersion != "" && obj.ResourceVersion != old.ResourceVersion:
		return nil, conflict(old, "the object has been modified")
	case old.DeletionTimestamp != nil && slices.ContainsFunc(obj.Finalizers, isNew):
		return nil, invalid(old, "metadata.finalizers", "no new finalizers can be added if the object is being deleted")
	}
	obj.UID, obj.ResourceVersion, obj.CreationTimestamp = old.UID, old.ResourceVersion, old.CreationTimestamp
	obj.DeletionTimestamp, obj.DeletionGracePeriodSeconds = old.DeletionTimestamp, old.DeletionGracePeriodSeconds
	switch {
	case obj.DeletionTimestamp != nil && len(obj.Finalizers) == 0 && *obj.DeletionGracePeriodSeconds == 0:
		s.store(old, nil) // watchers are shown the version before, finalizers and all
		return obj, nil
	case reflect.DeepEqual(obj, old):
		return old, nil
	}
	return s.store(old, obj), nil
}

// Delete removes an object, or marks it if a finalizer or a grace period keeps it.
func (s *Server) Delete(key Key, options metav1.DeleteOptions) (*Object, error) {
	old := s.objects[key]
	if old == nil {
		return nil, notFound(key)
	}
	if p := options.Preconditions; p != nil &&
		(ptr.Deref(p.UID, old.UID) != old.UID || ptr.Deref(p.ResourceVersion, old.ResourceVersion) != old.ResourceVersion) {
		return nil, conflict(old, "Precondition failed")
	}
	obj, grace := old.Copy(), gracePeriod(old, options)
	if options.PropagationPolicy != nil {
		obj.RemoveFinalizer(metav1.FinalizerDeleteDependents)
		if *options.PropagationPolicy == metav1.DeletePropagationForeground {
			obj.Finalizers = append(obj.Finalizers, metav1.FinalizerDeleteDependents)
		}
	}
	switch {
	case len(obj.Finalizers) == 0 && grace == 0:
		return s.store(old, nil), nil
	case old.DeletionTimestamp == nil || grace < *old.DeletionGracePeriodSeconds:
		obj.DeletionTimestamp = &metav1.Time{Time: Now().Add(time.Duration(grace) * time.Second)}
		obj.DeletionGracePeriodSeconds = &grace
	case slices.Equal(obj.Finalizers, old.Finalizers):
		return old, nil
	}
	return s.store(old, obj), nil
}

// gracePeriod is zero for all but a pod that a kubelet may be running.
func gracePeriod(obj *Object, options metav1.DeleteOptions) int64 {
	if obj.DeletionGracePeriodSeconds != nil {
		return min(*obj.DeletionGracePeriodSeconds, ptr.Deref(options.GracePeriodSeconds, *obj.DeletionGracePeriodSeconds))
	}
	if obj.Resource != Pods || obj.PodSpec.NodeName == "" || obj.Ended() {
		return 0
	}
	grace := cmp.Or(options.GracePeriodSeconds, obj.PodSpec.TerminationGracePeriodSeconds)
	return ptr.Deref(grace, corev1.DefaultTerminationGracePeriodSeconds)
}

// Now is the time as the API stores it, in whole seconds.
func Now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

func notFound(key Key) error { return apierrors.NewNotFound(key.Resource.group(), key.Name) }

func conflict(obj *Object, why string) error {
	return apierrors.NewConflict(obj.Resource.group(), obj.Name, errors.New(why))
}

func invalid(obj *Object, path, why string) error {
	causes := field.ErrorList{field.Forbidden(field.NewPath(path), why)}
	return apierrors.NewInvalid(schema.GroupKind{Kind: kinds[obj.Resource].Kind}, obj.Name, causes)
}

// ErrUnsupported marks a request that the real server would serve and this one cannot.
var ErrUnsupported = errors.New("the simulated API server does not support this")

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnsupported, fmt.Sprintf(format, args...))
}
