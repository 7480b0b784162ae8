package store

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/store/auth"
)

func TestPeoplesRolesGrantWhatTheRoutesAskAndNoMore(t *testing.T) {
	manifest, err := os.ReadFile("../../manifests/components/store-api/rbac-people.yaml")
	if err != nil {
		t.Fatal(err)
	}
	granted, asked := map[string]bool{}, map[string]bool{}
	for document := range bytes.SplitSeq(manifest, []byte("\n---\n")) {
		var role rbacv1.Role
		if err := yaml.Unmarshal(document, &role); err != nil {
			t.Fatal(err)
		}
		for _, rule := range slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return rule.APIGroups[0] != auth.Group }) {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					granted[verb+" "+resource] = true
				}
			}
		}
	}
	for _, route := range new(Server).guarded() {
		asked[route.verb+" "+route.resource] = true
	}
	if !maps.Equal(granted, asked) {
		t.Errorf("the roles grant %v, and the routes ask for %v", slices.Sorted(maps.Keys(granted)), slices.Sorted(maps.Keys(asked)))
	}
}
