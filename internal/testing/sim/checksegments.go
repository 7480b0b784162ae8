package sim

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

// direct serves a call at once, with no scheduler and no faults.
type direct struct{ api *kube.Server }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	parsed, err := kube.Read(request)
	if err != nil {
		return nil, err
	}
	response, _ := d.api.Serve(parsed) // the error is in the reply
	return response, nil
}

func directClient(api *kube.Server) offload.Client {
	config := metadata.ConfigFor(&rest.Config{Host: "http://127.0.0.1", Transport: direct{api}, QPS: -1})
	client, err := rest.UnversionedRESTClientFor(config)
	utilruntime.Must(err)
	return offload.Client{API: client}
}

// readStatus reads a workflow's new status as a client would, so each segment that it names must exist by now.
func (c *checker) readStatus(w *workflowRecord) {
	status := &workflow.Status{}
	w.status = status
	err := json.Unmarshal(w.object.Status, status)
	if err == nil {
		err = status.Expand()
	}
	if err != nil {
		c.fail(sound, "the status of %s cannot be read: %v", w.object.Name, err)
	}
	if status.OffloadNodeStatusVersion == "" {
		w.offloaded = offload.Loaded{}
		return
	}
	c.counts[offloadedWrites]++
	w.offloaded, err = c.segments.Load(context.Background(), &w.object.ObjectMeta, status.OffloadNodeStatusVersion, w.offloaded)
	if err != nil {
		c.fail(nodesFinal, "the nodes of %s are lost: %v", w.object.Name, err)
	}
	status.Nodes, status.OffloadNodeStatusVersion = w.offloaded.Nodes, ""
}

// offloadEdit stores a client's edit of offloaded nodes as the CLI does.
func (w *workflowRecord) offloadEdit(status *workflow.Status) error {
	if w.offloaded.Log == nil || len(status.Nodes) == 0 {
		return nil
	}
	log, err := w.offloaded.Log.Append(w.offloaded.Nodes, status.Nodes, nil)
	if err == nil {
		status.Nodes, status.OffloadNodeStatusVersion = nil, log.Reference()
	}
	return err
}

func (c *checker) segmentChanged(change kube.Change) {
	if change.After != nil {
		return
	}
	c.counts[segmentsDeleted]++
	if c.needed(change.Before) {
		c.fail(nodesFinal, "segment %s is deleted, although its workflow names it", change.Before.Name)
	}
}

// needed reports whether a stored workflow names a segment.
func (c *checker) needed(segment *kube.Object) bool {
	wf := c.api.Get(kube.Key{Resource: kube.Workflows, Namespace: segment.Namespace, Name: offload.WorkflowOf(segment.Name)})
	if wf == nil {
		return false
	}
	names, _ := offload.Referenced(wf.Name, gjson.GetBytes(wf.Status, offload.Field).Str) // readStatus reports the error
	return slices.Contains(names, segment.Name)
}
