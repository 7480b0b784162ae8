package storeplugin

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authnv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/pluginrpc"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/auth"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) { os.Exit(clustertest.Main(m, controlplane.Options{}, &plane)) }

// A world has a store, and Argo's server in a namespace of its own. The server may read the workflows of red and of blue.
type world struct {
	*testing.T
	kube            kubernetes.Interface
	store           *storetest.Store
	home, red, blue string
	server          *client.Client
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, kube: kubernetes.NewForConfigOrDie(plane.Config()), store: storetest.Start(t, store.Options{Cluster: plane.Config()})}
	w.home, w.red, w.blue = w.namespace(), w.namespace(), w.namespace()
	w.server = w.client(w.home, storeapi.ReaderAudience)
	for _, namespace := range []string{w.red, w.blue} {
		w.allow(namespace, "argoproj.io", "workflows")
	}
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) namespace() string {
	name := clustertest.Namespace(w.T, plane.Config())
	_, err := w.kube.CoreV1().ServiceAccounts(name).Create(w.Context(),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "account"}}, metav1.CreateOptions{})
	w.must(err)
	return name
}

func (w *world) client(namespace, audience string) *client.Client {
	request, err := w.kube.CoreV1().ServiceAccounts(namespace).CreateToken(w.Context(), "account",
		&authnv1.TokenRequest{Spec: authnv1.TokenRequestSpec{Audiences: []string{audience}}}, metav1.CreateOptions{})
	w.must(err)
	return w.store.Client(w, request.Status.Token)
}

// allow gives the server every verb on a resource.
func (w *world) allow(namespace, group, resource string) {
	meta, rbac := metav1.ObjectMeta{Name: resource}, w.kube.RbacV1()
	rule := rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"*"}}
	_, err := rbac.Roles(namespace).Create(w.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{rule}}, metav1.CreateOptions{})
	w.must(err)
	_, err = rbac.RoleBindings(namespace).Create(w.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: resource},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: w.home, Name: "account"}},
	}, metav1.CreateOptions{})
	w.must(err)
}

// save stores a file as a step of a workflow does.
func (w *world) save(namespace, workflowUID, key, content string) {
	step := w.client(namespace, storeapi.Audience).Marking(storeapi.Mark(workflowUID, key))
	_, err := step.PutArtifact(w.Context(), namespace, key, strings.NewReader(content), 0)
	w.must(err)
}

func (w *world) grant(namespace, workflowUID string) string {
	return storeapi.Grant{Namespace: namespace, WorkflowUID: workflowUID}.Sign(w.store.GrantKey())
}

// socket is the plugin as Argo's server has it.
type socket struct {
	*world
	*pluginrpc.Client
}

func (w *world) serve() socket {
	dir, err := os.MkdirTemp("", "plugin") // a test's own directory has too long a name for a socket
	w.must(err)
	w.Cleanup(func() { _ = os.RemoveAll(dir) })
	plugin := &Plugin{Store: func(context.Context) (*client.Client, error) { return w.server, nil }}
	go func() { _ = Serve(w.Context(), dir+"/socket", plugin) }()
	w.await(func() bool {
		info, err := os.Stat(dir + "/socket")
		return err == nil && info.Mode().Perm() == 0o666
	})
	caller, err := pluginrpc.NewClient(dir + "/socket")
	w.must(err)
	w.Cleanup(func() { _ = caller.Close() })
	return socket{w, caller}
}

func (w *world) await(holds func() bool) {
	w.Helper()
	w.must(wait.PollUntilContextTimeout(w.Context(), 10*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return holds(), nil }))
}

func at(configuration, key string) *pluginrpc.Artifact {
	return &pluginrpc.Artifact{Location: pluginrpc.Location{Plugin: "packages", Configuration: configuration, Key: key}}
}

// read returns a file's content, or else the error.
func (s socket) read(a *pluginrpc.Artifact) string {
	var content strings.Builder
	if err := s.Stream(s.Context(), a, &content); err != nil {
		return err.Error()
	}
	return content.String()
}

// serves waits, as a new role takes a moment to count.
func (s socket) serves(a *pluginrpc.Artifact, want string) {
	s.Helper()
	s.await(func() bool { return s.read(a) == want })
}

func TestAGrantServesItsWorkflowsFilesAndDirectories(t *testing.T) {
	w := newWorld(t)
	large := strings.Repeat("0123456789", 1<<19) // more than one gRPC message may hold
	w.save(w.red, "one", "run/main.log", large)
	w.save(w.red, "one", "run/dir/a", "")
	w.save(w.red, "one", "run/dir/sub/b", "b")
	w.save(w.red, "two", "run/dir/another's", "c")
	s, granted := w.serve(), storeapi.GrantField+w.grant(w.red, "one")
	s.serves(at(granted, "run/main.log"), large)
	s.serves(at(granted, "run/dir/a"), "")

	keys, err := s.List(t.Context(), at(granted, "/run/dir"))
	if want := []string{"/run/dir/a", "/run/dir/sub/b"}; err != nil || !slices.Equal(keys, want) {
		t.Errorf("listed %q, %v", keys, err)
	}
	for key, want := range map[string]bool{"run/dir": true, "run/main.log": false, "absent": false} {
		if got, err := s.IsDirectory(t.Context(), at(granted, key)); got != want || err != nil {
			t.Errorf("%s is a directory: %t, %v", key, got, err)
		}
	}
}

func TestNoLocationThatAnAuthorCanWriteReachesAnotherNamespace(t *testing.T) {
	w := newWorld(t)
	closed := w.namespace()
	w.save(w.red, "victim", "k", "red's")
	w.save(w.blue, "mine", "k", "blue's")
	w.save(w.blue, "neighbour", "other", "a neighbour's")
	w.save(closed, "victim", "k", "closed")
	s, mine := w.serve(), storeapi.GrantField+w.grant(w.blue, "mine")
	s.serves(at(mine, "k"), "blue's")
	s.serves(at(storeapi.GrantField+w.grant(w.red, "victim"), "k"), "red's")

	forged := storeapi.Grant{Namespace: w.red, WorkflowUID: "victim"}
	for _, test := range []struct{ configuration, key, refusal string }{
		{"", "k", "has no grant"},
		{"namespace: " + w.red, "k", "has no grant"},
		{storeapi.GrantField, "k", "has no grant"},
		{storeapi.GrantField + w.red + "/victim", "k", "not one that this store made"},
		{storeapi.GrantField + forged.Sign(nil), "k", "not one that this store made"},
		{strings.Replace(mine, w.blue+"/mine", w.red+"/victim", 1), "k", "not one that this store made"},
		{mine, "../" + w.red + "/k", ".."},
		{mine, "other", "does not exist"},
		{mine, "/", "has no key"},
		{storeapi.GrantField + w.grant(closed, "victim"), "k", "may not get workflows"},
	} {
		if got := s.read(at(test.configuration, test.key)); !strings.HasPrefix(got, "rpc error") || !strings.Contains(got, test.refusal) {
			t.Errorf("%+v: got %q", test, got)
		}
	}

	// A grant that has leaked is no use at the store itself.
	_, err := w.client(w.blue, storeapi.ReaderAudience).Granted(w.grant(w.red, "victim")).GetArtifact(t.Context(), w.red, "k")
	if !errors.Is(err, client.ErrRefused) {
		t.Errorf("with a grant and no right: %v", err)
	}
}

func TestNeitherTheSocketNorItsTokenCanWrite(t *testing.T) {
	w := newWorld(t)
	w.allow(w.red, auth.Group, auth.Artifacts)
	w.save(w.red, "one", "k", "kept")
	s, a := w.serve(), at(storeapi.GrantField+w.grant(w.red, "one"), "k")
	for _, err := range []error{s.Save(t.Context(), a, os.DevNull), s.Load(t.Context(), a, t.TempDir()+"/f"), s.Delete(t.Context(), a)} {
		if status.Code(err) != codes.Unimplemented {
			t.Errorf("got %v", err)
		}
	}
	for words, store := range map[string]*client.Client{
		"is only for reading": w.server, "only for reading artifacts": w.server.Granted(w.grant(w.red, "one")),
	} {
		if _, err := store.PutArtifact(t.Context(), w.red, "k", strings.NewReader("changed"), 0); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	s.serves(a, "kept")
}
