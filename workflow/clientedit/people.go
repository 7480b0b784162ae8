package clientedit

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

// Argo's labels for who submitted a workflow, and who last acted on it and how. The first two have variants with a suffix.
// Clients write them, so they inform and prove nothing.
const (
	LabelCreator = "workflows.argoproj.io/creator"
	LabelActor   = "workflows.argoproj.io/actor"
	LabelAction  = "workflows.argoproj.io/action"
)

// AnnotationDecisions has a JSON list of Decisions. A label could hold only the last, and not every name.
const AnnotationDecisions = "tiphys.io/decisions"

// maxDecisions keeps a loop of approvals from filling the annotations.
const maxDecisions = 100

// A Decision is a person's approval or rejection of a suspend step.
type Decision struct {
	NodeID string `json:"node"`
	User   string `json:"user"`
}

// SetCreator names the submitter, or with "" nobody.
func SetCreator(labels *map[string]string, user string) { setPerson(labels, LabelCreator, user) }

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9._-]`)

func setPerson(labels *map[string]string, label, user string) {
	maps.DeleteFunc(*labels, func(key, _ string) bool { return key == label || strings.HasPrefix(key, label+"-") })
	set := func(key, text string) {
		text = notInLabel.ReplaceAllString(text, "-")
		if text = strings.Trim(text[max(0, len(text)-validation.LabelValueMaxLength):], "._-"); text != "" {
			lazymap.Set(labels, key, text)
		}
	}
	set(label, user)
	if name, domain, isEmail := strings.Cut(user, "@"); isEmail {
		set(label+"-email", name+".at."+domain)
	}
}

// RecordDecision names, in place, who has ended suspend steps in that phase.
func RecordDecision(wf *workflow.Workflow, ids []string, phase workflow.Phase, user string) {
	setPerson(&wf.Labels, LabelActor, user)
	delete(wf.Labels, LabelAction)
	decisions := slices.DeleteFunc(Decisions(wf), func(d Decision) bool { return slices.Contains(ids, d.NodeID) })
	if user != "" {
		action := "Stop" // which is how Argo's clients fail a step
		if phase == workflow.Succeeded {
			action = "Resume"
		}
		lazymap.Set(&wf.Labels, LabelAction, action)
		for _, id := range ids {
			decisions = append(decisions, Decision{NodeID: id, User: user})
		}
	}
	setDecisions(&wf.ObjectMeta, decisions[max(0, len(decisions)-maxDecisions):])
}

func setDecisions(meta *metav1.ObjectMeta, decisions []Decision) {
	delete(meta.Annotations, AnnotationDecisions)
	if len(decisions) > 0 {
		text, _ := json.Marshal(decisions) // strings always have a JSON form
		metav1.SetMetaDataAnnotation(meta, AnnotationDecisions, string(text))
	}
}

// Decisions returns those that are recorded of the workflow's steps, the earliest first. A retry may have discarded others.
func Decisions(wf *workflow.Workflow) (decisions []Decision) {
	_ = json.Unmarshal([]byte(wf.Annotations[AnnotationDecisions]), &decisions) // what cannot be read counts as absent
	return slices.DeleteFunc(decisions, func(d Decision) bool { return wf.Status.Nodes[d.NodeID] == nil })
}
