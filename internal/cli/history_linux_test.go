package cli

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	storeconnect "github.com/tiphys-io/tiphys/internal/store/connect"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

func (s *site) awaitGone(name string) {
	s.Helper()
	eventually(s.T, name+" is gone", func() bool {
		_, err := s.workflows.Read(s.Context(), name)
		return apierrors.IsNotFound(err)
	})
}

func (s *site) awaitNoPods(name string) {
	s.Helper()
	eventually(s.T, "the pods of "+name+" are gone", func() bool { return len(s.podsOf(name)) == 0 })
}

// submit takes a spec as manifestOf does.
func (s *site) submit(spec string) {
	s.Helper()
	p := s.command("submit", "-")
	p.cmd.Stdin = strings.NewReader(manifestOf(spec))
	p.start().exits(0)
}

// archiveWaiting runs a workflow with no pod, and deletes it while it runs.
func (s *site) archiveWaiting(name, labels string) (uid string) {
	s.Helper()
	s.create(fmt.Sprintf("name: %s, labels: {%s}", name, labels), waitingSpec)
	s.await(name, workflow.Running)
	uid = string(s.read(name).UID)
	if said := s.start("delete", name).exits(0).stderr.String(); strings.Contains(said, workflow.ArchiveFinalizer) {
		s.Errorf("delete takes the wait for the record for a fault: %s", said)
	}
	return uid
}

func archivedRun(s *site) {
	s.submit(`
  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}
  ttlStrategy: {secondsAfterFailure: 0}
  arguments: {parameters: [{name: code, value: "3"}]}
  templates:
  - name: main
    steps:
    - - {name: build, template: build}
    - - {name: gate, template: gate, arguments: {parameters: [{name: version, value: "{{steps.build.outputs.result}}"}]}}
    - - {name: test, template: test}
  - {name: build, container: {image: busybox, command: [sh, -c, "seq 2"]}}
  - {name: gate, inputs: {parameters: [{name: version}]}, suspend: {}}
  - {name: test, container: {image: busybox, command: [sh, -c, "echo code {{workflow.parameters.code}}; exit {{workflow.parameters.code}}"]}}`)
	s.awaitStatus("wf", `"Suspend"`)
	s.awaitNoPods("wf")
	first := s.read("wf")
	creator, uid := first.Labels[clientedit.LabelCreator], string(first.UID)
	if creator == "" {
		s.Errorf("the labels %v name no submitter", first.Labels)
	}
	inOrder(s.T, s.succeeds("get", "wf"), "STEP KIND NAME VALUE\n", `build result 1\n2`, `gate input version 1\n2`, "To approve")
	if out := s.succeeds("logs", "wf", "build", "--tail", "1"); out != "2\n" {
		s.Errorf("after pod GC, the last line is %q", out)
	}
	s.succeeds("approve", "wf")
	s.awaitGone("wf")

	inOrder(s.T, s.succeeds("get", "wf"), "STATUS Failed\nARCHIVED "+uid, "SUBMITTED BY "+creator, "APPROVED BY ", ", at gate\n", "✖ test")
	inOrder(s.T, s.succeeds("why", "@latest"), "Step test failed", "| code 3\n")
	inOrder(s.T, s.succeeds("graph", "wf"), "build", "Failed")
	inOrder(s.T, s.succeeds("retry", "wf", "-p", "code=0", "--wait"), "/wf retried", "wf Succeeded")
	s.awaitNoPods("wf")
	if out := s.succeeds("logs", "wf"); out != "build | 1\nbuild | 2\ntest | code 0\n" {
		s.Errorf("the logs of the kept step and of the new one are %q", out)
	}

	// The name now stands for the second run.
	inOrder(s.T, s.succeeds("why", uid), "| code 3\n", "tiphys logs -n "+s.namespace+" "+uid+" test\n")
	inOrder(s.T, s.fails("retry", uid), "another workflow has taken its name")
	inOrder(s.T, s.succeeds("resubmit", uid, "--memoized"), "created from wf")
	inOrder(s.T, s.succeeds("get", "@latest"), "NAME wf-", "PARAMETERS code=3\n", `build result 1\n2`)
}

func archivedContainers(s *site) {
	s.create("name: wf", `
  templates:
  - name: main
    containerSet:
      containers: [{name: a, image: busybox, command: [echo, A]}, {name: b, image: busybox, command: [printf, B], dependencies: [a]}]`)
	s.await("wf", workflow.Succeeded)
	s.succeeds("delete", "wf")
	s.awaitNoPods("wf")
	if all, one := s.succeeds("logs", "wf", "--prefix=false"), s.succeeds("logs", "wf", "b"); all != "A\nB\n" || one != "B\n" {
		s.Errorf("the set has printed %q, and its second container %q", all, one)
	}
}

func archivedList(s *site) {
	uids := []string{s.archiveWaiting("a", "team: data"), s.archiveWaiting("a", ""), s.archiveWaiting("b", "team: data")}
	listed := func(args ...string) (found []string, more string) {
		s.Helper()
		p := s.start(append([]string{"list", "--archived"}, args...)...).exits(0)
		_, more, _ = strings.Cut(strings.TrimSpace(p.stderr.String()), "--continue ")
		return slices.DeleteFunc(strings.Fields(p.stdout.String()), func(word string) bool { return !slices.Contains(uids, word) }), more
	}
	first, token := listed("--limit", "2")
	second, end := listed("--limit", "2", "--continue", token)
	if len(first) != 2 || end != "" || !slices.Equal(slices.Sorted(slices.Values(append(first, second...))), slices.Sorted(slices.Values(uids))) {
		s.Errorf("the pages are %q and %q, with the token %q at the end", first, second, end)
	}
	for filter, want := range map[string][]string{
		"--prefix a -l team=data --status Failed --since 1h": uids[:1],
		"--status Succeeded": nil,
		"--older 1h":         nil,
	} {
		if got, _ := listed(strings.Fields(filter)...); !slices.Equal(got, want) {
			s.Errorf("%s lists %q, want %q", filter, got, want)
		}
	}
	inOrder(s.T, s.fails("list", "--archived", "--continue", "x"), `continue is "x", which no page has given`)
	inOrder(s.T, s.fails("get", "--archived", "c"), `the archive has no workflow "c"`)
}

// asAccount returns the site as the default service account of another namespace sees it. In its own, it would need no grant.
func (s *site) asAccount(home string) *site {
	s.Helper()
	admin, _ := connect(s.T, s.kubeconfig)
	config, err := clientcmd.LoadFromFile(s.kubeconfig)
	must(s.T, err)
	current := config.Contexts[config.CurrentContext]
	config.AuthInfos[current.AuthInfo].Token = clustertest.Account(s, admin, home, "default").BearerToken
	access, err := storeconnect.AccessIn(config.Clusters[current.Cluster])
	must(s.T, err)
	withoutToken := &runtime.Unknown{Raw: fmt.Appendf(nil, `{"url": %q}`, access.URL)}
	config.Clusters[current.Cluster].Extensions[storeapi.KubeconfigExtension] = withoutToken
	account := *s
	account.kubeconfig = filepath.Join(s.TempDir(), "kubeconfig")
	must(s.T, clientcmd.WriteToFile(*config, account.kubeconfig))
	return &account
}

func archivedRights(s *site) {
	admin, _ := connect(s.T, s.kubeconfig)
	elsewhere := newSite(s.T, admin, s.kubeconfig, s.namespace+"-elsewhere")
	theirs := elsewhere.archiveWaiting("theirs", "")
	s.create("name: ours", shellSpec("echo secret"))
	s.await("ours", workflow.Succeeded)
	s.succeeds("delete", "ours")
	s.awaitNoPods("ours")
	home := newSite(s.T, admin, s.kubeconfig, s.namespace+"-home").namespace
	account, rbac := s.asAccount(home), rbacclient.NewForConfigOrDie(admin)
	grant := func(group string, resources ...string) {
		role, err := rbac.Roles(s.namespace).Create(s.Context(), &rbacv1.Role{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "reader-"},
			Rules:      []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list"}}},
		}, metav1.CreateOptions{})
		must(s.T, err)
		_, err = rbac.RoleBindings(s.namespace).Create(s.Context(), &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: role.Name},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: home, Name: "default"}},
		}, metav1.CreateOptions{})
		must(s.T, err)
	}

	inOrder(s.T, account.fails("list", "--archived"), "may not list workflows.argoproj.io in namespace "+s.namespace)
	inOrder(s.T, account.fails("list", "--archived", "-A"), "may not list workflows.argoproj.io in any namespace")
	grant("", "pods")
	grant("argoproj.io", "workflows")
	if out := account.succeeds("list", "--archived", "-A", "-o", "name"); out != namePrefix+"ours\n" {
		s.Errorf("in all namespaces the account sees %q", out)
	}
	inOrder(s.T, account.fails("get", "--archived", theirs), "the archive has no workflow")
	abroad := *account
	abroad.namespace = elsewhere.namespace
	inOrder(s.T, abroad.fails("get", "--archived", theirs), "may not get workflows.argoproj.io in namespace "+elsewhere.namespace)
	inOrder(s.T, account.fails("logs", "ours"), "may not get pods/log in namespace "+s.namespace)
	grant("", "pods/log")
	inOrder(s.T, account.succeeds("logs", "ours"), "secret\n")
}

// storedKeys lists the artifacts that the namespace default has in the built-in store.
func storedKeys(t *testing.T, kubeconfig string) (keys []string) {
	t.Helper()
	cluster := connection{kubeconfig: kubeconfig}
	access, err := cluster.access()
	must(t, err)
	config, _ := connect(t, kubeconfig)
	store, err := storeconnect.Open(t.Context(), storeconnect.Options{Config: config, Access: access})
	must(t, err)
	defer store.Close()
	artifacts, err := store.ListArtifacts(t.Context(), "default", "")
	must(t, err)
	for _, artifact := range artifacts {
		keys = append(keys, artifact.Key)
	}
	return keys
}

func TestHistoryOutlastsARestartAndExpiresWithItsArtifacts(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "data")
	kubeconfig := filepath.Join(dir, "kubeconfig")
	up := func(flags ...string) (*process, *site) {
		p := command(t, "", append([]string{"up", "--allow-unconfined", "--dir", dir}, flags...)...).start().awaitOutput("\n")
		config, _ := connect(t, kubeconfig)
		return p, newSite(t, config, kubeconfig, "default")
	}
	cluster, s := up()
	s.create("name: wf", `
  templates:
  - name: main
    container: {image: busybox, command: [echo, ashore]}
    outputs:
      artifacts:
      - {name: generated, path: /etc/hostname}
      - {name: never, path: /etc/hostname, artifactGC: {strategy: Never}}
      - {name: named, path: /etc/hostname, s3: {key: named}}`)
	s.await("wf", workflow.Succeeded)
	s.succeeds("delete", "wf")
	cluster.signal(syscall.SIGINT).exits(0)

	cluster, s = up()
	inOrder(t, s.succeeds("logs", "wf"), "ashore\n")
	if keys := storedKeys(t, kubeconfig); len(keys) != 3 {
		t.Errorf("while there is a record, the store has %q", keys)
	}
	cluster.signal(syscall.SIGINT).exits(0)

	cluster, s = up("--history-ttl", "1s")
	eventually(t, "the record has expired", func() bool { return s.succeeds("list", "--archived") == "" })
	if keys := storedKeys(t, kubeconfig); !slices.Equal(keys, []string{"named", "wf/wf/never.tgz"}) {
		t.Errorf("after the record, the store has %q", keys)
	}
	cluster.signal(syscall.SIGINT).exits(0)
}

func TestClusterWithNoHistorySaysWhatWouldKeepIt(t *testing.T) {
	t.Parallel()
	c := newIdleCluster(t)
	c.store(argoVersion, workflow.Kind, "metadata: {name: wf}, spec: {podGC: {strategy: OnPodCompletion}}, status: {phase: Succeeded, "+
		"nodes: {wf: {id: wf, name: wf, type: Pod, phase: Succeeded, hostNodeName: node}}}")
	inOrder(t, c.fails("logs", "wf"), "pod GC removed", "archiveLogs")
	inOrder(t, c.fails("list", "--archived"), "found no archive", "manifests/overlays/store")
	if said := c.fails("get", "other"); strings.Contains(said, "archive") {
		t.Errorf("a mistyped name gives %q", said)
	}

	c.store(argoVersion, workflow.Kind, "metadata: {name: held, finalizers: ["+workflow.ArchiveFinalizer+"]}, spec: {}")
	p := c.start("delete", "held")
	eventually(t, "delete says what takes so long", func() bool { return strings.Contains(p.stderr.String(), "delete --force") })
	inOrder(t, c.succeeds("why", "held"), "until its record is in the archive")
}
