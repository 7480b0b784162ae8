package registry

import (
	"context"
	"reflect"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/identity"
)

// reviewKinds are the kinds that the server answers without storing them, by group.
var reviewKinds = map[string][]runtime.Object{
	authenticationv1.GroupName: {
		&authenticationv1.TokenRequest{}, &authenticationv1.TokenReview{}, &authenticationv1.SelfSubjectReview{},
	},
	authorizationv1.GroupName: {&authorizationv1.SubjectAccessReview{}, &authorizationv1.SelfSubjectAccessReview{}},
}

// reviewStorage returns the resources that the authority answers, by group and path.
func reviewStorage(authority *identity.Authority) map[string]map[string]rest.Storage {
	r := reviewer{authority}
	return map[string]map[string]rest.Storage{
		authenticationv1.GroupName: {
			"tokenreviews":       review[*authenticationv1.TokenReview](r.token),
			"selfsubjectreviews": review[*authenticationv1.SelfSubjectReview](r.self),
		},
		authorizationv1.GroupName: {
			"subjectaccessreviews":     review[*authorizationv1.SubjectAccessReview](r.access),
			"selfsubjectaccessreviews": review[*authorizationv1.SelfSubjectAccessReview](r.ownAccess),
		},
	}
}

// A review serves a kind whose creation only fills in its status.
type review[T object] func(context.Context, T) error

func (review[T]) New() runtime.Object   { return newObject[T]() }
func (review[T]) Destroy()              {}
func (review[T]) NamespaceScoped() bool { return false }

func (review[T]) GetSingularName() string { return strings.ToLower(reflect.TypeFor[T]().Elem().Name()) }

func (r review[T]) Create(
	ctx context.Context, obj runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	return obj, r(ctx, obj.(T))
}

type reviewer struct{ authority *identity.Authority }

func (r reviewer) token(ctx context.Context, review *authenticationv1.TokenReview) error {
	review.Status = authenticationv1.TokenReviewStatus{}
	ctx = authenticator.WithAudiences(ctx, review.Spec.Audiences)
	if response, ok, err := r.authority.AuthenticateToken(ctx, review.Spec.Token); ok {
		review.Status = authenticationv1.TokenReviewStatus{
			Authenticated: true, User: describeUser(response.User), Audiences: response.Audiences,
		}
	} else if err != nil {
		review.Status.Error = err.Error()
	}
	return nil
}

func (reviewer) self(ctx context.Context, review *authenticationv1.SelfSubjectReview) error {
	who, _ := request.UserFrom(ctx) // No request gets here without one.
	review.Status.UserInfo = describeUser(who)
	return nil
}

func (r reviewer) access(ctx context.Context, review *authorizationv1.SubjectAccessReview) (err error) {
	spec := review.Spec
	who := &user.DefaultInfo{Name: spec.User, Groups: spec.Groups}
	review.Status, err = r.decide(ctx, who, spec.ResourceAttributes, spec.NonResourceAttributes)
	return err
}

func (r reviewer) ownAccess(ctx context.Context, review *authorizationv1.SelfSubjectAccessReview) (err error) {
	who, _ := request.UserFrom(ctx)
	review.Status, err = r.decide(ctx, who, review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes)
	return err
}

func (r reviewer) decide(
	ctx context.Context, who user.Info,
	resource *authorizationv1.ResourceAttributes, other *authorizationv1.NonResourceAttributes,
) (status authorizationv1.SubjectAccessReviewStatus, _ error) {
	var asked authorizer.AttributesRecord
	switch {
	case (resource == nil) == (other == nil):
		return status, apierrors.NewBadRequest("exactly one of resourceAttributes and nonResourceAttributes must be set")
	case resource == nil:
		asked = authorizer.AttributesRecord{User: who, Verb: other.Verb, Path: other.Path}
	default:
		asked = authorizer.AttributesRecord{
			User: who, ResourceRequest: true, Verb: resource.Verb, Namespace: resource.Namespace, Name: resource.Name,
			APIGroup: resource.Group, Resource: resource.Resource, Subresource: resource.Subresource,
		}
	}
	decision, _, err := r.authority.Authorize(ctx, asked)
	status.Allowed = decision == authorizer.DecisionAllow
	return status, err
}

func describeUser(who user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{
		Username: who.GetName(), Groups: who.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{},
	}
	for key, values := range who.GetExtra() {
		info.Extra[key] = values
	}
	return info
}

// accountTokens serves serviceaccounts/token.
type accountTokens struct{ authority *identity.Authority }

func (accountTokens) New() runtime.Object { return &authenticationv1.TokenRequest{} }
func (accountTokens) Destroy()            {}

func (accountTokens) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return authenticationv1.SchemeGroupVersion.WithKind("TokenRequest")
}

func (t accountTokens) Create(
	ctx context.Context, name string, obj runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	return obj, t.authority.Issue(ctx, request.NamespaceValue(ctx), name, obj.(*authenticationv1.TokenRequest))
}
