package clustertest

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// ArgoChartAccount makes a service account with the rights that Argo's Helm chart, at 1.0.18 and with singleNamespace, gives
// its controller by default. It returns that account's credentials.
func ArgoChartAccount(t testing.TB, config *rest.Config, namespace, name string) *rest.Config {
	t.Helper()
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := kubernetes.NewForConfigOrDie(config).CoreV1().ServiceAccounts(namespace).Create(t.Context(), account, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("create the service account %s: %v", name, err)
	}
	rule := func(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{
			APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs), ResourceNames: names,
		}
	}
	const argo, read = "argoproj.io", "get list watch "
	Grant(t, config, namespace, name,
		rule("", "pods", read+"create update patch delete"),
		rule("", "pods/exec", "create"),
		rule("", "configmaps namespaces", read),
		rule("", "persistentvolumeclaims persistentvolumeclaims/finalizers", "get create update delete"),
		rule("", "events", "create patch"),
		rule("", "serviceaccounts", "get list"),
		rule("", "secrets", "get", "argo-workflows-agent-ca-certificates"),
		rule("policy", "poddisruptionbudgets", "get create delete"),
		rule(argo, "workflows workflows/finalizers workflowartifactgctasks", read+"create update patch delete"),
		rule(argo, "workflowtasksets workflowtasksets/finalizers workflowtasksets/status", read+"create update patch delete"),
		rule(argo, "workflowtemplates workflowtemplates/finalizers", read),
		rule(argo, "workflowtaskresults workflowtaskresults/finalizers", "list watch deletecollection"),
		rule(argo, "cronworkflows cronworkflows/finalizers", read+"update patch delete"),
		rule("coordination.k8s.io", "leases", "create"),
		rule("coordination.k8s.io", "leases", "get watch update patch delete", "workflow-controller", "workflow-controller-lease"),
	)
	return Account(t, config, namespace, name)
}
