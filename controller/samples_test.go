package controller

import (
	"fmt"
	"strings"
	"testing"
)

func TestCustomMetricsCountOnceAndBadOnesAreRefused(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("PUT workflows", everyOther(unavailable))
	w.submit("wf", threeSteps+`
    metrics:
      prometheus:
      - {name: steps, help: Steps., labels: [{key: status, value: "{{status}}"}], counter: {value: "2"}}
      - {name: is_leader, help: Taken., gauge: {value: "7"}}
      - {name: sizes, help: Sizes., histogram: {value: "3", buckets: [5, 1]}}`)
	w.drive("wf")
	c.awaitSeries(`argo_workflows_steps{status="Succeeded"} 6`, `argo_workflows_sizes_bucket{le="5"} 3`, "argo_workflows_is_leader 1")
	w.awaitEvent("MetricsError", "is_leader")
}

func TestRealtimeGaugeOutlivesARestartButNotItsWorkflow(t *testing.T) {
	w := newWorld(t)
	first := w.start()
	w.submit("wf", oneStep+`
  metrics: {prometheus: [{name: age, help: Age., gauge: {realtime: true, value: "{{workflow.duration}}"}}]}`)
	first.awaitSeries("argo_workflows_age ")
	first.stop()
	second := w.start()
	second.awaitSeries("argo_workflows_age ")
	w.remove("wf")
	w.await("the gauge to go", func() bool { return !strings.Contains(second.scrape(), "argo_workflows_age") })
}

func TestArgosMetricsDescribeTheWork(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("done", oneStep)
	w.drive("done")
	w.submit("active", oneStep)
	c.awaitSeries(
		`argo_workflows_gauge{phase="Succeeded"} 1`, `argo_workflows_gauge{phase="Running"} 1`, `argo_workflows_gauge{phase="Pending"} 0`,
		`argo_workflows_pods_gauge{phase="Pending"} 1`,
		fmt.Sprintf(`argo_workflows_total_count{namespace=%q,phase="Running"} 2`, w.namespace),
		fmt.Sprintf(`argo_workflows_pods_total_count{namespace=%q,phase="Succeeded"} 1`, w.namespace),
		`argo_workflows_k8s_request_total{kind="pods",status_code="201",verb="Create"} 2`,
		`argo_workflows_queue_depth_gauge{queue_name="workflow_queue"} 0`,
		`argo_workflows_workers_busy_count{worker_type="workflow_queue"} 0`,
	)
}
