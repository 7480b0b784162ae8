package registry

import (
	"cmp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

var configMaps = &kind[*corev1.ConfigMap]{
	gvr:        corev1.SchemeGroupVersion.WithResource("configmaps"),
	shortNames: []string{"cm"},
	validate: func(c *corev1.ConfigMap) field.ErrorList {
		errs := append(validateKeys("data", c.Data), validateKeys("binaryData", c.BinaryData)...)
		return append(errs, validateDataSize(dataSize(c.Data)+dataSize(c.BinaryData))...)
	},
	validateUpdate: func(c, old *corev1.ConfigMap) field.ErrorList {
		return validateImmutable(c.Immutable, old.Immutable,
			equality.Semantic.DeepEqual(c.Data, old.Data) && equality.Semantic.DeepEqual(c.BinaryData, old.BinaryData))
	},
	columns: []column[*corev1.ConfigMap]{
		{name: "Data", cell: func(c *corev1.ConfigMap) string { return strconv.Itoa(len(c.Data) + len(c.BinaryData)) }},
	},
}

var secrets = &kind[*corev1.Secret]{
	gvr:         corev1.SchemeGroupVersion.WithResource("secrets"),
	setDefaults: setSecretDefaults,
	validate: func(s *corev1.Secret) field.ErrorList {
		return append(validateKeys("data", s.Data), validateDataSize(dataSize(s.Data))...)
	},
	validateUpdate: func(s, old *corev1.Secret) field.ErrorList {
		return append(apivalidation.ValidateImmutableField(s.Type, old.Type, field.NewPath("type")),
			validateImmutable(s.Immutable, old.Immutable, equality.Semantic.DeepEqual(s.Data, old.Data))...)
	},
	fields: func(s *corev1.Secret) fields.Set { return fields.Set{"type": string(s.Type)} },
	columns: []column[*corev1.Secret]{
		{name: "Type", cell: func(s *corev1.Secret) string { return string(s.Type) }},
		{name: "Data", cell: func(s *corev1.Secret) string { return strconv.Itoa(len(s.Data)) }},
	},
}

// setSecretDefaults merges stringData this early so that field ownership follows data.
func setSecretDefaults(s *corev1.Secret) {
	s.Type = cmp.Or(s.Type, corev1.SecretTypeOpaque)
	for key, value := range s.StringData {
		lazymap.Set(&s.Data, key, []byte(value))
	}
	s.StringData = nil
}

// validateKeys matters beyond fidelity: keys become file names in a pod's volumes.
func validateKeys[V any](name string, data map[string]V) (errs field.ErrorList) {
	for key := range data {
		errs = append(errs, invalid(field.NewPath(name).Key(key), key, validation.IsConfigMapKey(key))...)
	}
	return errs
}

func dataSize[V string | []byte](data map[string]V) (size int) {
	for _, value := range data {
		size += len(value)
	}
	return size
}

func validateDataSize(size int) field.ErrorList {
	if size > corev1.MaxSecretSize {
		return field.ErrorList{field.TooLong(field.NewPath("data"), "", corev1.MaxSecretSize)}
	}
	return nil
}

func validateImmutable(immutable, wasImmutable *bool, sameData bool) field.ErrorList {
	if ptr.Deref(wasImmutable, false) && (!sameData || !ptr.Deref(immutable, false)) {
		return field.ErrorList{field.Forbidden(field.NewPath("data"), "field is immutable when `immutable` is set")}
	}
	return nil
}
