package load

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/manifests"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	crdPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	// crdProbation is how long after a CRD is established the API server delays each create by two seconds.
	crdProbation = 5 * time.Second
	setupPoll    = 100 * time.Millisecond
)

type crd = apiextensionsv1.CustomResourceDefinition

// readCRDs returns the CRDs that the contestant runs on.
func readCRDs(spec *Spec) ([]*crd, error) {
	docs, err := manifests.CRDs()
	if spec.Contestant == report.Argo {
		docs, err = readYAMLFiles(spec.ArgoCRDs)
	}
	if err != nil {
		return nil, err
	}
	var crds []*crd
	for _, doc := range docs {
		var c crd
		if err := yaml.Unmarshal(doc, &c); err != nil {
			return nil, fmt.Errorf("read the CRDs for %s: %w", spec.Contestant, err)
		}
		if c.Kind == "CustomResourceDefinition" {
			crds = append(crds, &c)
		}
	}
	if len(crds) == 0 {
		return nil, fmt.Errorf("no CRDs in %s", spec.ArgoCRDs)
	}
	return crds, nil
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

// installCRDs creates the CRDs and waits until they serve at full speed. Those
// that exist are replaced only if the cluster is the trial's own.
func (c *client) installCRDs(ctx context.Context, crds []*crd, replace bool) error {
	for _, want := range crds {
		have, err := get[crd](ctx, c, crdPath+"/"+want.Name)
		switch {
		case apierrors.IsNotFound(err):
			_, err = c.write(ctx, http.MethodPost, crdPath, want)
		case err == nil && replace:
			want.ResourceVersion = have.ResourceVersion
			_, err = c.write(ctx, http.MethodPut, crdPath+"/"+want.Name, want)
		}
		if err != nil {
			return err
		}
	}
	for _, want := range crds {
		err := wait.PollUntilContextCancel(ctx, setupPoll, true, func(ctx context.Context) (bool, error) {
			have, err := get[crd](ctx, c, crdPath+"/"+want.Name)
			if err != nil || !apihelpers.IsCRDConditionTrue(have, apiextensionsv1.Established) {
				return false, err
			}
			since := apihelpers.FindCRDCondition(have, apiextensionsv1.Established).LastTransitionTime
			return true, sleep(ctx, min(crdProbation, time.Until(since.Add(crdProbation))))
		})
		if err != nil {
			return fmt.Errorf("wait for CRD %s: %w", want.Name, err)
		}
	}
	return nil
}

// furnish gives the new namespace what the contestant's pods and controller need.
func (c *client) furnish(ctx context.Context, spec *Spec) error {
	// Admission refuses pods until this account exists. The embedded cluster needs none.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err := c.core.ServiceAccounts(c.namespace).Create(ctx, account, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("create the default service account: %w", err)
	}
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "workflow-controller-configmap"}, Data: controllerConfig(spec)}
	if _, err := c.core.ConfigMaps(c.namespace).Create(ctx, config, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create the controller's config map: %w", err)
	}
	if spec.Contestant == report.Argo && spec.scenario().RealKubelet {
		return c.allowTaskResults(ctx)
	}
	return nil
}

// allowTaskResults lets Argo's wait containers report.
func (c *client) allowTaskResults(ctx context.Context) error {
	meta := metav1.ObjectMeta{Name: "executor"}
	base := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + c.namespace
	_, err := c.write(ctx, http.MethodPost, base+"/roles", &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{workflow.GroupVersion.Group}, Resources: []string{"workflowtaskresults"}, Verbs: []string{"create", "patch"},
	}}})
	if err != nil {
		return err
	}
	_, err = c.write(ctx, http.MethodPost, base+"/rolebindings", &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "default", Namespace: c.namespace}},
	})
	return err
}

// removeNamespace empties and deletes the namespace once its controller has
// stopped. It does not count on a namespace controller, which a bare API server lacks.
func (c *client) removeNamespace(ctx context.Context) error {
	// Only a controller manager publishes this, and it also finishes namespaces off.
	_, rootCAErr := c.core.ConfigMaps(c.namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	pods, listErr := c.livePods(ctx)
	releaseErr := each(ctx, len(pods), func(ctx context.Context, i int) error {
		if !held(&pods[i].ObjectMeta) {
			return nil
		}
		return ignoreNotFound(c.release(ctx, pods[i].Name, pods[i].UID))
	})
	var remove metav1.DeleteOptions
	var all metav1.ListOptions
	results := c.metadata.Resource(workflow.GroupVersion.WithResource("workflowtaskresults")).Namespace(c.namespace)
	err := errors.Join(listErr, releaseErr,
		c.workflows().DeleteCollection(ctx, remove, all),
		ignoreNotFound(results.DeleteCollection(ctx, remove, all)),
		c.pods.DeleteCollection(ctx, remove, all),
		c.core.Namespaces().Delete(ctx, c.namespace, remove))
	if err == nil && rootCAErr == nil {
		err = c.awaitNamespaceGone(ctx)
	}
	if err != nil {
		return fmt.Errorf("remove namespace %s: %w", c.namespace, err)
	}
	return nil
}

// awaitNamespaceGone keeps the namespace controller's deletions out of the next trial's figures.
func (c *client) awaitNamespaceGone(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, setupPoll, true, func(ctx context.Context) (bool, error) {
		_, err := c.core.Namespaces().Get(ctx, c.namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err), ignoreNotFound(err)
	})
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
