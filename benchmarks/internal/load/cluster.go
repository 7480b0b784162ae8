package load

import (
	"context"
	"net/http"
	"os"
	"path/filepath"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/manifests"
	"github.com/tiphys-io/tiphys/workflow"
)

// readCRDs returns the CRDs that the contestant runs on.
func readCRDs(spec *Spec) ([][]byte, error) {
	if spec.Contestant == report.Argo {
		return readYAMLFiles(spec.ArgoCRDs)
	}
	return manifests.CRDs()
}

func readYAMLFiles(dir string) ([][]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var docs [][]byte
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".yaml" {
			continue
		}
		doc, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
	return docs, nil
}

// furnish gives the new namespace what the contestant's pods and controller need.
func furnish(ctx context.Context, c *rig.Client, spec *Spec) error {
	if err := c.Furnish(ctx, controllerConfig(spec)); err != nil {
		return err
	}
	if spec.Contestant == report.Argo && spec.scenario().RealKubelet {
		return allowTaskResults(ctx, c)
	}
	return nil
}

// allowTaskResults lets Argo's wait containers report.
func allowTaskResults(ctx context.Context, c *rig.Client) error {
	meta := metav1.ObjectMeta{Name: "executor"}
	base := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + c.Namespace
	_, err := c.Write(ctx, http.MethodPost, base+"/roles", &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{workflow.GroupVersion.Group}, Resources: []string{"workflowtaskresults"}, Verbs: []string{"create", "patch"},
	}}})
	if err != nil {
		return err
	}
	_, err = c.Write(ctx, http.MethodPost, base+"/rolebindings", &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "default", Namespace: c.Namespace}},
	})
	return err
}
