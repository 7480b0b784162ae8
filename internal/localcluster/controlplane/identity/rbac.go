package identity

import (
	"cmp"
	"context"
	"path"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// storeGroup is the API group of the built-in store's permissions. Open namespaces exclude it, because the store
// authorizes pods itself.
const storeGroup = "tiphys.io"

// everyone may ask who they are and what they may do.
var everyone = rbacv1.PolicyRule{
	Verbs:     []string{"create"},
	APIGroups: []string{authenticationv1.GroupName, authorizationv1.GroupName},
	Resources: []string{"selfsubjectreviews", "selfsubjectaccessreviews"},
}

// Authorize has the signature of an authorizer.AuthorizerFunc.
func (a *Authority) Authorize(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	if a.needsNoGrant(request) {
		return authorizer.DecisionAllow, "", nil
	}
	roles, err := a.rolesOf(ctx, request.GetUser(), request.GetNamespace())
	if err != nil {
		return authorizer.DecisionNoOpinion, "", err
	}
	for _, role := range roles {
		rules, err := a.rulesOf(ctx, role, request.GetNamespace())
		if err != nil && !apierrors.IsNotFound(err) {
			return authorizer.DecisionNoOpinion, "", err
		}
		if slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool { return allows(rule, request) }) {
			return authorizer.DecisionAllow, "", nil
		}
	}
	return authorizer.DecisionNoOpinion, "", nil
}

func (a *Authority) needsNoGrant(request authorizer.Attributes) bool {
	who := request.GetUser()
	switch {
	case slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup), allows(everyone, request):
		return true
	case !request.IsResourceRequest(): // Discovery, schemas and health.
		return request.IsReadOnly()
	}
	namespace, _, err := serviceaccount.SplitUsername(who.GetName())
	return a.openNamespaces && err == nil && namespace == request.GetNamespace() && request.GetAPIGroup() != storeGroup
}

// rolesOf returns the roles that are bound to a user in a namespace, or everywhere.
func (a *Authority) rolesOf(ctx context.Context, who user.Info, namespace string) (roles []rbacv1.RoleRef, _ error) {
	everywhere, err := a.client.RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, binding := range everywhere.Items {
		if binding.RoleRef.Kind == "ClusterRole" && includes(binding.Subjects, who, "") {
			roles = append(roles, binding.RoleRef)
		}
	}
	if namespace == "" {
		return roles, nil
	}
	here, err := a.client.RbacV1().RoleBindings(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, binding := range here.Items {
		if includes(binding.Subjects, who, namespace) {
			roles = append(roles, binding.RoleRef)
		}
	}
	return roles, nil
}

func includes(subjects []rbacv1.Subject, who user.Info, bindingNamespace string) bool {
	return slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool {
		switch s.Kind {
		case rbacv1.UserKind:
			return s.Name == who.GetName()
		case rbacv1.GroupKind:
			return slices.Contains(who.GetGroups(), s.Name)
		case rbacv1.ServiceAccountKind:
			return serviceaccount.MatchesUsername(cmp.Or(s.Namespace, bindingNamespace), s.Name, who.GetName())
		}
		return false
	})
}

func (a *Authority) rulesOf(ctx context.Context, ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	if ref.Kind == "Role" {
		role, err := a.client.RbacV1().Roles(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		return role.Rules, err
	}
	role, err := a.client.RbacV1().ClusterRoles().Get(ctx, ref.Name, metav1.GetOptions{})
	return role.Rules, err
}

func allows(rule rbacv1.PolicyRule, request authorizer.Attributes) bool {
	covers := func(list []string, value string) bool {
		return slices.Contains(list, value) || slices.Contains(list, "*")
	}
	sub := request.GetSubresource()
	resourceMatches := covers(rule.Resources, path.Join(request.GetResource(), sub)) ||
		sub != "" && slices.Contains(rule.Resources, "*/"+sub)
	nameMatches := len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, request.GetName())
	return request.IsResourceRequest() && resourceMatches && nameMatches &&
		covers(rule.Verbs, request.GetVerb()) && covers(rule.APIGroups, request.GetAPIGroup())
}
