package housekeeping

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// scene starts as a pod that was released at second 100, of a running workflow with OnPodCompletion.
type scene struct {
	pod      corev1.Pod
	owner    *stored.Object
	settings config.Config
}

func TestVerdicts(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*scene)
		want   verdict
		second int64
	}{
		"the default delay":       {func(*scene) {}, remove, 105},
		"the config map's delay":  {func(s *scene) { s.settings.PodGCDeleteDelayDuration = &metav1.Duration{Duration: time.Minute} }, remove, 160},
		"the workflow's delay":    {func(s *scene) { s.owner.PodGC.DeleteDelayDuration = "0s" }, remove, 100},
		"only if it succeeded":    {func(s *scene) { s.owner.PodGC.Strategy = workflow.PodGCOnPodSuccess }, removeIfSucceeded, 105},
		"an unknown strategy":     {func(s *scene) { s.owner.PodGC.Strategy = "Always" }, keep, 0},
		"a policy that was taken": {func(s *scene) { s.owner.PodGC = nil }, keep, 0},
		"a cache from before the start": {
			func(s *scene) { s.owner.PodGC, s.owner.Labels = nil, nil }, undecided, 0,
		},
		"a selector that makes no sense": {func(s *scene) {
			s.owner.PodGC.LabelSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: "Near"}}}
		}, keep, 0},
		"a delay from the workflow's end": {func(s *scene) {
			s.owner.PodGC.Strategy = workflow.PodGCOnWorkflowCompletion
			s.owner.Summary = &stored.Summary{Phase: workflow.Error, FinishedAt: time.Unix(200, 0)}
		}, remove, 205},
		"a workflow that is being deleted": {func(s *scene) { s.owner.DeletionTimestamp = &metav1.Time{} }, undecided, 0},
		"a workflow of the same name":      {func(s *scene) { s.owner.UID = "later" }, undecided, 0},
		"an orphan":                        {func(s *scene) { s.owner, s.pod.OwnerReferences = nil, nil }, keep, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := &scene{owner: &stored.Object{PodGC: &workflow.PodGC{Strategy: workflow.PodGCOnPodCompletion}}}
			s.owner.UID, s.owner.Labels = "owner", map[string]string{workflow.LabelPhase: string(workflow.Running)}
			s.pod.Labels = map[string]string{workflow.LabelPodGC: "100000"}
			s.pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind, UID: "owner"}}
			test.change(s)
			if got, due := judge(&s.pod, s.owner, &s.settings); got != test.want || test.second != 0 && due.Unix() != test.second {
				t.Errorf("got the verdict %d for second %d, want %d for %d", got, due.Unix(), test.want, test.second)
			}
		})
	}
}
