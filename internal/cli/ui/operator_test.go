package ui

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-rod/rod"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/connect"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

// An operator is a person at the page, on a cluster that keeps a history.
type operator struct {
	*site
	local   *localcluster.Cluster
	browser *rod.Browser
}

func TestActingInChromium(t *testing.T) {
	t.Parallel()
	browser := startChromium(t)
	local, err := localcluster.Start(t.Context(), localcluster.Options{Dir: t.TempDir(), Unconfined: true, History: true})
	must(t, err)
	t.Cleanup(func() { must(t, local.Close()) })
	for name, test := range map[string]func(*operator){
		"a step is approved with values, rejected, and retried": approvals,
		"a workflow is suspended, resumed, stopped and copied":  steering,
		"a confirmation holds for what was seen":                staleOrders,
		"only the user's own rights count":                      restrictedRights,
		"another site can change nothing":                       anotherSiteActs,
		"past runs are listed, opened and retried":              archivedRuns,
		"artifacts are downloaded":                              downloads,
		"crons are listed and suspended":                        crons,
	} {
		t.Run(name, func(t *testing.T) {
			o := &operator{site: &site{TB: t, namespace: clustertest.Namespace(t, local.Config())}, local: local, browser: browser}
			o.workflows, err = clienttest.New(local.Config(), o.namespace)
			must(t, err)
			o.serve(o.follow(local.Kubeconfig()))
			test(o)
		})
	}
}

func (o *operator) follow(path string) *rest.Config {
	context, err := kubeconfig.Load(kubeconfig.Choice{Kubeconfig: path})
	must(o, err)
	config, err := context.Follow()
	must(o, err)
	return config
}

// becomeGuest serves the page to an account that may read workflows and crons, and do what the rules say.
func (o *operator) becomeGuest(rules ...rbacv1.PolicyRule) {
	rules = append(rules, allow("argoproj.io", "workflows cronworkflows", "get list watch"))
	api, name := kubernetes.NewForConfigOrDie(o.local.Config()).RbacV1(), metav1.ObjectMeta{Name: "guest-" + strings.ToLower(rand.Text())}
	_, err := api.Roles(o.namespace).Create(o.Context(), &rbacv1.Role{ObjectMeta: name, Rules: rules}, metav1.CreateOptions{})
	must(o, err)
	_, err = api.RoleBindings(o.namespace).Create(o.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "default", Name: name.Name}},
	}, metav1.CreateOptions{})
	must(o, err)
	_, err = kubernetes.NewForConfigOrDie(o.local.Config()).CoreV1().ServiceAccounts("default").
		Create(o.Context(), &corev1.ServiceAccount{ObjectMeta: name}, metav1.CreateOptions{})
	must(o, err)

	file, err := clientcmd.LoadFromFile(o.local.Kubeconfig())
	must(o, err)
	context := file.Contexts[file.CurrentContext]
	file.AuthInfos[context.AuthInfo] = &clientcmdapi.AuthInfo{Token: clustertest.Account(o, o.local.Config(), "default", name.Name).BearerToken}
	access, err := connect.AccessIn(file.Clusters[context.Cluster])
	must(o, err)
	file.Clusters[context.Cluster].Extensions[storeapi.KubeconfigExtension] = &runtime.Unknown{Raw: fmt.Appendf(nil, `{"url": %q}`, access.URL)}
	path := filepath.Join(o.TempDir(), "kubeconfig")
	must(o, clientcmd.WriteToFile(*file, path))
	o.serve(o.follow(path))
}

func allow(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs), ResourceNames: names}
}

func (o *operator) open(name string) *tab { return openTab(o, o.browser, o.server.URL(name)) }

func (o *operator) get(name string) *workflow.Workflow {
	o.Helper()
	wf, err := o.workflows.Get(o.Context(), name)
	must(o, err)
	return wf
}

// post sends an order as the page would, and returns the answer.
func (o *operator) post(order order) string {
	body, err := json.Marshal(order)
	must(o, err)
	request, err := http.NewRequestWithContext(o.Context(), http.MethodPost, "http://"+o.server.listener.Addr().String()+"/api/act", bytes.NewReader(body))
	must(o, err)
	request.Header.Set("Authorization", "Bearer "+o.server.token)
	response, err := http.DefaultClient.Do(request)
	must(o, err)
	answer, err := io.ReadAll(response.Body)
	must(o, errors.Join(err, response.Body.Close()))
	return string(answer)
}

// ask opens the dialog of an action.
func (t *tab) ask(action string) {
	t.Helper()
	t.click(".summary .action, .toolbar .action, .cron-row .action", action)
	t.sees(".confirm .primary:enabled", action)
}

// fill replaces the text of one of the dialog's fields.
func (t *tab) fill(name, text string) {
	t.page.MustElement(".confirm [name=" + name + "]").MustSelectAllText().MustInput(text)
}

func (t *tab) confirm() {
	t.Helper()
	t.click(".confirm .primary:enabled", "")
	t.lacks(".confirm", "")
}
