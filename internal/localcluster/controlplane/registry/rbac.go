package registry

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var roles = &kind[*rbacv1.Role]{
	gvr:         rbacv1.SchemeGroupVersion.WithResource("roles"),
	example:     &rbacv1.Role{},
	exampleList: &rbacv1.RoleList{},
	validName:   pathSegmentName,
	columns:     []column[*rbacv1.Role]{nameColumn[*rbacv1.Role](), ageColumn[*rbacv1.Role]()},
}

var clusterRoles = &kind[*rbacv1.ClusterRole]{
	gvr:           rbacv1.SchemeGroupVersion.WithResource("clusterroles"),
	example:       &rbacv1.ClusterRole{},
	exampleList:   &rbacv1.ClusterRoleList{},
	clusterScoped: true,
	validName:     pathSegmentName,
	columns:       []column[*rbacv1.ClusterRole]{nameColumn[*rbacv1.ClusterRole](), ageColumn[*rbacv1.ClusterRole]()},
}

var roleBindings = &kind[*rbacv1.RoleBinding]{
	gvr:         rbacv1.SchemeGroupVersion.WithResource("rolebindings"),
	example:     &rbacv1.RoleBinding{},
	exampleList: &rbacv1.RoleBindingList{},
	validName:   pathSegmentName,
	validate:    func(b *rbacv1.RoleBinding) field.ErrorList { return validateRoleRef(b.RoleRef, "Role", "ClusterRole") },
	columns:     []column[*rbacv1.RoleBinding]{nameColumn[*rbacv1.RoleBinding](), ageColumn[*rbacv1.RoleBinding]()},
}

var clusterRoleBindings = &kind[*rbacv1.ClusterRoleBinding]{
	gvr:           rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"),
	example:       &rbacv1.ClusterRoleBinding{},
	exampleList:   &rbacv1.ClusterRoleBindingList{},
	clusterScoped: true,
	validName:     pathSegmentName,
	validate:      func(b *rbacv1.ClusterRoleBinding) field.ErrorList { return validateRoleRef(b.RoleRef, "ClusterRole") },
	columns: []column[*rbacv1.ClusterRoleBinding]{
		nameColumn[*rbacv1.ClusterRoleBinding](), ageColumn[*rbacv1.ClusterRoleBinding](),
	},
}

func pathSegmentName(name string, _ bool) []string { return content.IsPathSegmentName(name) }

func validateRoleRef(ref rbacv1.RoleRef, kinds ...string) (errs field.ErrorList) {
	path := field.NewPath("roleRef")
	if !slices.Contains(kinds, ref.Kind) {
		errs = append(errs, field.NotSupported(path.Child("kind"), ref.Kind, kinds))
	}
	if ref.Name == "" {
		errs = append(errs, field.Required(path.Child("name"), ""))
	}
	return append(errs, invalid(path.Child("name"), ref.Name, content.IsPathSegmentName(ref.Name))...)
}
