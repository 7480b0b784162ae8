// Package jsonfield maps the keys of a JSON object to the fields of a Go struct.
package jsonfield

import (
	"cmp"
	"maps"
	"reflect"
	"strings"
	"sync"
)

var cache sync.Map // reflect.Type to map[string]reflect.Type

// Of returns the type of each of a struct's fields by JSON key, those of
// embedded structs included. The caller must not change the map.
func Of(t reflect.Type) map[string]reflect.Type {
	if cached, ok := cache.Load(t); ok {
		return cached.(map[string]reflect.Type)
	}
	fields, own := map[string]reflect.Type{}, map[string]reflect.Type{}
	for field := range t.Fields() {
		switch key, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case key == "" && field.Anonymous && field.Type.Kind() == reflect.Struct:
			maps.Copy(fields, Of(field.Type))
		case key != "-" && field.IsExported():
			own[cmp.Or(key, field.Name)] = field.Type
		}
	}
	maps.Copy(fields, own)
	cache.Store(t, fields)
	return fields
}
