package apistep_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

const data = `jqFilter: .data`

func TestCreateGivesAnOwnerAndOutputs(t *testing.T) {
	f := newFixture(t, "create")
	create := step("create", configMap("generateName: made-", `oars: "50"`))
	create.SetOwnerReference = true
	got := f.run(create, `jsonPath: "{.metadata.name}"`, `jsonPath: "{.data.absent}"`, `jqFilter: ".data.oars | tonumber + 1"`, data, `jqFilter: ".kind, .apiVersion"`)
	name := f.names()
	equal(t, "the outputs", got, name+`||51|{"oars":"50"}|ConfigMap`+"\nv1")
	equal(t, "the name's prefix", strings.HasPrefix(name, "made-"), true)
	equal(t, "the controller", metav1.GetControllerOf(f.get(name)).UID, owner.UID)

	_, err := f.try(step("create", configMap("name: "+name, "")))
	failsWith(t, err, "already exists")
}

func TestApplyRemovesOnlyWhatItSetBefore(t *testing.T) {
	for name, flags := range map[string][]string{"client": nil, "server": {"--server-side"}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.run(step("apply", configMap("name: a", "kept: old, dropped: old"), flags...))
			f.patch("a", `{"data": {"theirs": "other"}}`)
			for range 2 {
				equal(t, "the data", f.run(step("apply", configMap("name: a", "kept: new"), flags...), data), `{"kept":"new","theirs":"other"}`)
			}
		})
	}
}

func TestServerSideApplyTakesAnothersFieldOnlyByForce(t *testing.T) {
	f := newFixture(t)
	f.run(step("create", configMap("name: a", "k: old")))
	_, err := f.try(step("apply", configMap("name: a", "k: new"), "--server-side"))
	failsWith(t, err, "conflict")
	equal(t, "the data", f.run(step("apply", configMap("name: a", "k: new"), "--server-side", "--force-conflicts"), data), `{"k":"new"}`)
}

func TestPatchInEachStrategy(t *testing.T) {
	f := newFixture(t)
	f.run(step("create", configMap("name: a", "old: kept")))
	for _, c := range []struct {
		strategy string
		step     workflow.ResourceAction
		want     string
	}{
		{"", step("patch", configMap("name: a", "s: one")), `{"old":"kept","s":"one"}`},
		{"merge", step("patch", "data: {s: null, m: two}", "cm", "a"), `{"m":"two","old":"kept"}`},
		{"json", step("patch", "- {op: move, from: /data/m, path: /data/j}", "configmap/a"), `{"j":"two","old":"kept"}`},
		{"json", step("patch", "", "configmaps", "a", "--type=merge", "-p", `{"data":{"j":null}}`), `{"old":"kept"}`},
	} {
		c.step.MergeStrategy = c.strategy
		equal(t, "the data", f.run(c.step, data), c.want)
	}
}

func TestCustomResources(t *testing.T) {
	f := newFixture(t)
	manifest := func(spec string) string {
		return "apiVersion: argoproj.io/v1alpha1\nkind: WorkflowTemplate\nmetadata: {name: a}\nspec: {" + spec + "}"
	}
	const spec = `jqFilter: .spec`
	f.run(step("apply", manifest("entrypoint: a, onExit: b")))
	equal(t, "the applied spec", f.run(step("apply", manifest("parallelism: 2")), spec), `{"parallelism":2}`)
	equal(t, "the replaced spec", f.run(step("replace", manifest("entrypoint: c")), spec), `{"entrypoint":"c"}`)
	equal(t, "the spec", f.run(step("get", "", "workflowtemplates.argoproj.io", "a"), spec), `{"entrypoint":"c"}`)
	_, err := f.try(step("patch", manifest("entrypoint: d")))
	failsWith(t, err, "set mergeStrategy to merge or json")
}

func TestReplaceMakesANewObjectOnlyByForce(t *testing.T) {
	f := newFixture(t)
	const uid = `jsonPath: "{.metadata.uid}"`
	first := f.run(step("create", configMap("name: a", "old: one")), uid)
	equal(t, "the object", f.run(step("replace", configMap("name: a", "new: two")), uid, data), first+`|{"new":"two"}`)
	if f.run(step("replace", configMap("name: a", ""), "--force"), uid) == first {
		t.Error("--force kept the object")
	}
	_, err := f.try(step("replace", configMap(`name: a, resourceVersion: "1"`, "")))
	failsWith(t, err, "has been modified")
}

func TestGetAndDeleteBySelector(t *testing.T) {
	f := newFixture(t)
	f.run(step("create", configMap("name: a, labels: {crew: old}", "")+configMap("name: b, labels: {crew: old}", "")+configMap("name: c", "")))
	const names = `jsonPath: "{.items[*].metadata.name}"`
	equal(t, "those found", f.run(step("get", "", "cm", "-l", "crew=old"), names), "a b")
	f.run(step("delete", "", "cm", "--all", "--dry-run=server"))
	equal(t, "those left by a dry run", f.names(), "a b c")
	f.run(step("delete", "", "configmap", "--selector", "crew=old"))
	equal(t, "those left", f.names(), "c")

	f.run(step("delete", configMap("name: a", "")))
	_, err := f.try(step("get", "", "cm", "a"))
	failsWith(t, err, `get configmap/a: configmaps "a" not found`)
	equal(t, "the output", f.run(step("get", "", "cm", "a", "--ignore-not-found"), `{jsonPath: "{.kind}", default: none}`), "none")
}

func TestDeleteWaitsForFinalizers(t *testing.T) {
	f := newFixture(t)
	f.run(step("create", configMap("name: a, finalizers: [tiphys.io/test]", "")))
	_, err := f.try(step("delete", "", "cm", "a", "--timeout=50ms"))
	failsWith(t, err, "--timeout (50ms) has passed")
	f.run(step("delete", "", "cm", "a", "--wait=false"))

	f.log.Reset()
	result := f.startWaiting("deleted", step("delete", "", "cm", "a"))
	f.patch("a", `{"metadata": {"finalizers": null}}`)
	_, err = result()
	must(t, err)
	equal(t, "those left", f.names(), "")
}

func TestConditions(t *testing.T) {
	set := func(data string) func(*fixture) { return func(f *fixture) { f.patch("a", `{"data": {`+data+`}}`) } }
	for name, c := range map[string]struct {
		verbs   []string
		change  func(*fixture)
		failure string
	}{
		"success":                 {change: set(`"phase": "Done", "count": "3"`)},
		"success without a watch": {change: set(`"phase": "Done", "count": "3"`), verbs: []string{"create", "get"}},
		"any failure wins":        {change: set(`"phase": "Done", "count": "3", "broken": ""`), failure: "configmap/a: failure condition 'data.broken' evaluated true"},
		"deletion": {
			change:  func(f *fixture) { must(f.T, f.configMaps.Delete(f.Context(), "a", metav1.DeleteOptions{})) },
			failure: "deleted before it met a condition",
		},
		"no right to read": {change: func(*fixture) {}, verbs: []string{"create"}, failure: `cannot get resource "configmaps"`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.verbs...)
			create := step("create", configMap("name: a", `phase: Done, count: "2"`))
			create.SuccessCondition, create.FailureCondition = "data.phase == Done, data.count > 2", "data.phase in (Failed, Error), data.broken"
			result := f.startWaiting("waiting for", create, `jsonPath: "{.data.count}"`)
			c.change(f)
			count, err := result()
			if c.failure != "" {
				failsWith(t, err, c.failure)
				return
			}
			must(t, err)
			equal(t, "the output", count, "3")
		})
	}
}

func TestStepHasOnlyItsAccountsRights(t *testing.T) {
	f := newFixture(t)
	_, err := f.try(step("create", configMap("name: a", ""), "-n", "default"))
	failsWith(t, err, `User "system:serviceaccount:`+f.namespace+`:step" cannot create resource "configmaps"`)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

// loseFirstReply lets the server act on a request, and then breaks the connection.
func (f *fixture) loseFirstReply(method string) {
	var lost atomic.Bool
	f.account.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if err == nil && request.Method == method && !lost.Swap(true) {
				_ = response.Body.Close()
				return nil, io.ErrUnexpectedEOF
			}
			return response, err
		})
	})
}

func TestLostReplyDoesNothingTwice(t *testing.T) {
	f := newFixture(t)
	f.loseFirstReply(http.MethodPost)
	name := f.run(step("create", configMap("generateName: a-, finalizers: [tiphys.io/a, tiphys.io/b]", "")), `jsonPath: "{.metadata.name}"`)
	equal(t, "the objects", f.names(), name)

	f.loseFirstReply(http.MethodPatch)
	_, err := f.try(step("patch", "[{op: remove, path: /metadata/finalizers/0}]", "cm", name, "--type=json"))
	failsWith(t, err, "unexpected EOF")
	equal(t, "the finalizers", strings.Join(f.get(name).Finalizers, " "), "tiphys.io/b")
}

func TestErrorsDoNotQuoteSecrets(t *testing.T) {
	f := newFixture(t)
	f.run(step("create", "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {word: ZmxlZWNl}}"))
	_, patchErr := f.try(step("patch", "data: {other: 1}", "secret", "a", "--type=merge"))
	_, queryErr := f.try(step("get", "", "secret", "a"), `jqFilter: ".data.word | tonumber"`)
	for _, err := range []error{patchErr, queryErr} {
		if err == nil || strings.Contains(err.Error(), "ZmxlZWNl") {
			t.Errorf("the error is %v", err)
		}
	}
}

func TestMistakesAreFoundBeforeAnythingChanges(t *testing.T) {
	f := newFixture(t)
	f.run(step("create", configMap("name: kept", "")))
	good := configMap("name: a", "")
	for want, bad := range map[string]workflow.ResourceAction{
		`the action "make" is not one of`:       step("make", good),
		"unknown flag: --kubeconfig; create":    step("create", good, "--kubeconfig=x"),
		"unknown flag: --as; get":               step("get", "", "cm", "--as=admin"),
		"neither the manifest nor the flags":    step("create", "# nothing"),
		"manifest: document 2: error":           step("create", good+"---\na: ["),
		"document 2: an object needs":           step("create", good+"---\nkind: ConfigMap"),
		"metadata.namespace":                    step("create", good+configMap("name: b, namespace: 2024", "")),
		`no matches for kind "Ship"`:            step("create", good+"---\n{apiVersion: v1, kind: Ship}"),
		"apply needs metadata.name":             step("apply", good+configMap("generateName: b-", "")),
		`and --namespace says "other"`:          step("create", configMap("name: b, namespace: default", ""), "-n", "other"),
		`no resource type "ships"`:              step("delete", "", "cm,ships", "--all"),
		"argument 2 is empty":                   step("delete", "", "cm", ""),
		"delete needs a name, a selector":       step("delete", "", "cm", "-l", ""),
		"both the manifest and the flags":       step("delete", good, "cm", "kept"),
		`unknown field "dtaa"`:                  step("create", good+"dtaa: {}"),
		"successCondition 'a ~ b'":              {Action: "create", Manifest: good, SuccessCondition: "a ~ b"},
		"delete leaves no object":               {Action: "delete", Flags: []string{"cm", "kept"}, SuccessCondition: "a"},
		`mergeStrategy "deep"`:                  {Action: "patch", Manifest: good, MergeStrategy: "deep"},
		"Kubernetes would delete it at once":    {Action: "create", Manifest: good + configMap("name: b, namespace: default", ""), SetOwnerReference: true},
		"--force-conflicts needs --server-side": step("apply", good, "--force-conflicts"),
	} {
		_, err := f.try(bad)
		failsWith(t, err, want)
	}
	for _, output := range []string{`jqFilter: ".["`, `jsonPath: "{.a"`} {
		_, err := f.try(step("create", good), output)
		failsWith(t, err, "output parameter "+output)
	}
	equal(t, "the objects", f.names(), "kept")

	_, err := f.try(step("get", "", "cm", "kept"), `jqFilter: "repeat(1)"`)
	failsWith(t, err, "larger than the limit of 1 MiB")
}
