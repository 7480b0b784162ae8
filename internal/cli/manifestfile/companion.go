package manifestfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Companion is a built-in Kubernetes object that workflows need, such as a ConfigMap or a Role.
type Companion struct {
	Object        metav1.Object
	Resource      schema.GroupVersionResource
	ClusterScoped bool
}

var (
	core = corev1.SchemeGroupVersion
	rbac = rbacv1.SchemeGroupVersion
)

var companions = map[string]Companion{
	"ConfigMap":             {&corev1.ConfigMap{}, core.WithResource("configmaps"), false},
	"Secret":                {&corev1.Secret{}, core.WithResource("secrets"), false},
	"PersistentVolumeClaim": {&corev1.PersistentVolumeClaim{}, core.WithResource("persistentvolumeclaims"), false},
	"ServiceAccount":        {&corev1.ServiceAccount{}, core.WithResource("serviceaccounts"), false},
	"Role":                  {&rbacv1.Role{}, rbac.WithResource("roles"), false},
	"RoleBinding":           {&rbacv1.RoleBinding{}, rbac.WithResource("rolebindings"), false},
	"ClusterRole":           {&rbacv1.ClusterRole{}, rbac.WithResource("clusterroles"), true},
	"ClusterRoleBinding":    {&rbacv1.ClusterRoleBinding{}, rbac.WithResource("clusterrolebindings"), true},
}

// Companion decodes the document. Both results are nil if its kind is not a companion's.
func (d *Document) Companion() (*Companion, Problems) {
	c, known := companions[d.Kind]
	if group, _, _ := strings.Cut(d.APIVersion, "/"); !known || strings.Contains(group, ".") && group != c.Resource.Group {
		return nil, nil // other API groups have their own Role and Secret
	}
	c.Object = reflect.New(reflect.TypeOf(c.Object).Elem()).Interface().(metav1.Object)
	decoder := json.NewDecoder(bytes.NewReader(d.JSON))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(c.Object)
	version := c.Resource.GroupVersion().String()
	switch wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err); {
	case d.APIVersion != version:
		return nil, Problems{d.Problem("apiVersion", "want %s, not %q", version, d.APIVersion)}
	case mistyped && wrong.Type.Kind() == reflect.String:
		return nil, Problems{d.Problem(wrong.Field, "want a string, not a %s; put it in quotes", wrong.Value)}
	case mistyped:
		return nil, Problems{d.Problem(wrong.Field, "want %s, not %s", wrong.Type, wrong.Value)}
	case err != nil:
		return nil, Problems{d.Problem("", "%s: %v", d.Kind, err)}
	case d.Name == "":
		return nil, Problems{d.Problem("metadata.name", "is required")}
	}
	return &c, nil
}

// ConfigMap returns nil unless the document is a valid ConfigMap. The document may be nil.
func (d *Document) ConfigMap() *corev1.ConfigMap {
	if d == nil || d.Kind != "ConfigMap" {
		return nil
	}
	if c, _ := d.Companion(); c != nil {
		return c.Object.(*corev1.ConfigMap)
	}
	return nil
}
