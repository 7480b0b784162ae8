package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

// The specs of a CronWorkflow's workflows: one that ends at once, and one that waits.
const (
	endsAtOnce = `entrypoint: main, templates: [{name: main, suspend: {duration: "0"}}]`
	neverEnds  = `entrypoint: main, templates: [{name: main, suspend: {}}]`
)

// overdueSlot names the workflow of the one slot that an overdue CronWorkflow has missed.
var overdueSlot = fmt.Sprint("c-", time.Date(time.Now().UTC().Year(), 1, 1, 0, 0, 0, 0, time.UTC).Unix())

func (w *world) cronPath() string {
	return strings.TrimSuffix(w.path(), workflow.Resource) + workflow.CronResource
}

func (w *world) postYAML(path, text string) {
	w.Helper()
	manifest, err := yaml.YAMLToJSON([]byte("apiVersion: argoproj.io/v1alpha1\n" + text))
	w.must(err)
	w.must(w.core.RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(manifest).Do(w.Context()).Error())
}

// schedule creates the CronWorkflow c from the inside of its spec, in flow style.
func (w *world) schedule(spec string) {
	w.Helper()
	w.postYAML(w.cronPath(), "kind: CronWorkflow\nmetadata: {name: c}\nspec: {"+spec+"}")
}

// scheduleOverdue creates c as Argo's controller would have left it years ago.
func (w *world) scheduleOverdue(spec string) {
	w.Helper()
	w.postYAML(w.cronPath(), `
kind: CronWorkflow
metadata: {name: c, annotations: {cronworkflows.argoproj.io/last-used-schedule: "CRON_TZ=UTC 0 0 1 1 *"}}
status: {lastScheduledTime: "2020-01-01T00:00:00Z", succeeded: 7, novel: in-status}
spec: {schedules: ["0 0 1 1 *"], timezone: UTC, startingDeadlineSeconds: 99999999, `+spec+"}")
}

func (w *world) rawCron() []byte {
	w.Helper()
	body, err := w.core.RESTClient().Get().AbsPath(w.cronPath(), "c").SetHeader("Accept", "application/json").DoRaw(w.Context())
	w.must(err)
	return body
}

func (w *world) cronState() (cron struct {
	Metadata metav1.ObjectMeta
	Status   workflow.CronStatus
}) {
	w.Helper()
	w.must(json.Unmarshal(w.rawCron(), &cron))
	return cron
}

func (w *world) patchCron(patch string) {
	w.Helper()
	w.must(w.core.RESTClient().Patch(types.MergePatchType).AbsPath(w.cronPath(), "c").Body([]byte(patch)).Do(w.Context()).Error())
}

func (w *world) awaitCronCounts(active int, succeeded, failed int64) {
	w.Helper()
	w.await(fmt.Sprintf("%d active, %d succeeded and %d failed", active, succeeded, failed), func() bool {
		status := w.cronState().Status
		claimed := slices.ContainsFunc(status.Active, func(entry corev1.ObjectReference) bool { return entry.UID == "" })
		return !claimed && len(status.Active) == active && status.Succeeded == succeeded && status.Failed == failed
	})
}

// awaitCronCondition takes "" for none.
func (w *world) awaitCronCondition(words string) {
	w.Helper()
	w.await(fmt.Sprintf("the conditions to say %q", words), func() bool {
		conditions := w.cronState().Status.Conditions
		return (words == "") == (len(conditions) == 0) && strings.Contains(fmt.Sprint(conditions), words)
	})
}

// submitOwned does what `argo submit --from cronwf/c` does.
func (w *world) submitOwned(name, spec string) {
	w.Helper()
	w.postYAML(w.path(), fmt.Sprintf(`
kind: Workflow
metadata: {name: %s, ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: CronWorkflow, name: c, uid: %q, controller: true}]}
spec: {%s}`, name, w.cronState().Metadata.UID, spec))
}

func (w *world) workflowNames() (names []string) {
	w.Helper()
	list, err := w.workflows.List(w.Context(), metav1.ListOptions{})
	w.must(err)
	for i := range list.Items {
		names = append(names, list.Items[i].Name)
	}
	return names
}

func (w *world) awaitWorkflowNames(want ...string) {
	w.Helper()
	w.await(fmt.Sprintf("the workflows to be %v", want), func() bool { return slices.Equal(w.workflowNames(), want) })
}

// lookAtCron returns once a reconcile has seen c as it is now.
func (c *instance) lookAtCron() {
	c.world.Helper()
	c.world.await("a reconcile", func() bool { return c.metric("queue_work_duration_seconds", "cron_wf") > 0 })
	c.awaitIdle("cron_wf")
	before := c.metric("queue_work_duration_seconds", "cron_wf")
	c.world.patchCron(fmt.Sprintf(`{"metadata":{"annotations":{"poke":"%d"}}}`, time.Now().UnixNano()))
	c.world.await("another reconcile", func() bool { return c.metric("queue_work_duration_seconds", "cron_wf") > before })
	c.awaitIdle("cron_wf")
}

func (w *world) scheduledInAll(want int, controllers ...*instance) {
	w.Helper()
	got := 0
	for _, c := range controllers {
		for _, call := range c.seen("POST workflows") {
			if call.code == 201 {
				got++
			}
		}
	}
	if got != want {
		w.Errorf("created %d workflows, want %d", got, want)
	}
}

func TestCronRunsItsSlotsUntilItsStopStrategyAndKeepsAHistory(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.schedule(`schedules: ["@every 1s"], concurrencyPolicy: Forbid, successfulJobsHistoryLimit: 1,
  stopStrategy: {expression: "cronworkflow.succeeded >= 3"}, workflowSpec: {` + endsAtOnce + `}`)
	w.awaitCronCounts(0, 3, 0)
	cron := w.cronState()
	if cron.Status.Phase != workflow.CronStopped || cron.Metadata.Labels[workflow.LabelCronStopped] != "true" {
		t.Errorf("got %+v", cron)
	}
	w.awaitWorkflowNames(fmt.Sprint("c-", cron.Status.LastScheduledTime.Unix()))
	c.awaitMetric("workflows_deleted_total", "cron_history", 2)
	w.scheduledInAll(3, c)
}

func TestCronCatchesUpAfterArgoAndKeepsUnknownFields(t *testing.T) {
	w := newWorld(t)
	w.scheduleOverdue(`novel: in-spec, workflowMetadata: {labels: {team: data}}, workflowSpec: {novel: in-workflow, ` + endsAtOnce + `}`)
	first := w.start()
	w.awaitCronCounts(0, 8, 0)
	w.contains(string(w.rawCron()), "in-spec", "in-status", "in-workflow")
	w.awaitCronCondition("have no effect: spec.novel")
	w.contains(w.raw(overdueSlot), "in-workflow", `"team":"data"`, `"workflows.argoproj.io/cron-workflow":"c"`, workflow.AnnotationScheduledTime)

	first.stop()
	w.remove(overdueSlot)
	second := w.start()
	second.lookAtCron()
	if writes := second.writes(); len(writes) > 0 {
		t.Errorf("made the writes %v", writes)
	}
}

func TestCronRunsTheLatestSlotOfAnOutageAndReportsTheOthers(t *testing.T) {
	w := newWorld(t)
	// Three slots, of which the last was five minutes ago, came after the last that ran.
	latest := time.Now().UTC().Truncate(time.Minute).Add(-5 * time.Minute)
	daily := fmt.Sprintf("%d %d * * *", latest.Minute(), latest.Hour())
	w.postYAML(w.cronPath(), fmt.Sprintf(`
kind: CronWorkflow
metadata: {name: c, annotations: {cronworkflows.argoproj.io/last-used-schedule: "CRON_TZ=UTC %s"}}
status: {lastScheduledTime: %q}
spec: {schedules: [%[1]q], timezone: UTC, workflowSpec: {%[3]s}}`, daily, latest.AddDate(0, 0, -3).Format(time.RFC3339), endsAtOnce))
	c := w.start()
	w.awaitWorkflowNames(fmt.Sprint("c-", latest.Unix()))
	w.awaitEvent("MissedSchedule", "missed 2 slots from "+latest.AddDate(0, 0, -2).Format(time.RFC3339))
	c.awaitMetric("cron_slots_missed_total", "c", 2)
}

func TestCronSlotHasOneWorkflowWhereverTheControllerDies(t *testing.T) {
	for name, test := range map[string]struct {
		kind  string
		fault fault
		calls int
	}{
		"before the claim":  {"PUT cronworkflows", hang, 1},
		"before the create": {"POST workflows", hang, 1},
		"after the create":  {"PUT cronworkflows", afterFirst(hang), 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.scheduleOverdue(`workflowSpec: {ttlStrategy: {secondsAfterCompletion: 0}, ` + endsAtOnce + `}`)
			first := w.prepare()
			first.inject(test.kind, test.fault)
			first.launch()
			first.awaitCalls(test.kind, test.calls)
			if test.calls == 2 { // its TTL is over, but it has not been counted
				w.ends(overdueSlot, workflow.Succeeded)
				w.await("the TTL to be looked at", func() bool { return first.metric("queue_work_duration_seconds", "workflow_ttl") > 0 })
			}
			first.stop()

			second := w.start()
			w.awaitCronCounts(0, 8, 0)
			w.awaitWorkflowNames()
			second.lookAtCron()
			w.scheduledInAll(1, first, second)
		})
	}
}

func TestCronSurvivesLostRepliesAndLaggingCaches(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.awaitCalls("WATCH cronworkflows", 1)
	c.inject("POST workflows", loseReply)
	c.inject("PUT cronworkflows", everyOther(loseReply))
	resume := c.withhold("workflows")
	w.scheduleOverdue(`workflowSpec: {` + endsAtOnce + `}`)
	w.awaitCronCounts(1, 7, 0)
	c.lookAtCron()
	w.awaitCronCounts(1, 7, 0)
	resume()
	w.awaitCronCounts(0, 8, 0)
	w.awaitCronCondition("")
	w.scheduledInAll(1, c)
}

func TestCronConcurrencyPolicies(t *testing.T) {
	begin := func(t *testing.T, policy string) (*world, *instance) {
		w := newWorld(t)
		w.scheduleOverdue(`concurrencyPolicy: ` + policy + `, workflowSpec: {` + neverEnds + `}`)
		w.submitOwned("earlier", neverEnds)
		return w, w.start()
	}
	t.Run("Allow", func(t *testing.T) {
		w, _ := begin(t, "Allow")
		w.awaitCronCounts(2, 7, 0)
		if shutdown := w.get("earlier").Spec.Shutdown; shutdown != "" {
			t.Errorf("the earlier workflow has the shutdown %q", shutdown)
		}
	})
	t.Run("Forbid", func(t *testing.T) {
		w, c := begin(t, "Forbid")
		w.awaitCronCounts(1, 7, 0)
		c.lookAtCron()
		w.scheduledInAll(0, c)
		w.remove("earlier")
		w.awaitWorkflowNames(overdueSlot)
	})
	t.Run("Replace", func(t *testing.T) {
		w, _ := begin(t, "Replace")
		w.contains(w.ends("earlier", workflow.Failed).Status.Message, "Terminate")
		w.awaitCronCounts(1, 7, 1)
		if shutdown := w.get(overdueSlot).Spec.Shutdown; shutdown != "" {
			t.Errorf("the new workflow has the shutdown %q", shutdown)
		}
	})
}

func TestSuspendedCronStartsNothing(t *testing.T) {
	w := newWorld(t)
	w.scheduleOverdue(`workflowSpec: {` + endsAtOnce + `}`)
	w.patchCron(`{"metadata":{"annotations":{"tiphys.io/suspended":"an audit"}}}`)
	c := w.start()
	c.lookAtCron()
	allowed := 0
	if w.cronState().Metadata.Annotations["tiphys.io/controller-timezone"] != "" { // This machine is not on UTC.
		allowed++
	}
	if writes := c.writes(); len(writes) > allowed {
		t.Errorf("made the writes %v", writes)
	}
	w.patchCron(`{"metadata":{"annotations":{"tiphys.io/suspended":"no"}}}`)
	w.awaitCronCounts(0, 8, 0)
}

func TestBadCronSaysWhyAndRunsOnceMended(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.scheduleOverdue(`suspend: maybe, workflowSpec: {onExit: notify, ` + endsAtOnce + `}`)
	w.awaitCronCondition(`SpecError True spec.suspend: want true or false`)
	w.awaitEvent("SpecError", "spec.suspend")
	w.patchCron(`{"spec":{"suspend":null,"timezone":"Mars/Olympus"}}`)
	w.awaitCronCondition(`spec.timezone: "Mars/Olympus"`)
	w.patchCron(`{"spec":{"timezone":"UTC"}}`)
	w.awaitCronCondition(`spec.workflowSpec.onExit`)
	w.scheduledInAll(0, c)

	w.configure(map[string]string{"workflowDefaults": `spec: {templates: [{name: notify, suspend: {duration: "0"}}]}`})
	w.awaitCronCondition("")
	w.awaitWorkflowNames(overdueSlot)
}

func TestCronRetriesAQuotaAndGivesUpANameThatIsTaken(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("POST workflows", refuse(apierrors.NewForbidden(corev1.Resource("workflows"), overdueSlot, errors.New("exceeded quota"))))
	w.scheduleOverdue(`workflowSpec: {` + endsAtOnce + `}`)
	w.awaitCronCondition("exceeded quota")
	c.awaitCalls("POST workflows", 3)

	w.submit(overdueSlot, "\nspec: {"+neverEnds+"}")
	c.inject("POST workflows", nil)
	w.awaitCronCondition("its name is taken")
	w.awaitCronCounts(0, 7, 1)
}

func TestCronBelongsToOneInstance(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"instanceID": "blue"})
	w.scheduleOverdue(`workflowSpec: {` + endsAtOnce + `}`)
	w.postYAML(w.cronPath(), "kind: CronWorkflow\nmetadata: {name: ours, labels: {"+workflow.LabelInstanceID+": blue}}\nspec: {}")
	c := w.start()
	w.awaitEvent("SpecError", "spec.schedules")
	c.awaitIdle("cron_wf")
	w.scheduledInAll(0, c)
	w.patchCron(`{"metadata":{"labels":{"` + workflow.LabelInstanceID + `":"blue"}}}`)
	w.awaitCronCounts(0, 8, 0) // its workflow has the label too, or it would not have run
}

func TestCronHistoryRunsTheCleanup(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.scheduleOverdue(`successfulJobsHistoryLimit: 0, workflowMetadata: {annotations: {` + onDelete + `}},
  workflowSpec: {entrypoint: main, templates: [{name: main, suspend: {duration: "0"}}, {name: tidy, container: {image: busybox, command: [tidy]}}]}`)
	cleanup := w.awaitPods(overdueSlot, 1)[0]
	if wf := w.get(overdueSlot); wf.DeletionTimestamp == nil || !strings.Contains(cleanup.Annotations[workflow.AnnotationNodeName], "onDelete") {
		t.Fatalf("the workflow is %+v, and its pod %+v", wf.ObjectMeta, cleanup.ObjectMeta)
	}
	w.exit(cleanup.Name, 0)
	w.awaitWorkflowNames()
	w.awaitCronCounts(0, 8, 0)
}

func TestWorkflowsRunWithoutTheCronCRD(t *testing.T) {
	w := newWorld(t)
	c := w.prepare()
	missing := refuse(apierrors.NewNotFound(corev1.Resource(workflow.CronResource), ""))
	c.inject("LIST cronworkflows", missing)
	c.inject("WATCH cronworkflows", missing)
	c.launch()
	c.awaitLog("CronWorkflow CRD is not installed")
	w.submit("wf", oneStep)
	w.drive("wf")
}
