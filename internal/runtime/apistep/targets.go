package apistep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/pager"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/protocol/kubectlflags"
)

// A target is one object that the step acts on.
type target struct {
	api  dynamic.ResourceInterface
	kind schema.GroupVersionKind
	// name is empty until an object with a generateName is created.
	name string
	// manifest is nil if the flags named the object.
	manifest *object
	// live is the object as last seen on the server, or nil.
	live *object
}

func (t *target) String() string {
	name := t.name
	if name == "" {
		name = t.manifest.GetGenerateName()
	}
	return strings.ToLower(t.kind.GroupKind().String()) + "/" + name
}

// findTargets returns the objects that the flags name, or else those of the manifest.
func (s *session) findTargets(ctx context.Context) ([]*target, error) {
	if len(s.flags.Objects) > 0 {
		return s.flagTargets(ctx)
	}
	objects, err := parseManifest(s.Step.Manifest)
	if err != nil {
		return nil, fmt.Errorf("manifest: %w", err)
	}
	if len(objects) == 0 {
		return nil, errors.New("neither the manifest nor the flags name an object")
	}
	mapper, err := s.discover(ctx)
	if err != nil {
		return nil, err
	}
	var targets []*target
	for _, obj := range objects {
		if !s.flags.Selector.Matches(labels.Set(obj.GetLabels())) {
			continue
		}
		t, err := s.manifestTarget(ctx, mapper, obj)
		if err != nil {
			return nil, fmt.Errorf("manifest: %s %q: %w", obj.GetKind(), cmp.Or(obj.GetName(), obj.GetGenerateName()), err)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// discover asks the server for its kinds. The mapper that it returns makes no further request.
func (s *session) discover(ctx context.Context) (meta.RESTMapperWithContext, error) {
	cache := memory.NewMemCacheClientWithContext(s.discovery)
	groups, err := retry(ctx, s, apicall.Retryable, func() ([]*restmapper.APIGroupResources, error) {
		return restmapper.GetAPIGroupResourcesWithContext(ctx, cache)
	})
	if err != nil {
		return nil, fmt.Errorf("ask the API server for its kinds: %w", err)
	}
	return restmapper.NewShortcutExpanderWithContext(restmapper.NewDiscoveryRESTMapperWithContext(groups), cache, nil), nil
}

func (s *session) manifestTarget(ctx context.Context, mapper meta.RESTMapperWithContext, obj *object) (*target, error) {
	kind := obj.GroupVersionKind()
	mapping, err := mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	if obj.GetName() == "" && s.Step.Action != kubectlflags.Create {
		return nil, fmt.Errorf("%s needs metadata.name; only create takes a generateName", s.Step.Action)
	}
	namespace := ""
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = cmp.Or(obj.GetNamespace(), s.flags.Namespace, s.namespace)
		if s.flags.Namespace != "" && s.flags.Namespace != namespace {
			return nil, fmt.Errorf("it is in the namespace %q, and --namespace says %q", namespace, s.flags.Namespace)
		}
	}
	obj.SetNamespace(namespace)
	t := s.newTarget(mapping, namespace, obj.GetName())
	t.manifest = obj
	return t, s.setOwner(t)
}

func (s *session) setOwner(t *target) error {
	switch namespace := t.manifest.GetNamespace(); {
	case !s.Step.SetOwnerReference, s.Step.Action == kubectlflags.Get, s.Step.Action == kubectlflags.Delete:
	case namespace == "":
		s.logf("warning: %s has no namespace, so the workflow cannot own it", t)
	case namespace != s.namespace:
		return fmt.Errorf("setOwnerReference: Kubernetes would delete it at once, "+
			"since it is in the namespace %q and its owner in %q", namespace, s.namespace)
	default:
		addOwner(t.manifest, s.Owner)
	}
	return nil
}

func (s *session) newTarget(mapping *meta.RESTMapping, namespace, name string) *target {
	return &target{api: s.client.Resource(mapping.Resource).Namespace(namespace), kind: mapping.GroupVersionKind, name: name}
}

func (s *session) flagTargets(ctx context.Context) ([]*target, error) {
	if s.Step.Action != kubectlflags.Patch && strings.TrimSpace(s.Step.Manifest) != "" {
		return nil, fmt.Errorf("both the manifest and the flags (%s) name objects: keep one", s.flags.Objects[0].Resource)
	}
	if s.Step.Action == kubectlflags.Patch && s.Step.SetOwnerReference {
		return nil, errors.New("setOwnerReference needs the object to be named by the manifest, not by the flags")
	}
	mapper, err := s.discover(ctx)
	if err != nil {
		return nil, err
	}
	var targets []*target
	for _, named := range s.flags.Objects {
		mapping, err := mapResource(ctx, mapper, named.Resource)
		if err != nil {
			return nil, err
		}
		namespace := ""
		if mapping.Scope.Name() == meta.RESTScopeNameNamespace && !s.flags.AllNamespaces {
			namespace = cmp.Or(s.flags.Namespace, s.namespace)
		}
		found := []*target{s.newTarget(mapping, namespace, named.Name)}
		if named.Name == "" {
			found, err = retry(ctx, s, apicall.Retryable, func() ([]*target, error) { return s.list(ctx, mapping, namespace) })
			if err != nil {
				return nil, fmt.Errorf("list %s: %w", named.Resource, err)
			}
		}
		targets = append(targets, found...)
	}
	return targets, nil
}

// mapResource takes a plural, a singular or a short name, alone or followed by ".group" or ".version.group".
func mapResource(ctx context.Context, mapper meta.RESTMapperWithContext, text string) (*meta.RESTMapping, error) {
	versioned, plain := schema.ParseResourceArg(strings.ToLower(text))
	kind, err := mapper.KindForWithContext(ctx, plain.WithVersion(""))
	if err != nil && versioned != nil {
		kind, err = mapper.KindForWithContext(ctx, *versioned)
	}
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("the server has no resource type %q", text)
	}
	if err != nil {
		return nil, err
	}
	return mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
}

func (s *session) list(ctx context.Context, mapping *meta.RESTMapping, namespace string) ([]*target, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.client.Resource(mapping.Resource).Namespace(namespace).List(ctx, options)
	})
	var targets []*target
	options := metav1.ListOptions{LabelSelector: s.flags.Selector.String(), FieldSelector: s.flags.FieldSelector}
	err := pages.EachListItem(ctx, options, func(item runtime.Object) error {
		obj := item.(*object)
		t := s.newTarget(mapping, obj.GetNamespace(), obj.GetName())
		t.live = obj
		targets = append(targets, t)
		return nil
	})
	return targets, err
}
