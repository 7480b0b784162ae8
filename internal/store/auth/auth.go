// Package auth asks Kubernetes who calls the store and what they may do. The store
// keeps no users, keys or rules of its own.
package auth

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// Group and the two resources are what RBAC rules name. No API serves them.
const (
	Group     = "tiphys.io"
	Packages  = "packages"
	Artifacts = "artifacts"
)

// Successful reviews are cached. Denials never are, so a new right counts at once.
const (
	cacheTTL  = 10 * time.Second
	cacheSize = 4096
)

// Action is what a request would do. Name is a package's, if it is about one.
// An empty Namespace means all.
type Action struct {
	Verb, Resource, Namespace, Name string
	// ofCluster is set if the resource is a real one, in group.
	ofCluster          bool
	group, subresource string
}

// These are the rights to a live workflow that it takes to see the same of an archived one.
var (
	ListWorkflows = Action{Verb: "list", Resource: "workflows", ofCluster: true, group: "argoproj.io"}
	GetWorkflows  = Action{Verb: "get", Resource: "workflows", ofCluster: true, group: "argoproj.io"}
	GetLogs       = Action{Verb: "get", Resource: "pods", ofCluster: true, subresource: "log"}
)

// Reads reports whether the action changes nothing.
func (a Action) Reads() bool { return a.Verb == "get" || a.Verb == "list" }

// In returns the action in one namespace.
func (a Action) In(namespace string) Action {
	a.Namespace = namespace
	return a
}

func (a Action) attributes() *authzv1.ResourceAttributes {
	group := Group
	if a.ofCluster {
		group = a.group
	}
	return &authzv1.ResourceAttributes{
		Group: group, Resource: a.Resource, Subresource: a.subresource, Verb: a.Verb, Namespace: a.Namespace, Name: a.Name,
	}
}

func (a Action) denial(caller *Caller) error {
	if !a.ofCluster {
		return storeapi.Errorf(storeapi.Forbidden, "%s may not %s %s.%s in namespace %s: "+
			"the cluster roles tiphys-store-reader and tiphys-store-writer have the rights to bind",
			caller.Name(), a.Verb, a.Resource, Group, a.Namespace)
	}
	resource := schema.GroupResource{Group: a.group, Resource: path.Join(a.Resource, a.subresource)}
	return storeapi.Errorf(storeapi.Forbidden, "%s may not %s %s in namespace %s", caller.Name(), a.Verb, resource, a.Namespace)
}

// Caller is someone whom Kubernetes knows.
type Caller struct {
	user authnv1.UserInfo
	// home is the namespace that a pod's token is confined to. It is empty for other tokens.
	home string
	// reader says that the token is for storeapi.ReaderAudience.
	reader bool
	// token is the credential's hash.
	token [sha256.Size]byte
	// namespace is home, once it has been looked up.
	namespace atomic.Pointer[Namespace]
}

// Name returns the name under which Kubernetes knows the caller.
func (c *Caller) Name() string { return c.user.Username }

// Guard is safe for concurrent use.
type Guard struct {
	client           kubernetes.Interface
	clock            clock.PassiveClock
	callers, allowed *cache.LRUExpireCache
}

// NewClient returns a client with a rate limit of its own, so that the store's callers cannot starve the controller.
func NewClient(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.QPS = 500
	config.Burst = 1000
	config.RateLimiter = nil
	config.Timeout = 30 * time.Second
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("set up the store's client for Kubernetes: %w", err)
	}
	return client, nil
}

// New makes no request.
func New(config *rest.Config, clock clock.PassiveClock) (*Guard, error) {
	client, err := NewClient(config)
	if err != nil {
		return nil, err
	}
	return &Guard{
		client: client, clock: clock,
		callers: cache.NewLRUExpireCacheWithClock(cacheSize, clock),
		allowed: cache.NewLRUExpireCacheWithClock(cacheSize, clock),
	}, nil
}

// Authenticate accepts a pod's token, a login, or any token that the API server accepts.
func (g *Guard) Authenticate(ctx context.Context, token string) (*Caller, error) {
	if token == "" {
		return nil, storeapi.Errorf(storeapi.Unauthenticated, "the store needs a token, in the header Authorization or %s",
			storeapi.HeaderToken)
	}
	key := sha256.Sum256([]byte(token))
	if caller, ok := g.callers.Get(key); ok {
		return caller.(*Caller), nil
	}
	identify := g.review
	if strings.HasPrefix(token, storeapi.LoginPrefix) {
		identify = g.readLogin
	}
	caller, err := identify(ctx, token)
	if err != nil {
		return nil, err
	}
	if caller.Name() == "" || caller.Name() == "system:anonymous" {
		return nil, storeapi.Errorf(storeapi.Unauthenticated, "the store serves nobody who is anonymous")
	}
	caller.token = key
	g.callers.Add(key, caller, cacheTTL)
	return caller, nil
}

func (g *Guard) review(ctx context.Context, token string) (*Caller, error) {
	for _, audiences := range [][]string{{storeapi.Audience, storeapi.ReaderAudience}, nil} {
		review, err := g.client.AuthenticationV1().TokenReviews().Create(ctx,
			&authnv1.TokenReview{Spec: authnv1.TokenReviewSpec{Token: token, Audiences: audiences}}, metav1.CreateOptions{})
		if err != nil {
			return nil, fmt.Errorf("ask Kubernetes whose the token is: %w", err)
		}
		if !review.Status.Authenticated {
			continue
		}
		caller := &Caller{user: review.Status.User}
		account, ok := strings.CutPrefix(caller.Name(), "system:serviceaccount:")
		if ok && slices.Contains(review.Status.Audiences, storeapi.Audience) {
			caller.home, _, _ = strings.Cut(account, ":")
		}
		caller.reader = slices.Contains(review.Status.Audiences, storeapi.ReaderAudience)
		return caller, nil
	}
	return nil, storeapi.Errorf(storeapi.Unauthenticated,
		"Kubernetes does not accept the token: it may have expired, or its pod may be gone")
}

// Authorize lets a pod do a step's work in its own namespace and nothing in another. RBAC decides the rest.
func (g *Guard) Authorize(ctx context.Context, caller *Caller, action Action) error {
	if caller.home != "" && caller.home != action.Namespace {
		return storeapi.Errorf(storeapi.Forbidden, "the token of %s reaches only namespace %s, not %s",
			caller.Name(), caller.home, action.Namespace)
	}
	if caller.reader && !action.Reads() {
		return storeapi.Errorf(storeapi.Forbidden, "the token of %s is only for reading", caller.Name())
	}
	isStepsWork := action.Resource == Artifacts || slices.Contains([]string{"get", "list", "create"}, action.Verb)
	if caller.home != "" && !action.ofCluster && isStepsWork {
		return nil
	}
	key := struct {
		token [sha256.Size]byte
		Action
	}{caller.token, action}
	if _, ok := g.allowed.Get(key); ok {
		return nil
	}
	spec := authzv1.SubjectAccessReviewSpec{
		User: caller.Name(), UID: caller.user.UID, Groups: caller.user.Groups, Extra: map[string]authzv1.ExtraValue{},
		ResourceAttributes: action.attributes(),
	}
	for name, values := range caller.user.Extra {
		spec.Extra[name] = authzv1.ExtraValue(values)
	}
	reviews := g.client.AuthorizationV1().SubjectAccessReviews()
	review, err := reviews.Create(ctx, &authzv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("ask Kubernetes what %s may do: %w", caller.Name(), err)
	}
	if !review.Status.Allowed {
		return action.denial(caller)
	}
	g.allowed.Add(key, true, cacheTTL)
	return nil
}

// Namespace is the namespace that has a name at present. Its UID is empty if none does.
type Namespace struct {
	Name, UID string
	Created   time.Time
}

// Namespace asks the API server. Only the answer for a pod's token is remembered, since that token
// cannot outlive its namespace. The caller is nil for the controller itself.
func (g *Guard) Namespace(ctx context.Context, caller *Caller, name string) (Namespace, error) {
	ofPod := caller != nil && caller.home == name
	if ofPod {
		if known := caller.namespace.Load(); known != nil {
			return *known, nil
		}
	}
	// A list, because the controller has that right with or without the store.
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	list, err := g.client.CoreV1().Namespaces().List(ctx, options)
	if err != nil {
		return Namespace{}, fmt.Errorf("ask Kubernetes for namespace %s: %w", name, err)
	}
	namespace := Namespace{Name: name}
	for _, found := range list.Items {
		namespace.UID = string(found.UID)
		namespace.Created = found.CreationTimestamp.Time
	}
	if ofPod {
		caller.namespace.Store(&namespace)
	}
	return namespace, nil
}
