package cli

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// The controller has a zone that the commands have not.
func TestCronsAndListsOnACluster(t *testing.T) {
	t.Parallel()
	data := filepath.Join(t.TempDir(), "data")
	start := func() *process {
		up := command(t, "", "up", "--allow-unconfined", "--dir", data)
		up.cmd.Env = append(up.cmd.Env, "TZ=Pacific/Chatham")
		return up.start().awaitOutput("\n")
	}
	up, kubeconfig := start(), filepath.Join(data, "kubeconfig")
	config, _ := connect(t, kubeconfig)
	config.QPS = -1
	t.Run("each", func(t *testing.T) {
		for namespace, test := range map[string]func(*site){
			"cron-states":        cronStates,
			"backfill":           backfillOnce,
			"backfill-interrupt": backfillGoesOn,
			"backfill-policy":    backfillBesideALiveRun,
			"backfill-missed":    backfillWhatWasMissed,
			"scheduled-time":     submitForASlot,
			"headlines":          headlines,
			"watch-in-a-pipe":    watchInAPipe,
			"watch-on-terminal":  watchOnATerminal,
			"why-semaphore":      whyASemaphore,
			"why-limit":          whyANamespacesLimit,
		} {
			t.Run(namespace, func(t *testing.T) {
				t.Parallel()
				test(newSite(t, config, kubeconfig, namespace))
			})
		}
	})
	watchAcrossARestart(newSite(t, config, kubeconfig, "restart"), func(meanwhile func()) {
		up.signal(syscall.SIGINT).exits(0)
		meanwhile()
		up = start()
	})
	up.signal(syscall.SIGINT).exits(0)
}

// The templates of a CronWorkflow's workflows.
const (
	endsAtOnce = `[{name: main, suspend: {duration: "0"}}]`
	waits      = `[{name: main, suspend: {}}]`
)

func (s *site) schedule(name, fields, templates string) {
	s.Helper()
	s.store(workflow.CronKind, name, fmt.Sprintf("{%s, workflowSpec: {entrypoint: main, templates: %s}}", fields, templates))
}

// awaitCron waits until a CronWorkflow as it is stored holds some text.
func (s *site) awaitCron(name, text string) (cron workflow.CronWorkflow) {
	s.Helper()
	eventually(s.T, name+" says "+text, func() bool {
		stored, err := s.workflows.Crons().Read(s.Context(), name)
		must(s.T, err)
		cron = workflow.CronWorkflow{}
		must(s.T, json.Unmarshal(stored.JSON, &cron))
		return strings.Contains(string(stored.JSON), text)
	})
	return cron
}

func (s *site) awaitCount(count int) {
	s.Helper()
	eventually(s.T, fmt.Sprintf("there are %d workflows", count), func() bool {
		list, err := s.workflows.List(s.Context(), metav1.ListOptions{})
		must(s.T, err)
		return len(list.Items) == count
	})
}

func (p *process) awaitNote(text string) *process {
	p.t.Helper()
	eventually(p.t, "tiphys notes "+text, func() bool { return strings.Contains(p.stderr.String(), text) })
	return p
}

func cronStates(s *site) {
	const everySecond = `schedules: ["@every 1s"]`
	s.schedule("busy", everySecond+", concurrencyPolicy: Forbid", waits)
	s.schedule("idle", `schedules: ["@yearly"], when: "1 == 2"`, waits)
	s.schedule("over", everySecond+", concurrencyPolicy: Forbid, stopStrategy: {expression: cronworkflow.failed > 0}",
		`[{name: main, steps: [[{name: load, template: fail}]]}, {name: fail, container: {image: busybox, command: ["false"]}}]`)
	s.schedule("paused", everySecond+", suspend: true", waits)
	s.schedule("refused", everySecond+", when: 'a b c'", waits)
	s.schedule("typo", `schedules: ["61 * * * *"]`, waits)
	s.schedule("wrong", `schedules: 7`, waits)
	_, err := s.workflows.Crons().Submit(s.Context(), []byte(`{"apiVersion": "argoproj.io/v1alpha1", "kind": "CronWorkflow",
		"metadata": {"name": "zombie", "labels": {"`+workflow.LabelInstanceID+`": "other"},
			"annotations": {"`+workflow.AnnotationLastUsedSchedule+`": "@yearly"}},
		"spec": {"schedules": ["@yearly"]}, "status": {"lastScheduledTime": "2020-01-01T00:00:00Z"}}`), false)
	must(s.T, err)
	inOrder(s.T, s.succeeds("cron", "suspend", "cwf/paused", "-m", "low tide\x1b[2J"), "cronworkflow.argoproj.io/paused suspended\n")
	s.awaitCron("busy", "last-missed")
	s.awaitCron("idle", "Pacific/Chatham")
	s.awaitCron("over", `"Stopped"`)
	s.awaitCron("paused", "last-missed")
	s.awaitCron("refused", "SubmissionError")

	inOrder(s.T, s.succeeds("cron", "list"), "NAME STATUS SCHEDULES TIMEZONE NEXT RUN LAST RUN RESULT ACTIVE MESSAGE\n",
		"busy Active @every 1s Pacific/Chatham in ", " ago Running 1 missed ", "\nover Stopped ", " ago Failed 0 cronworkflow.failed > 0\n",
		"paused Suspended ", `low tide\x1b[2J`, "\ntypo Invalid ", "\nwrong Invalid ", "\nzombie Active @yearly UTC ", "no controller")
	inOrder(s.T, s.succeeds("cron", "why", "--all"),
		"busy runs next at ", "is Running: waits for approval", "concurrencyPolicy is Forbid", "tiphys cron backfill -n "+s.namespace+" busy --start ",
		"idle runs next at ", "-01-01T00:00:00+13:45 (in ", "has not run", "declines the next slot: 1 == 2",
		"over was stopped by its stopStrategy", "ended as Failed: step load failed: ", "tiphys why -n "+s.namespace+" over-",
		`paused is suspended: low tide\x1b[2J.`, "the CronWorkflow was suspended", "tiphys cron resume -n "+s.namespace+" paused\n",
		"It could start no workflow for ", "spec.when: ",
		"typo starts nothing until this is mended: spec.schedules[0]",
		"wrong starts nothing until this is mended: spec.schedules",
		"No controller has started the slot of zombie", `instanceID is "other"`)
	inOrder(s.T, s.succeeds("cron", "get", "busy"), "POLICY Forbid\n", "NEXT RUNS ", "LAST RUN ", "RUNS 1 active", "MISSED ", "● busy-", "waits for approval")
	inOrder(s.T, s.succeeds("cron", "list", "-A", "-l", workflow.LabelInstanceID, "-o", "name"), "cronworkflow.argoproj.io/zombie\n")
	inOrder(s.T, s.succeeds("cron", "get", "idle", "-o", "jsonpath={.kind}"), "CronWorkflow\n")
	inOrder(s.T, s.fails("cron", "get", "bussy"), `did you mean "busy"?`)
	inOrder(s.T, s.fails("cron", "backfill", "typo", "--start", "2026-01-01"), "typo: spec.schedules[0]")
	inOrder(s.T, s.fails("why", "cwf/busy"), "cron why")
	inOrder(s.T, s.fails("cron", "delete", "busy"), "kubectl delete cwf")
	for _, verb := range []string{"why", "resume"} {
		complete := command(s.T, "", "__complete", "cron", verb, "--kubeconfig", s.kubeconfig, "-n", s.namespace, "bu")
		inOrder(s.T, complete.start().exits(0).stdout.String(), "busy\n:")
	}
	for _, name := range []string{"busy", "refused"} { // They would write each second.
		s.succeeds("cron", "suspend", name)
	}
}

// yearly has its slots long before any test runs, and no live one to get in the way.
const yearly = `schedules: ["0 0 1 1 *"], timezone: UTC`

func backfillOnce(s *site) {
	s.schedule("c", `schedules: ["30 2 28-30 3 *"], timezone: Europe/Berlin, successfulJobsHistoryLimit: 0`, endsAtOnce)
	backfill := func(args ...string) *process {
		return s.start(append([]string{"cron", "backfill", "c", "--start", "2026-03-28"}, args...)...).exits(0)
	}
	inOrder(s.T, backfill("--end", "2026-03-30", "--dry-run").stdout.String(),
		"2026-03-28T02:30:00+01:00  c-1774661400  to run\n", "2026-03-29T03:00:00+02:00  c-1774746000  to run\n", "2026-03-30T02:30:00+02:00")
	inOrder(s.T, backfill("--end", "2026-03-29").stdout.String(), "c-1774661400 created", "c-1774661400 Succeeded", "c-1774746000 created")
	s.awaitCount(0)
	inOrder(s.T, backfill("--end", "2026-03-30").stderr.String(), "1 to run\n", "2 skipped: has run\n", "1 succeeded, 0 failed")
	s.awaitCount(0)
	inOrder(s.T, backfill("--end", "2026-03-28", "--rerun").stdout.String(), "c-1774661400 Succeeded")
	if cron := s.awaitCron("c", `"succeeded":4`); cron.Status.LastScheduledTime != nil {
		s.Errorf("lastScheduledTime has moved to %s", cron.Status.LastScheduledTime)
	}
	inOrder(s.T, s.fails("cron", "backfill", "c", "--start", "2026-04-01", "--end", "2026-05-01"), "no slot from 2026-04-01T00:00:00+02:00")
	named := s.start("submit", "--from", "cronworkflow/c", "--scheduled-time", "2025-03-28T02:30", "--name", "mine", "--dry-run")
	inOrder(s.T, named.exits(0).stderr.String(), "makes up none")

	s.schedule("bad", yearly+", failedJobsHistoryLimit: 0", `[{name: main, suspend: {duration: "{{workflow.name}}"}}]`)
	period := []string{"cron", "backfill", "bad", "--start", "2020-01-01", "--end", "2020-01-01"}
	s.start(period...).exits(1)
	s.awaitCount(0)
	inOrder(s.T, s.start(period...).exits(1).stderr.String(), "1 skipped: has run", "what failed earlier: tiphys retry", "bad-1577836800")
}

func backfillGoesOn(s *site) {
	s.schedule("c", yearly, waits)
	args := []string{"cron", "backfill", "c", "--start", "2020-01-01", "--end", "2023-01-01", "--parallelism", "2"}
	first := s.start(args...).awaitOutput("c-1577836800: waits for approval").awaitOutput("c-1609459200: waits for approval")
	inOrder(s.T, first.signal(syscall.SIGINT).exits(130).stderr.String(), "2 not started", "run the same command again")

	second := s.start(args...).awaitNote("2 already running")
	s.succeeds("approve", "c-1577836800")
	second.awaitOutput("c-1640995200: waits for approval")
	s.succeeds("reject", "c-1609459200")
	second.awaitNote("To see why")
	s.succeeds("approve", "c-1640995200")
	inOrder(s.T, second.exits(1).stderr.String(), "2 succeeded, 1 failed, 1 not started")

	third := s.start(args...).awaitOutput("c-1672531200: waits for approval")
	s.succeeds("approve", "c-1672531200")
	inOrder(s.T, third.exits(1).stderr.String(), "tiphys retry -n "+s.namespace+" c-1609459200\n", "1 succeeded, 0 failed, 0 not started")
}

func backfillBesideALiveRun(s *site) {
	s.schedule("c", yearly+", concurrencyPolicy: Replace", waits)
	s.succeeds("submit", "--from", "cron/c", "--name", "live")
	args := []string{"cron", "backfill", "c", "--start", "2020-01-01", "--end", "2020-01-01"}
	inOrder(s.T, s.fails(append(args, "--parallelism", "2")...), "concurrencyPolicy is Replace, so its slots run one at a time")

	s.store(workflow.TemplateKind, "deploy", `{entrypoint: main, templates: `+waits+`, workflowMetadata: {annotations: {`+
		workflow.AnnotationConcurrencyGroup+`: g, `+workflow.AnnotationConcurrencyPolicy+`: skip}}}`)
	s.store(workflow.CronKind, "grouped", "{"+yearly+", workflowSpec: {workflowTemplateRef: {name: deploy}}}")
	inOrder(s.T, s.fails("cron", "backfill", "grouped", "--start", "2020-01-01", "--parallelism", "2"), "concurrency-policy is skip, so its")

	p := s.start(args...).awaitNote("Waiting for live")
	s.await("live", workflow.Running)
	s.awaitCount(1)
	s.succeeds("approve", "live")
	p.awaitOutput("waits for approval")
	s.succeeds("approve", "c-1577836800")
	inOrder(s.T, p.exits(0).stderr.String(), "a live slot that comes during a run terminates that run")
	s.await("live", workflow.Succeeded)
}

// The slots that the controller has run are gone from the history, and one suspension lies between them.
func backfillWhatWasMissed(s *site) {
	s.schedule("c", `schedules: ["@every 1s"], successfulJobsHistoryLimit: 0`, endsAtOnce)
	s.awaitCron("c", "spans")
	s.succeeds("cron", "suspend", "c")
	s.awaitCron("c", "last-missed")
	s.awaitCount(0)
	before := s.awaitCron("c", `"active":null`)
	seconds, err := strconv.ParseInt(submatches(s.T, `(\d+)\]\]`, before.Annotations[schedule.AnnotationRecord])[0], 10, 64)
	must(s.T, err)
	last, missed := time.Unix(seconds, 0), time.Unix(seconds+2, 0)
	eventually(s.T, "two slots have passed", func() bool { return time.Now().After(missed) })

	p := s.start("cron", "backfill", "c", "--start", last.Format(time.RFC3339), "--end", missed.Format(time.RFC3339)).exits(0)
	inOrder(s.T, p.stderr.String(), "2 to run\n", "1 skipped: has run\n", "is suspended", "2 succeeded")
	after := s.awaitCron("c", fmt.Sprintf(`"succeeded":%d`, before.Status.Succeeded+2))
	if !after.Status.LastScheduledTime.Equal(before.Status.LastScheduledTime) {
		s.Errorf("lastScheduledTime has moved from %s to %s", before.Status.LastScheduledTime, after.Status.LastScheduledTime)
	}
}

func submitForASlot(s *site) {
	s.schedule("c", `schedules: ["0 0 1 1 *"], timezone: Asia/Tokyo`,
		`[{name: main, container: {image: busybox, command: [echo, "for {{workflow.scheduledTime}}"]}}]`)
	s.awaitCron("c", "Pacific/Chatham")
	submit := func(at string, args ...string) *process {
		return s.start(append([]string{"submit", "--from", "cron/c", "--scheduled-time", at}, args...)...).exits(0)
	}
	inOrder(s.T, submit("2020-01-01", "--log").stdout.String(), "/c-1577804400 created", "for 2020-01-01T04:45:00+13:45\n")
	s.awaitCron("c", "1577804400,")
	inOrder(s.T, submit("2020-01-01").stderr.String(), "gets another")
	inOrder(s.T, submit("2020-01-02").stderr.String(), "2020-01-02T00:00:00+09:00 is no past slot of c")
	s.awaitCount(3)
	inOrder(s.T, s.start("cron", "backfill", "c", "--start", "2020-01-01", "--end", "2020-12-31").exits(0).stderr.String(), "1 skipped")

	file := fileWith(s.T, manifestOf(shellSpec("echo {{workflow.scheduledTime}}")))
	inOrder(s.T, s.succeeds("submit", file, "--scheduled-time", "2020-01-01T00:00:00+01:00", "--log"), "| 2020-01-01T00:00:00+01:00\n")
	inOrder(s.T, s.fails("submit", file, "--scheduled-time", "2020-01-01"), "only a CronWorkflow supplies a zone")
}
