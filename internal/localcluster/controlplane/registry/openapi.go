package registry

import (
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	generated "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// OpenAPIDefinitions returns the schemas of the CRD API and of the kinds served here.
// No importable module has the latter, so they are read off the Go types, whose tags say
// how lists merge and whose SwaggerDoc methods hold the descriptions.
func OpenAPIDefinitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	b := schemaBuilder{ref: ref, definitions: generated.GetOpenAPIDefinitions(ref)}
	for _, k := range kinds {
		b.define(reflect.TypeOf(k.newList()).Elem())
	}
	for _, examples := range reviewKinds {
		for _, example := range examples {
			b.define(reflect.TypeOf(example).Elem())
		}
	}
	b.define(reflect.TypeFor[corev1.PodExecOptions]())
	return b.definitions
}

type schemaBuilder struct {
	ref         common.ReferenceCallback
	definitions map[string]common.OpenAPIDefinition
}

// scalar is a struct that is encoded as a plain value, such as IntOrString.
type scalar interface {
	OpenAPISchemaType() []string
	OpenAPISchemaFormat() string
}

// define adds a struct type and all that it refers to, and returns its name.
func (b schemaBuilder) define(t reflect.Type) string {
	example := reflect.New(t).Interface()
	name := util.GetCanonicalTypeName(example)
	if _, done := b.definitions[name]; done {
		return name
	}
	var definition common.OpenAPIDefinition
	b.definitions[name] = definition // Ends the recursion of a type that contains itself.
	if s, ok := example.(scalar); ok {
		definition.Schema.Type, definition.Schema.Format = s.OpenAPISchemaType(), s.OpenAPISchemaFormat()
	} else {
		definition.Schema.Type = []string{"object"}
		definition.Schema.Description = descriptions(t)[""]
		b.addFields(&definition, t)
	}
	b.definitions[name] = definition
	return name
}

func (b schemaBuilder) addFields(definition *common.OpenAPIDefinition, t reflect.Type) {
	docs := descriptions(t)
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && f.Anonymous {
			b.addFields(definition, f.Type)
			continue
		}
		if name == "" || name == "-" {
			continue
		}
		property := b.schemaOf(definition, f.Type)
		property.Description = docs[name]
		if strategy := f.Tag.Get("patchStrategy"); strategy != "" {
			property.AddExtension("x-kubernetes-patch-strategy", strategy)
		}
		if key := f.Tag.Get("patchMergeKey"); key != "" {
			property.AddExtension("x-kubernetes-patch-merge-key", key)
		}
		definition.Schema.SetProperty(name, *property)
	}
}

// schemaOf describes the type of one of parent's fields.
func (b schemaBuilder) schemaOf(parent *common.OpenAPIDefinition, t reflect.Type) *spec.Schema {
	switch t.Kind() {
	case reflect.Pointer:
		return b.schemaOf(parent, t.Elem())
	case reflect.Struct:
		name := b.define(t)
		parent.Dependencies = append(parent.Dependencies, name)
		return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: b.ref(name)}}
	case reflect.Map:
		return spec.MapProperty(b.schemaOf(parent, t.Elem()))
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return spec.StrFmtProperty("byte")
		}
		return spec.ArrayProperty(b.schemaOf(parent, t.Elem()))
	default:
		return new(spec.Schema).Typed(common.OpenAPITypeFormat(t.Kind().String()))
	}
}

func descriptions(t reflect.Type) map[string]string {
	if documented, ok := reflect.Zero(t).Interface().(interface{ SwaggerDoc() map[string]string }); ok {
		return documented.SwaggerDoc()
	}
	return nil
}
