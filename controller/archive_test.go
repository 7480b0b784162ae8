package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/tiphys-io/tiphys/controller/internal/archive"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	noTTL = "\n  ttlStrategy: {secondsAfterCompletion: 0}"
	// instant needs no pod.
	instant = "\nspec: {" + endsAtOnce + "}"
)

func (w *world) awaitArchived(name string) (wf *workflow.Workflow) {
	w.Helper()
	w.await(name+" to be archived", func() bool {
		wf = w.get(name)
		return wf.Status.Phase.Finished() && !workflow.AwaitsArchive(&wf.ObjectMeta)
	})
	return wf
}

func TestRunIsRecordedWhole(t *testing.T) {
	t.Parallel()
	onEveryDatabase(t, func(w *world, b *backend) {
		w.configure(b.archiving())
		c := b.start(offloadingAll)
		w.submit("wf", heavy(threeSteps))
		w.drive("wf")
		live, record := w.awaitArchived("wf"), c.record("wf")
		if record.UID != live.UID || record.Status.Phase != workflow.Succeeded || len(record.Status.Nodes) != 7 || record.Finalizers != nil {
			w.Errorf("the record has %+v, and %d nodes", record.ObjectMeta, len(record.Status.Nodes))
		}
		if label := live.Labels[workflow.LabelArchiving]; (label == "Archived") != (b.database != nil) {
			w.Errorf("the label is %q, and Argo's server hides what is Archived", label)
		}
		b.await("select value from argo_archived_workflows_labels where name = '"+workflow.LabelArchiving+"'", "Persisted")
	})
}

func TestRetryReplacesTheRecord(t *testing.T) {
	t.Parallel()
	onEveryDatabase(t, func(w *world, b *backend) {
		w.configure(b.archiving())
		b.start()
		w.submit("wf", oneStep)
		w.exit(w.awaitPods("wf", 1)[0].Name, 1)
		w.awaitArchived("wf")
		b.await(recordEnds, "wf=Failed")
		w.retryByHand()
		w.drive("wf")
		b.await(recordEnds, "wf=Succeeded")
	})
}

func TestNothingIsDeletedBeforeItsRecord(t *testing.T) {
	t.Parallel()
	onEveryDatabase(t, func(w *world, b *backend) {
		settings := b.archiving()
		settings["retentionPolicy"] = "{failed: 1}"
		w.configure(settings)
		first := b.start()
		mend := b.fail()

		w.submit("ttl", oneStep+noTTL)
		w.drive("ttl")
		for _, name := range []string{"retained-1", "retained-2"} {
			w.submit(name, oneStep)
			w.exit(w.awaitPods(name, 1)[0].Name, 1)
			w.ends(name, workflow.Failed)
		}
		w.schedule(`schedules: ["0 0 1 1 *"], successfulJobsHistoryLimit: 0, workflowSpec: {` + endsAtOnce + "}")
		w.submitOwned("scheduled", endsAtOnce)
		w.ends("scheduled", workflow.Succeeded)
		w.submit("deleted", threeSteps)
		w.awaitPods("deleted", 1)
		w.remove("deleted")
		first.awaitMetric("archive_backlog", "", 5)
		if b.database != nil { // a file that is locked is only slow
			first.awaitDatabases(false)
			w.await("the deleted workflow's pod to be stopped", func() bool { return len(w.podsOf("deleted")) == 0 })
			first.stop()
			w.start()
		}
		w.awaitWorkflowNames("deleted", "retained-1", "retained-2", "scheduled", "ttl")

		mend()
		w.awaitWorkflowNames("retained-2")
		b.await(recordEnds, "deleted=Failed retained-1=Failed retained-2=Failed scheduled=Succeeded ttl=Succeeded")
	})
}

func TestDeletedWhileItRunsIsRecordedWithItsSteps(t *testing.T) {
	t.Parallel()
	onEveryDatabase(t, func(w *world, b *backend) {
		w.configure(b.archiving())
		c := b.start()
		w.submit("wf", threeSteps)
		w.exit(w.stepPod("a"), 0)
		w.stepPod("b")
		w.remove("wf")
		w.awaitWorkflowNames()
		record := c.record("wf")
		phases := map[string]workflow.Phase{}
		for _, node := range record.Status.Nodes {
			phases[node.DisplayName] = node.Phase
		}
		if phases["a"] != workflow.Succeeded || phases["b"] != workflow.Failed || !strings.Contains(record.Status.Message, "deleted") {
			w.Errorf("the record says %q, of the nodes %v", record.Status.Message, phases)
		}

		w.submit("stripped", oneStep)
		w.awaitPods("stripped", 1)
		w.patch("stripped", `{"metadata":{"finalizers":null}}`)
		w.remove("stripped")
		b.await(recordEnds, "stripped=Failed wf=Failed")
	})
}

func TestRecordsExpire(t *testing.T) {
	t.Parallel()
	onEveryDatabase(t, func(w *world, b *backend) {
		w.configure(b.archiving("archiveTTL: 30d"))
		c := b.start()
		w.submit("recent", instant)
		w.awaitArchived("recent")
		const old = 1100 // more than two batches
		var rows []string
		for i := range old {
			rows = append(rows, fmt.Sprintf("('%d', 'old', 'Failed', '%s', '{}', '2020-01-01 00:00:00', 'default', '')", i, w.namespace))
		}
		rows = append(rows, "('x', 'elsewhere', 'Failed', 'n', '{}', '2020-01-01 00:00:00', 'another cluster', '')")
		b.execute("insert into argo_archived_workflows (uid, name, phase, namespace, workflow, finishedat, clustername, instanceid) values " +
			strings.Join(rows, ","))
		c.stop()
		b.start().awaitMetric("archive_expired_total", "", old)
		b.await(recordNames, "elsewhere recent")
	})
}

func TestEstimateComesFromTheArchive(t *testing.T) {
	t.Parallel()
	onEveryDatabase(t, func(w *world, b *backend) {
		w.configure(b.archiving())
		c := b.start()
		start, labels := time.Now().Add(-time.Hour).Truncate(time.Second), map[string]string{workflow.LabelTemplate: "nightly"}
		w.must(c.databases.Archive().Put(w.Context(), &database.Record{
			UID: "last", Namespace: w.namespace, Name: "last", Phase: "Succeeded", Labels: labels, JSON: []byte("{}"),
			CreatedAt: start, StartedAt: start, FinishedAt: start.Add(42 * time.Second),
		}))
		// The archive is asked with little patience, so a busy machine may need more than one origin.
		attempt := 0
		w.await("an estimate", func() bool {
			attempt++
			name := fmt.Sprint("nightly-", attempt)
			b.execute("update argo_archived_workflows_labels set value = '" + name + "' where uid = 'last'")
			w.add("Workflow", fmt.Sprintf("{name: %s, labels: {%s: %[1]s}}", name, workflow.LabelTemplate), oneStep)
			w.awaitPods(name, 1)
			return w.get(name).Status.EstimatedDuration == 42
		})
	})
}

func TestOnlySelectedWorkflowsAreArchived(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		w.configure(b.archiving("archiveLabelSelector: {matchLabels: {" + workflow.LabelPhase + ": Failed}}"))
		b.start()
		w.submit("good", oneStep+noTTL)
		w.submit("bad", oneStep+noTTL)
		w.exit(w.awaitPods("good", 1)[0].Name, 0)
		w.exit(w.awaitPods("bad", 1)[0].Name, 1)
		w.awaitWorkflowNames()
		b.await(recordNames, "bad")
	})
}

func TestArgosBacklogIsArchived(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		w.plantEnded("pending", workflow.Error, workflow.LabelArchiving+": Pending", "ttlStrategy: {secondsAfterCompletion: 60}", "")
		w.configure(b.archiving())
		b.start()
		w.awaitWorkflowNames()
		b.await(recordEnds, "pending=Error")
	})
}

func TestSilentDatabaseHoldsNoWorkflowUp(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		w.configure(b.archiving())
		b.start(func(o *Options) { o.WorkflowWorkers = 1 })
		b.network.Freeze()
		for _, name := range []string{"a", "b", "c"} {
			w.submit(name, threeSteps)
			w.drive(name)
		}
		w.await("the pods to be released", func() bool { return !slices.ContainsFunc(w.podsOf("c"), held) })
		b.network.Mend()
		b.await(recordNames, "a b c")
	})
}

func TestKilledDatabaseWithANewPasswordNeedsNoRestart(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		server, database := dbtest.Alone(t, kind)
		w := worldOn(t, sharedPlane)
		b := w.use(database)
		w.configure(b.archiving())
		c := b.start()
		w.submit("before", instant)
		w.awaitArchived("before")

		w.must(database.Rotate(t.Context()))
		server.Kill()
		w.submit("during", instant)
		w.ends("during", workflow.Succeeded)
		w.must(server.Restart(t.Context()))
		c.awaitDatabases(false)
		w.storeSecret(database)
		w.awaitArchived("during")
		c.record("before")
		c.record("during")
	})
}

func TestTurningTheArchiveOffFreesItsWorkflows(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		w.configure(b.archiving())
		b.start()
		b.fail()
		w.submit("wf", instant)
		w.ends("wf", workflow.Succeeded)
		w.must(w.workflows.Delete(w.Context(), "wf", metav1.DeleteOptions{}))
		w.awaitWorkflowNames("wf")
		w.configure(nil)
		w.awaitWorkflowNames()
	})
}

func TestLogIsSavedBeforePodGC(t *testing.T) {
	w := newWorld(t)
	c := w.useHistory().start(func(o *Options) { o.History.LogSize = 16 })
	w.submit("wf", oneStep+noTTL+"\n  podGC: {strategy: OnPodCompletion}")
	w.run()
	uid := string(w.get("wf").UID)
	w.exit("wf", 0)
	w.ends("wf", workflow.Succeeded)
	c.awaitLog("saving the pod's logs") // its kubelet cannot be reached
	if !held(*w.rootPod()) || w.get("wf").DeletionTimestamp != nil {
		t.Fatal("the pod or its workflow was let go before the log was read")
	}

	w.setLog("the first line\nsecond\nthird\n")
	w.awaitWorkflowNames()
	logs, err := c.History().Logs(t.Context(), storeapi.Scope{Namespace: w.namespace}, uid, "wf")
	w.must(err)
	if len(logs) != 1 || string(logs[0].Data) != "second\nthird\n" || !logs[0].Truncated {
		t.Errorf("kept %+v", logs)
	}

	recreated := storeapi.Scope{Namespace: w.namespace, Since: time.Now().Add(time.Minute)}
	logs, err = c.History().Logs(t.Context(), recreated, uid, "wf")
	w.must(err)
	if record, _ := c.History().Workflow(t.Context(), recreated, string(c.record("wf").UID)); len(logs) > 0 || record != nil {
		t.Errorf("a later namespace of that name reads the logs %+v and the record %.50s", logs, record)
	}
}

// noArtifacts is a store that has none.
type noArtifacts struct{ Store }

func (noArtifacts) DeleteMarked(context.Context, string, string, string, func(string) bool) error {
	return nil
}

func TestRecordStaysWhileItsRunOrAnHeirDoes(t *testing.T) {
	t.Parallel()
	onEveryDatabase(t, func(w *world, b *backend) {
		w.configure(b.archiving("archiveTTL: 30d"))
		c := b.start()
		// Records expire only by the test's clock: the controller's own sweeps have no store, and so ignore heirs.
		longAgo, later := time.Now().Add(-20*24*time.Hour), time.Now().Add(20*24*time.Hour)
		for _, name := range []string{"retried", "reused", "repeated"} {
			w.must(c.databases.Archive().Put(w.Context(), &database.Record{
				UID: name, Namespace: w.namespace, Name: name, Phase: "Failed", JSON: []byte("{}"), FinishedAt: time.Now(),
			}))
		}
		const manifest = "kind: Workflow\nmetadata: {finalizers: [%s], %s}\nspec: {}\nstatus: {phase: Succeeded, nodes: {%s}}"
		end := func(metadata, nodes string) {
			w.postYAML(w.path(), fmt.Sprintf(manifest, workflow.ArchiveFinalizer, metadata, nodes))
		}
		completed := workflow.LabelCompleted + `: "true"`
		end("name: retry, labels: {"+completed+"}, annotations: {"+workflow.AnnotationRetriedFrom+": retried}", "")
		end("name: memoized, labels: {"+completed+", "+workflow.LabelResubmittedFrom+": reused}",
			"a: {id: a, name: a, type: Skipped, phase: Skipped, message: 'original pod: reused-1'}")
		end("name: plain, labels: {"+completed+", "+workflow.LabelResubmittedFrom+": repeated}", "")
		end("name: live, labels: {"+completed+"}", "")
		for _, name := range []string{"retry", "memoized", "plain"} {
			w.remove(name)
		}
		w.awaitWorkflowNames("live")
		w.awaitArchived("live")
		w.await("the cache", func() bool { return len(c.informers.workflows.GetStore().List()) == 1 })

		expiry := archive.Expiry{
			Databases: c.databases, Workflows: c.informers.workflows.GetStore(),
			Store: noArtifacts{}, Metrics: c.metrics, Clock: clocktesting.NewFakeClock(later),
		}
		age := func(names string) {
			b.execute("update argo_archived_workflows set finishedat = '" + longAgo.Format(time.DateTime) + "' where name in (" + names + ")")
			w.must(errors.Join(expiry.Sweep(w.Context()), expiry.Sweep(w.Context())))
		}
		age("'retried', 'reused', 'repeated', 'live'")
		b.await(recordNames, "live memoized plain retried retry reused")
		age("'retry', 'memoized'")
		b.await(recordNames, "live plain")
	})
}

func TestEstimateComesFromARunThatEndsAfterTheArchiveHadNone(t *testing.T) {
	w := newWorld(t)
	c := w.useHistory().start()
	origin := workflow.LabelTemplate + ": nightly"
	w.add("Workflow", "{name: first, labels: {"+origin+"}}", oneStep)
	w.awaitPods("first", 1)
	w.plantEnded("ended", workflow.Succeeded, origin, "", fmt.Sprintf("startedAt: %q", time.Now().Add(-2*time.Hour).Format(time.RFC3339)))
	w.await("the cache", func() bool { return len(c.informers.workflows.GetStore().List()) == 2 })
	w.add("Workflow", "{name: second, labels: {"+origin+"}}", oneStep)
	w.awaitPods("second", 1)
	if w.get("second").Status.EstimatedDuration == 0 {
		t.Error("it has no estimate")
	}
}
