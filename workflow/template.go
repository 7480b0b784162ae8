package workflow

import (
	"encoding/json"
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/workflow/internal/depends"
)

// Template is a reusable unit of work. Exactly one of its body fields is set.
type Template struct {
	Name        string            `json:"name,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Inputs      Arguments         `json:"inputs,omitzero"`
	Outputs     Outputs           `json:"outputs,omitzero"`

	Container    *corev1.Container `json:"container,omitempty"`
	Script       *Script           `json:"script,omitempty"`
	Steps        [][]Step          `json:"steps,omitempty"`
	DAG          *DAG              `json:"dag,omitempty"`
	Suspend      *Suspend          `json:"suspend,omitempty"`
	ContainerSet *ContainerSet     `json:"containerSet,omitempty"`
	Resource     *ResourceAction   `json:"resource,omitempty"`
	HTTP         *HTTPRequest      `json:"http,omitempty"`
	Data         *Data             `json:"data,omitempty"`
	Plugin       *PluginValue      `json:"plugin,omitempty"`

	RetryStrategy         *RetryStrategy      `json:"retryStrategy,omitempty"`
	Parallelism           *int64              `json:"parallelism,omitempty"`
	FailFast              *bool               `json:"failFast,omitempty"`
	ActiveDeadlineSeconds *intstr.IntOrString `json:"activeDeadlineSeconds,omitempty"`
	Timeout               Text                `json:"timeout,omitempty"`
	PendingTimeout        Text                `json:"pendingTimeout,omitempty"`
	Synchronization       *Synchronization    `json:"synchronization,omitempty"`
	Memoize               *Memoize            `json:"memoize,omitempty"`
	Metrics               *Metrics            `json:"metrics,omitempty"`

	PodSettings       `json:",inline"`
	Metadata          Metadata          `json:"metadata,omitzero"`
	PriorityClassName string            `json:"priorityClassName,omitempty"`
	InitContainers    []UserContainer   `json:"initContainers,omitempty" patchStrategy:"merge" patchMergeKey:"name"`
	Sidecars          []UserContainer   `json:"sidecars,omitempty" patchStrategy:"merge" patchMergeKey:"name"`
	Daemon            *bool             `json:"daemon,omitempty"`
	ArchiveLocation   *ArtifactLocation `json:"archiveLocation,omitempty"`
}

// Members yields the steps or tasks of a template, which may be nil.
func (t *Template) Members() iter.Seq[*Step] {
	return func(yield func(*Step) bool) {
		if t == nil {
			return
		}
		for _, group := range t.Steps {
			for i := range group {
				if !yield(&group[i]) {
					return
				}
			}
		}
		for i := 0; t.DAG != nil && i < len(t.DAG.Tasks); i++ {
			if !yield(&t.DAG.Tasks[i].Step) {
				return
			}
		}
	}
}

// Script is a container whose last argument is a file that holds Source.
type Script struct {
	corev1.Container `json:",inline"`

	Source string `json:"source,omitempty"`
}

// UserContainer is an init container or a sidecar.
type UserContainer struct {
	corev1.Container `json:",inline"`

	// MirrorVolumeMounts adds the main container's mounts to this one.
	MirrorVolumeMounts *bool `json:"mirrorVolumeMounts,omitempty"`
}

// Suspend waits for a person, or for Duration if that is set.
type Suspend struct {
	Duration Text `json:"duration,omitempty"`
}

// DAG runs each task once the tasks that it depends on have settled.
type DAG struct {
	Tasks []Task `json:"tasks"`
	// Target lists, separated by spaces, the tasks to reach. The default is all.
	Target   string `json:"target,omitempty"`
	FailFast *bool  `json:"failFast,omitempty"`
}

// Task is a step of a DAG.
type Task struct {
	Step `json:",inline"`

	Depends      string   `json:"depends,omitempty"`
	Dependencies []string `json:"dependencies,omitempty"`
}

// Step calls a template, once or for each item of a loop.
type Step struct {
	Name        string       `json:"name,omitempty"`
	Template    string       `json:"template,omitempty"`
	TemplateRef *TemplateRef `json:"templateRef,omitempty"`
	Inline      *Template    `json:"inline,omitempty"`
	Arguments   Arguments    `json:"arguments,omitzero"`

	// WithItems holds any JSON values. They stay as text, so numbers keep their digits.
	WithItems    []json.RawMessage `json:"withItems,omitempty"`
	WithParam    string            `json:"withParam,omitempty"`
	WithSequence *Sequence         `json:"withSequence,omitempty"`

	When       string          `json:"when,omitempty"`
	ContinueOn *ContinueOn     `json:"continueOn,omitempty"`
	OnExit     string          `json:"onExit,omitempty"`
	Hooks      map[string]Hook `json:"hooks,omitempty"`
}

// Loops reports whether the step runs once for each item of a list.
func (s *Step) Loops() bool {
	return s.WithItems != nil || s.WithParam != "" || s.WithSequence != nil
}

// TemplateRef names a template inside a template resource.
type TemplateRef struct {
	Name         string `json:"name,omitempty"`
	Template     string `json:"template,omitempty"`
	ClusterScope bool   `json:"clusterScope,omitempty"`
}

// Sequence is a loop over integers: Count of them from Start, or Start to End inclusive.
type Sequence struct {
	Count  *intstr.IntOrString `json:"count,omitempty"`
	Start  *intstr.IntOrString `json:"start,omitempty"`
	End    *intstr.IntOrString `json:"end,omitempty"`
	Format string              `json:"format,omitempty"`
}

// ContinueOn lists the outcomes of a step that do not stop its successors.
type ContinueOn struct {
	Error  bool `json:"error,omitempty"`
	Failed bool `json:"failed,omitempty"`
}

// ExitHook is the name of the hook that runs after its node has finished.
const ExitHook = "exit"

// Hook calls a template once, when Expression is first seen to be true.
type Hook struct {
	Template    string       `json:"template,omitempty"`
	TemplateRef *TemplateRef `json:"templateRef,omitempty"`
	Arguments   Arguments    `json:"arguments,omitzero"`
	Expression  string       `json:"expression,omitempty"`
}

// RetryStrategy says when a template runs again.
type RetryStrategy struct {
	// Limit is the number of retries, so one more attempt. Nil means no limit.
	Limit       *intstr.IntOrString `json:"limit,omitempty"`
	RetryPolicy RetryPolicy         `json:"retryPolicy,omitempty"`
	Backoff     *Backoff            `json:"backoff,omitempty"`
	Affinity    *RetryAffinity      `json:"affinity,omitempty"`
	Expression  string              `json:"expression,omitempty"`
}

// RetryPolicy selects the outcomes that are retried.
type RetryPolicy string

// The default is RetryOnFailure, or RetryAlways when there is an expression.
const (
	RetryAlways           RetryPolicy = "Always"
	RetryOnFailure        RetryPolicy = "OnFailure"
	RetryOnError          RetryPolicy = "OnError"
	RetryOnTransientError RetryPolicy = "OnTransientError"
)

// Backoff spaces out attempts.
type Backoff struct {
	Duration    Text                `json:"duration,omitempty"`
	Factor      *intstr.IntOrString `json:"factor,omitempty"`
	Cap         Text                `json:"cap,omitempty"`
	MaxDuration Text                `json:"maxDuration,omitempty"`
}

// RetryAffinity steers where attempts run.
type RetryAffinity struct {
	// NodeAntiAffinity, if present, keeps an attempt off the hosts of failed ones.
	NodeAntiAffinity *Empty `json:"nodeAntiAffinity,omitempty"`
}

// Empty is an option that is switched on by its presence.
type Empty struct{}

// After returns the tasks that this one waits for, by `depends` or else by `dependencies`.
// A rule that does not parse names none.
func (t *Task) After() []string {
	if t.Depends == "" {
		return t.Dependencies
	}
	rule, err := depends.Parse(t.Depends)
	if err != nil {
		return nil
	}
	return rule.Tasks()
}
