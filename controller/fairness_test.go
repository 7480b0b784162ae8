package controller

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/kube/injection"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const fewWorkers = 4

// tenants are the namespaces of one controller. Its instance ID keeps it from the workflows of other tests.
type tenants struct {
	*instance
	// hung counts the calls that have got no answer.
	hung atomic.Int32
}

func startTenants(t *testing.T, changes ...func(*Options)) *tenants {
	w := newWorld(t)
	w.configure(map[string]string{"instanceID": w.namespace})
	return &tenants{instance: w.start(append(changes, func(o *Options) {
		o.ManagedNamespace, o.WorkflowWorkers, o.PodCleanupWorkers = "", fewWorkers, fewWorkers
	})...)}
}

func (c *tenants) submit(w *world, name, body string) {
	w.Helper()
	w.submit(fmt.Sprintf("%s, labels: {%s: %s}", name, workflow.LabelInstanceID, c.world.namespace), body)
}

// hangIf never answers the calls of a kind whose path has one of the parts.
func (c *tenants) hangIf(kind string, parts ...string) {
	c.inject(kind, func(request *http.Request, send sender) (*http.Response, error) {
		for _, part := range parts {
			if strings.Contains(request.URL.Path, part) {
				c.hung.Add(1)
				return hang(request, send)
			}
		}
		return send()
	})
}

func (c *tenants) awaitHung(count int) {
	c.world.Helper()
	c.world.await(fmt.Sprintf("%d hung calls", count), func() bool { return int(c.hung.Load()) >= count })
}

// runsThrough takes a workflow from its submission to the release of its pods.
func (c *tenants) runsThrough(w *world) {
	w.Helper()
	c.submit(w, "wf", loopOf(3))
	for _, pod := range w.awaitPods("wf", 3) {
		w.exit(pod.Name, 0)
	}
	w.ends("wf", workflow.Succeeded)
	w.awaitRelease()
}

func TestNamespacesWhoseCallsHangDelayNoOther(t *testing.T) {
	t.Parallel()
	const withClaim = oneStep + `
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`
	for name, test := range map[string]struct {
		kind, body string
		dryRuns    bool
	}{
		"one pod":   {kind: "POST pods", body: oneStep},
		"wide":      {kind: "POST pods", body: loopOf(20)},
		"dry runs":  {kind: "POST pods", body: oneStep, dryRuns: true},
		"workflows": {kind: "PUT workflows", body: oneStep},
		"claims":    {kind: "POST persistentvolumeclaims", body: withClaim},
	} {
		t.Run(name, func(t *testing.T) {
			c := startTenants(t, func(o *Options) {
				if test.dryRuns {
					o.Injection = injection.NewDetector()
				}
			})
			stuck := []*world{worldOn(t, sharedPlane), worldOn(t, sharedPlane)}
			c.hangIf(test.kind, "/"+stuck[0].namespace+"/", "/"+stuck[1].namespace+"/")
			busy := func() int {
				return c.metric("queue_latency_seconds", "workflow") - c.metric("queue_work_duration_seconds", "workflow")
			}
			for n, w := range stuck {
				for i := range 2 * fewWorkers {
					c.submit(w, fmt.Sprint("stuck-", i), test.body)
				}
				// The first has every worker while it is alone, and the second gets its half on top.
				w.await("the namespace to take its workers", func() bool { return busy() == fewWorkers+n*fewWorkers/2 })
			}
			c.runsThrough(c.world)
		})
	}
}

func TestAWorkflowWhoseReleasesHangDelaysNoOtherOfItsNamespace(t *testing.T) {
	c := startTenants(t)
	w := c.world
	c.hangIf("PATCH pods", "/pods/stuck-")
	c.submit(w, "stuck", loopOf(3*fewWorkers))
	for _, pod := range w.awaitPods("stuck", 3*fewWorkers) {
		w.exit(pod.Name, 0)
	}
	c.awaitHung(fewWorkers)
	c.runsThrough(w)
}

func TestAWideWorkflowSendsFewCreatesThatGetNoAnswer(t *testing.T) {
	c := startTenants(t)
	w := worldOn(t, sharedPlane)
	c.hangIf("POST pods", "/"+w.namespace+"/")
	c.submit(w, "stuck", loopOf(20))
	c.awaitHung(fair.MinWindow)
	c.runsThrough(c.world)
	if hung := c.hung.Load(); hung != fair.MinWindow {
		t.Errorf("%d creates are in flight, want %d", hung, fair.MinWindow)
	}
}

func TestLargeWorkflowsAreReadAFewAtATimeAndDelayNoSmallOne(t *testing.T) {
	const large, atOnce, workers = 12, 4, 8
	w := newWorld(t)
	options := func(o *Options) { o.MaxWorkflowSize, o.WorkflowWorkers = 4<<10, workers }
	first := w.start(options)
	for i := range large {
		name := fmt.Sprint("large-", i)
		w.submit(name, bulky("x", 200, ""))
		w.await("the nodes of "+name+" to be offloaded", func() bool { return strings.Contains(w.raw(name), offload.Field) })
	}
	first.stop()

	c := &tenants{instance: w.prepare(options)}
	c.hangIf("GET "+offload.Resource.Resource, "/")
	c.launch()
	c.awaitHung(atOnce)
	w.submit("wf", oneStep)
	w.drive("wf")
	if reading := c.hung.Load(); reading != atOnce {
		t.Errorf("%d large workflows are being read, want %d", reading, atOnce)
	}
}

func TestARegistryThatHangsDelaysNoOther(t *testing.T) {
	const images = 20
	needsLookup := func(count int, image string) string {
		return fmt.Sprintf(`
spec:
  entrypoint: main
  templates:
  - name: main
    steps: [[{name: item, template: work, withSequence: {count: "%d"}, arguments: {parameters: [{name: tag, value: "{{item}}"}]}}]]
  - name: work
    inputs: {parameters: [{name: tag}]}
    container: {image: "%s:{{inputs.parameters.tag}}"}
    outputs: {parameters: [{name: out, valueFrom: {path: /out}}]}`, count, image)
	}
	var hung atomic.Int32
	c := startTenants(t, func(o *Options) {
		o.ResolveEntrypoint = func(ctx context.Context, _ string, need facts.EntrypointNeed) facts.Entrypoint {
			if strings.HasPrefix(need.Image, "slow.invalid/") {
				hung.Add(1)
				<-ctx.Done()
			}
			return facts.Entrypoint{Cmd: []string{"true"}}
		}
	})
	c.submit(c.world, "stuck", needsLookup(images, "slow.invalid/image"))
	c.world.await("the lookups to take every slot", func() bool { return hung.Load() == 16 })
	c.submit(c.world, "wf", needsLookup(1, "quick.invalid/image"))
	c.world.awaitPods("wf", 1)
}
