package reconcile

import (
	"testing"

	"k8s.io/client-go/tools/cache"
)

func TestOnlyAWorkflowThatGrowsBeyondItsShareOfAFullNamespaceEnds(t *testing.T) {
	residents := Residents{Limit: 100}
	for i, step := range []struct {
		namespace, name string
		size            int
		ends            bool
	}{
		{"a", "big", 90, false},
		{"b", "elsewhere", 90, false},
		{"a", "small", 50, false},
		{"a", "big", 90, false},
		{"a", "big", 91, true},
		{"a", "small", 51, true},
		{"a", "big", 0, false},
		{"a", "small", 100, false},
		{"a", "small", 0, false},
		{"b", "elsewhere", 0, false},
	} {
		if excess := residents.note(cache.NewObjectName(step.namespace, step.name), step.size); (excess != "") != step.ends {
			t.Errorf("step %d, %+v: %q", i, step, excess)
		}
	}
	if len(residents.byNamespace) > 0 {
		t.Errorf("%d namespaces are left", len(residents.byNamespace))
	}
}
