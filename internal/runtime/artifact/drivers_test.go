package artifact

import (
	"reflect"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestEachTypedLocationHasAKindAndADriver(t *testing.T) {
	for field := range reflect.TypeFor[workflow.ArtifactLocation]().Fields() {
		if field.Type.Kind() != reflect.Pointer || field.Type.Elem().Kind() != reflect.Struct {
			continue
		}
		var location workflow.ArtifactLocation
		reflect.ValueOf(&location).Elem().FieldByIndex(field.Index).Set(reflect.New(field.Type.Elem()))
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if location.Kind() != name || !strings.Contains(workflow.LocationKindNames, name) {
			t.Errorf("workflow's tables of kinds lack %s", name)
		}
		if drivers[name] == nil {
			t.Errorf("%s has no driver", name)
		}
	}
}
