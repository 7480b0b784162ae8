package controller

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	offloadToRows = "nodeStatusOffLoad: true"
	rowVersions   = "select version from argo_workflows"
)

// rowOf reads the nodes of a workflow as Argo's server does.
func (b *backend) rowOf(name string) (nodes workflow.Nodes) {
	w := b.world
	w.Helper()
	var text string
	w.await("the row that "+name+" names", func() bool {
		wf := w.get(name)
		text = b.column(fmt.Sprintf("select nodes from argo_workflows where clustername = 'default' and uid = '%s' and version = '%s'",
			wf.UID, wf.Status.OffloadNodeStatusVersion))
		return text != ""
	})
	w.must(json.Unmarshal([]byte(text), &nodes))
	return nodes
}

func TestNodesGoToRowsThatAreCollected(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		w.configure(b.archiving(offloadToRows))
		c := b.start(offloadingAll)
		b.execute("insert into argo_workflows (clustername, namespace, uid, version, nodes) " +
			"values ('default', '" + w.namespace + "', 'of another instance', 'fnv:1', '{}')")
		w.submit("wf", heavy(threeSteps))
		version := w.drive("wf").Status.OffloadNodeStatusVersion
		if nodes := b.rowOf("wf"); len(nodes) != 7 || len(c.record("wf").Status.Nodes) != 7 || w.segments() != nil {
			w.Errorf("the row has %d nodes, beside the segments %v", len(nodes), w.segments())
		}
		b.await(rowVersions, "fnv:1 "+version)
		w.awaitArchived("wf")
		w.remove("wf")
		b.await(rowVersions, "fnv:1")
	})
}

func TestClientEditsOffloadedNodes(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		w.configure(b.archiving(offloadToRows))
		b.start(func(o *Options) { o.AlwaysOffload = true })
		w.submit("wf", "\nspec: {"+neverEnds+"}")
		nodes := b.rowOf("wf")
		nodes["wf"].Phase = workflow.Succeeded // as `argo resume` does through its server
		text, err := json.Marshal(nodes)
		w.must(err)
		b.execute(fmt.Sprintf("insert into argo_workflows (clustername, namespace, uid, version, nodes) "+
			"values ('default', '%s', '%s', 'fnv:2', '%s')", w.namespace, w.get("wf").UID, text))
		w.patch("wf", `{"status":{"offloadNodeStatusVersion":"fnv:2"}}`)
		w.ends("wf", workflow.Succeeded)
	})
}

func TestOutageOnlyDelaysAnOffloadedWorkflow(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		w.configure(b.archiving(offloadToRows))
		first := b.start(offloadingAll)
		w.submit("wf", heavy(threeSteps))
		pod := w.stepPod("a")
		mend := b.fail()
		w.exit(pod, 0)
		w.deletePod(pod)
		first.awaitDatabases(false)
		first.stop()

		second := w.start()
		w.submit("small", threeSteps)
		w.drive("small")
		if pods := w.podsOf("wf"); len(pods) != 1 || !held(pods[0]) {
			w.Fatal("the result was let go while it could not be stored")
		}
		mend()
		w.drive("wf")
		w.createdOnce(6, first, second)
	})
}
