package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/internal/cli/why"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestWhyNamesAQuota(t *testing.T) {
	if kubeconfig() == "" {
		t.Skip("the embedded cluster has no admission control")
	}
	for resourceName, test := range map[corev1.ResourceName]struct{ spec, subject, headline string }{
		corev1.ResourcePods: {`
  templates:
  - {name: main, steps: [[{name: each, template: work, withItems: [a, b]}]]}
  - {name: work, container: {image: busybox, command: ["true"]}}`,
			"Steps each(0:a) and each(1:b) wait for quota: ", "step each(0:a) and 1 more wait for quota"},
		corev1.ResourcePersistentVolumeClaims: {`
  volumeClaimTemplates: [{metadata: {name: work}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]
  templates: [{name: main, suspend: {duration: "0"}}]`,
			"wf waits for quota: ", "waits for quota"},
	} {
		t.Run(string(resourceName), func(t *testing.T) {
			h := start(t)
			quotas := h.kube.CoreV1().ResourceQuotas(h.namespace)
			_, err := quotas.Create(h.Context(), &corev1.ResourceQuota{
				ObjectMeta: metav1.ObjectMeta{Name: "rations"},
				Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{resourceName: resource.MustParse("0")}},
			}, metav1.CreateOptions{})
			h.must(err)
			h.eventually("the quota is in force", func() bool {
				quota, err := quotas.Get(h.Context(), "rations", metav1.GetOptions{})
				return err == nil && len(quota.Status.Used) > 0
			})
			h.submit(test.spec)
			wf := h.await("the headline is "+test.headline, func(wf *workflow.Workflow) bool { return headline.Of(wf).Text == test.headline })

			reasons := why.Explain(h.Context(), why.Cluster{Workflows: h.workflows.Objects, Core: h.kube.CoreV1()}, wf, time.Now())
			h.Log(reasons[0].Text)
			h.contains("the first reason", reasons[0].Text, test.subject)
			h.contains("the first reason", reasons[0].Text, "exceeded quota: rations, requested: "+string(resourceName)+"=1")
		})
	}
}

func TestKubectlShowsASuspension(t *testing.T) {
	h := start(t)
	h.schedule("\n  suspend: true\n  workflowSpec: {entrypoint: main, templates: [{name: main, suspend: {}}]}")
	h.submit("\n  suspend: true\n  templates: [{name: main, suspend: {}}]")
	const patch = `{"metadata": {"annotations": {"` + workflow.AnnotationSuspended + `": "low tide"}}}`
	h.must(h.workflows.Crons().Edit(h.Context(), "tide", []byte(patch)))
	h.patch(patch)

	for _, plural := range []string{workflow.CronResource, workflow.Resource} {
		request := h.workflows.API().Get().Namespace(h.namespace).Resource(plural)
		body, err := request.SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").DoRaw(h.Context())
		h.must(err)
		var table metav1.Table
		h.must(json.Unmarshal(body, &table))
		var cells []string
		for i, column := range table.ColumnDefinitions {
			cells = append(cells, fmt.Sprint(column.Name, "=", table.Rows[0].Cells[i]))
		}
		h.contains("the row of "+plural, strings.Join(cells, ", "), "Suspended=low tide, Spec.Suspend=true")
	}
}
