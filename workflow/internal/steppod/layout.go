package steppod

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// annotationLayout holds the layout of a pod that is more than a main container.
const annotationLayout = "tiphys.io/layout"

// A layout tells Assess what a pod's containers are for. Any that it does not name was injected.
type layout struct {
	// Members are the main containers of a container set.
	Members  []member `json:"members,omitempty"`
	Sidecars []string `json:"sidecars,omitempty"`
	// Saver is the container that stores Saves, which are in the order of its report.
	Saver  string `json:"saver,omitempty"`
	Saves  []save `json:"saves,omitempty"`
	Daemon bool   `json:"daemon,omitempty"`
	// Courier says that the pod has a courierContainer.
	Courier bool `json:"courier,omitempty"`
	// Deliverer is the courier or the saver, if that delivers the executor. There is then one main container.
	Deliverer string `json:"deliverer,omitempty"`
	// Answers says that main is the agent in an HTTP or data step, whose result may be large and whose failure is in its own words.
	Answers bool `json:"http,omitempty"`
	// Progress says that the executor is to be asked how far the step has come.
	Progress bool `json:"progress,omitempty"`
}

type member struct {
	Name  string   `json:"name"`
	After []string `json:"after,omitempty"`
}

type save struct {
	Name string `json:"name"`
	Key  string `json:"key,omitempty"`
}

var onlyMain = []string{workflow.MainContainer}

// mains returns the containers that do the step's work. There is at least one.
func (l layout) mains() []string {
	if len(l.Members) == 0 {
		return onlyMain
	}
	names := make([]string, len(l.Members))
	for i := range l.Members {
		names[i] = l.Members[i].Name
	}
	return names
}

func (l layout) hasMain() bool { return slices.Contains(l.mains(), workflow.MainContainer) }

// has reports whether a container is the step's own or ours, as opposed to injected.
func (l layout) has(name string) bool {
	return name == l.Saver || name == courierContainer || slices.Contains(l.Sidecars, name) || slices.Contains(l.mains(), name)
}

// String returns the annotation's value, or "" for a plain pod.
func (l layout) String() string {
	if len(l.Members)+len(l.Sidecars) == 0 && l.Saver == "" && !l.Daemon && !l.Answers && !l.Progress && !l.Courier {
		return ""
	}
	return string(encode(l))
}

func (b *builder) recordLayout() { setOrDelete(b.pod.Annotations, annotationLayout, b.layout.String()) }

func layoutOf(pod *corev1.Pod) (l layout) {
	if text, recorded := pod.Annotations[annotationLayout]; recorded {
		_ = json.Unmarshal([]byte(text), &l) // if someone has spoilt it, main decides
	} else if madeByArgo(pod) {
		return argoLayout(pod)
	}
	return l
}
