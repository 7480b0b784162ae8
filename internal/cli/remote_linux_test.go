package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/workflow"
)

// A site is a namespace of a running cluster.
type site struct {
	*testing.T
	kubeconfig, namespace string
	workflows             *clienttest.Workflows
	core                  corev1client.CoreV1Interface
}

func newSite(t *testing.T, config *rest.Config, kubeconfig, namespace string) *site {
	t.Helper()
	core, err := corev1client.NewForConfig(config)
	must(t, err)
	must(t, ensureNamespace(t.Context(), core, namespace))
	workflows, err := clienttest.New(config, namespace)
	must(t, err)
	return &site{T: t, kubeconfig: kubeconfig, namespace: namespace, workflows: workflows, core: core}
}

// create takes the inside of the metadata, in flow style, and a spec as manifestOf does.
func (s *site) create(metadata, spec string) {
	s.Helper()
	manifest, err := yaml.YAMLToJSON([]byte(strings.Replace(manifestOf(spec), "name: wf", metadata, 1)))
	must(s.T, err)
	// The server takes workflows that do not fit our types, and then only its answer is an error.
	if _, err = s.workflows.Create(s.Context(), manifest); apierrors.ReasonForError(err) != "" {
		s.Fatal(err)
	}
}

func (s *site) read(name string) *workflow.Workflow {
	s.Helper()
	stored, err := s.workflows.Read(s.Context(), name)
	must(s.T, err)
	return stored.Summary
}

func (s *site) await(name string, phase workflow.Phase) {
	s.Helper()
	eventually(s.T, name+" is "+string(phase), func() bool { return s.read(name).Status.Phase == phase })
}

// store creates an object of another of Argo's kinds, from a spec that is indented by two spaces or in flow style.
func (s *site) store(kind, name, spec string) {
	s.Helper()
	manifest, err := yaml.YAMLToJSON(fmt.Appendf(nil, "apiVersion: %s\nkind: %s\nmetadata: {name: %s}\nspec: %s", workflow.GroupVersion, kind, name, spec))
	must(s.T, err)
	objects := s.workflows.Templates(false)
	if kind == workflow.CronKind {
		objects = s.workflows.Crons()
	}
	_, err = objects.Submit(s.Context(), manifest, false)
	must(s.T, err)
}

func (s *site) podsOf(name string) []corev1.Pod {
	s.Helper()
	pods, err := s.core.Pods(s.namespace).List(s.Context(), metav1.ListOptions{LabelSelector: workflow.LabelWorkflow + "=" + name})
	must(s.T, err)
	return pods.Items
}

func (s *site) command(args ...string) *process {
	s.Helper()
	p := command(s.T, "", append(args, "-n", s.namespace)...)
	p.cmd.Env = append(p.cmd.Env, "KUBECONFIG="+s.kubeconfig)
	return p
}

func (s *site) start(args ...string) *process {
	s.Helper()
	return s.command(args...).start()
}

// fails returns the command's stderr.
func (s *site) fails(args ...string) string {
	s.Helper()
	return s.start(args...).exits(1).stderr.String()
}

// succeeds returns the command's stdout, with runs of spaces squeezed.
func (s *site) succeeds(args ...string) string {
	s.Helper()
	words := strings.FieldsFunc(s.start(args...).exits(0).stdout.String(), func(r rune) bool { return r == ' ' })
	return strings.Join(words, " ")
}

const waitingSpec = "\n  templates: [{name: main, suspend: {}}]"

func TestCommandsOnACluster(t *testing.T) {
	t.Parallel()
	up := command(t, "", "up", "--allow-unconfined", "--dir", filepath.Join(t.TempDir(), "data")).start().awaitOutput("\n")
	kubeconfig := submatches(t, `^export KUBECONFIG='?([^'\n]+)'?\n$`, up.stdout.String())[0]
	config, _ := connect(t, kubeconfig)
	config.QPS = -1
	for namespace, test := range map[string]func(*site){
		"suspend-and-resume":     suspendAndResume,
		"suspend-crons":          suspendCrons,
		"going-on-after-failure": goingOnAfterFailure,
		"odd-workflows":          oddWorkflows,
		"several-pages":          severalPages,
		"delete-waits":           deleteWaits,
		"delete-by-force":        deleteByForce,
		"submit-files":           submitFiles,
		"submit-from":            submitFromResources,
		"retry-and-resubmit":     retryAndResubmit,
		"retry-refresh":          retryWithAMendedTemplate,
		"approve-and-reject":     approveAndReject,
		"stop-and-terminate":     stopAndTerminate,
		"logs-of-steps":          logsOfSteps,
		"logs-of-failed-init":    logsOfAFailedInit,
		"logs-that-are-cut":      logsThatAreCut,
		"long-loop":              longLoop,
		"offloaded-nodes":        offloadedNodes,
		"why-it-waits":           whyItWaits,
		"why-no-pod-starts":      whyAPodDoesNotStart,
		"why-it-ended":           whyItEnded,
		"colours-and-escapes":    coloursAndEscapes,
		"completion-and-plugin":  completionAndPlugin,
		"graph-and-ui":           graphAndUI,
		"archived-run":           archivedRun,
		"archived-containers":    archivedContainers,
		"archived-list":          archivedList,
		"archived-rights":        archivedRights,
		"copy-gathered":          copyGathered,
		"copy":                   copyArtifacts,
		"files-in-a-bucket":      filesInABucket,
	} {
		t.Run(namespace, func(t *testing.T) { test(newSite(t, config, kubeconfig, namespace)) })
	}
	up.signal(syscall.SIGINT).exits(0)
}

func suspendCrons(s *site) {
	s.create("name: a", waitingSpec)
	s.store(workflow.CronKind, "a", "{suspend: false}")
	s.store(workflow.CronKind, "b", "{suspend: true}")
	cron := func(name string) *workflow.Workflow {
		stored, err := s.workflows.Crons().Read(s.Context(), name)
		must(s.T, err)
		return stored.Summary
	}

	inOrder(s.T, s.succeeds("suspend", "cron/a", "-m", "low tide"), "cronworkflow.argoproj.io/a suspended\n")
	if cron("a").SuspendReason() != "low tide" || s.read("a").IsSuspended() {
		s.Errorf("the CronWorkflow has %v, and the workflow %v", cron("a").Annotations, s.read("a").Annotations)
	}
	inOrder(s.T, s.succeeds("suspend", "cwf/a", "a"), "cronworkflow.argoproj.io/a is already suspended\n", "workflow.argoproj.io/a suspended\n")
	inOrder(s.T, s.succeeds("resume", "--cron", "--all"), "cronworkflow.argoproj.io/a resumed\n", "cronworkflow.argoproj.io/b resumed\n")
	if cron("a").IsSuspended() || cron("b").IsSuspended() || !s.read("a").IsSuspended() {
		s.Error("resuming the CronWorkflows missed one, or took the workflow too")
	}
	inOrder(s.T, s.fails("resume", "cron/c"), `cronworkflows.argoproj.io "c" not found`)
}

func suspendAndResume(s *site) {
	s.create("name: a, labels: {team: data}", waitingSpec)
	s.create("name: b", "\n  suspend: true"+waitingSpec)
	s.await("a", workflow.Running)

	const reason = "low \"tide\"\x1b[2J\n"
	inOrder(s.T, s.succeeds("suspend", "-l", "team=data", "-m", reason), "workflow.argoproj.io/a suspended\n")
	inOrder(s.T, s.succeeds("suspend", "--all"), "/a is already suspended\n", "/b suspended\n")
	if a := s.read("a"); a.SuspendReason() != reason || a.Spec.Suspend != nil {
		s.Errorf("the reason is %q, and spec.suspend is %v", a.SuspendReason(), a.Spec.Suspend)
	}
	inOrder(s.T, s.succeeds("list"), "NAME STATUS SUSPENDED PROGRESS AGE REASON MESSAGE\n", "a Running true ", `low "tide"\x1b[2J\n`+"\nb ", " true ")
	inOrder(s.T, s.succeeds("list", "-A", "-l", "team=data"), "NAMESPACE NAME ", s.namespace+" a Running")
	inOrder(s.T, s.succeeds("get", "a"), "STATUS Running\nSUSPENDED true\n", `REASON low "tide"\x1b[2J\n`, "tiphys resume -n "+s.namespace+" a\n", "● a")

	inOrder(s.T, s.succeeds("resume", "workflow.argoproj.io/a", "b"), "/a resumed\n", "/b resumed\n")
	if s.read("a").IsSuspended() || s.read("b").IsSuspended() {
		s.Error("a workflow is still suspended")
	}
}

func goingOnAfterFailure(s *site) {
	s.create("name: done", shellSpec("true"))
	s.create("name: live", waitingSpec)
	s.await("done", workflow.Succeeded)

	p := s.start("suspend", "missing", "done", "live").exits(1)
	inOrder(s.T, p.stderr.String(), `"missing" not found`, "done: cannot suspend a workflow that has finished")
	inOrder(s.T, p.stdout.String(), "/live suspended")
	if out := s.succeeds("suspend", "--all", "-m", "why"); strings.Contains(out, "done") || s.read("done").IsSuspended() {
		s.Errorf("the finished workflow was not skipped: %s", out)
	}
	inOrder(s.T, s.fails("list", "--context", "elsewhere"), "elsewhere")
}

func oddWorkflows(s *site) {
	s.create("name: bad", "\n  suspend: maybe\n  templates: 7")
	s.create(`name: good, annotations: {note: "\u009b2J"}`, "\n  future: 9007199254740993"+waitingSpec)
	s.await("bad", workflow.Failed)

	inOrder(s.T, s.succeeds("list"), "\nbad Failed false", "\ngood ")
	p := s.start("get", "--all").exits(1)
	inOrder(s.T, p.stdout.String(), "bad\n", "Failed\n", "good\n")
	inOrder(s.T, p.stderr.String(), "workflow bad: ", "spec.suspend")
	inOrder(s.T, s.succeeds("get", "good", "-o", "json"), `"kind": "Workflow"`, `\u009b2J`, `"future": 9007199254740993`)
	inOrder(s.T, s.succeeds("get", "good", "-o", "jsonpath={.spec.future} {.metadata.annotations.note}{.none}"), `9007199254740993 \u009b2J`+"\n")
	inOrder(s.T, s.succeeds("list", "-o", "yaml"), "templates: 7\n", "future: 9007199254740993\n", "kind: List\n")
	inOrder(s.T, s.succeeds("delete", "--all", "--cascade=foreground"), "/bad deleted")
	inOrder(s.T, s.start("list").exits(0).stderr.String(), "No workflows found in namespace "+s.namespace)
}

func severalPages(s *site) {
	const count = 201
	for i := range count {
		s.create(fmt.Sprintf("name: w%d, labels: {%s: another}", i, workflow.LabelInstanceID), waitingSpec)
	}
	if got := strings.Count(s.succeeds("list", "-o", "name"), namePrefix); got != count {
		s.Errorf("listed %d workflows, want %d", got, count)
	}
}

func deleteWaits(s *site) {
	s.create("name: a, finalizers: [example.com/hold]", waitingSpec)
	inOrder(s.T, s.succeeds("delete", "a", "--wait=false"), "/a is being deleted")
	inOrder(s.T, s.succeeds("list"), "a Terminating")

	p := s.start("delete", "a")
	eventually(s.T, "it says what it waits for", func() bool {
		return strings.Contains(p.stderr.String(), "a: waiting for the finalizers example.com/hold")
	})
	if p.stdout.String() != "" {
		s.Error("the deletion was reported before it happened")
	}
	must(s.T, s.workflows.Edit(s.Context(), "a", []byte(`{"metadata": {"finalizers": null}}`)))
	inOrder(s.T, p.exits(0).stdout.String(), "/a deleted")
}

const onDelete = "annotations: {tiphys.io/on-delete: cleanup}"

func withCleanup(script, cleanup string) string {
	return fmt.Sprintf(`
  templates:
  - {name: cleanup, container: {image: busybox, command: [sh, -c, %q]}}
  - name: main
    container: {image: busybox, command: [sh, -c, %q]}`, cleanup, script)
}

func deleteByForce(s *site) {
	s.create("name: a, "+onDelete, withCleanup("true", "exit 7"))
	s.await("a", workflow.Succeeded)

	patient := s.start("delete", "a")
	eventually(s.T, "it names the way out", func() bool { return strings.Contains(patient.stderr.String(), "tiphys delete --force") })
	inOrder(s.T, patient.stderr.String(), "a: CleanupFailed: ", "exit code 7")
	inOrder(s.T, s.succeeds("get", "a"), "STATUS Terminating", "CleanupFailed: ", "tiphys delete --force", "✔ a", "onDelete:")

	inOrder(s.T, s.succeeds("delete", "--force", "a"), "/a deleted")
	patient.exits(0)
}

func TestCommandsRefuseBadInputBeforeConnecting(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		`would be read as "not suspended"`: {"suspend", "a", "-m", " No"},
		"choose workflows in one way":      {"delete", "-l", ""},
		"by name, with --all or":           {"resume", "a", "--all"},
		"want background or foreground":    {"delete", "a", "--cascade=orphan"},
		"want json, yaml, name, wide, or":  {"list", "-o", "xml"},
		`--selector "a b"`:                 {"get", "-l", "a b"},
		"tiphys submit wf.yaml":            {"submit", "-f", "wf.yaml"},
		"submit --from wftmpl/NAME":        {"template", "list"},
		"missing.yaml":                     {"list"},
	} {
		p := command(t, "", append(args, "--kubeconfig", "missing.yaml")...).start().exits(1)
		inOrder(t, p.stderr.String(), want)
	}
}
