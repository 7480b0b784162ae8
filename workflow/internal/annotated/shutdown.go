package annotated

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

// Shutdown is how a step shuts down safely.
type Shutdown struct {
	// Command, if any, runs before SIGTERM. Its tags are not expanded yet.
	Command []string
	// Timeout is zero for no limit.
	Timeout time.Duration
	// Kill sends SIGKILL at the timeout.
	Kill bool
}

// ParseShutdown reads a pod's annotations, before their tags are expanded. It
// returns nil if they lack tiphys.io/shutdown. An error is an *Error.
func ParseShutdown(annotations map[string]string) (*Shutdown, error) {
	value, present := annotations[workflow.AnnotationShutdown]
	if !present {
		return nil, nil
	}
	r := reader{annotations: annotations}
	if want := workflow.ShutdownWait; value != want {
		r.fail(workflow.AnnotationShutdown, "%.80q is not %s, the only value%s", value, want, hint(value, want))
	}
	s := &Shutdown{
		Command: r.command(workflow.AnnotationShutdownCommand),
		Timeout: r.timeout(workflow.AnnotationShutdownTimeout),
		Kill:    r.choose(workflow.AnnotationShutdownOnTimeout, workflow.OnTimeoutHold, workflow.OnTimeoutKill),
	}
	if s.Kill && s.Timeout == 0 {
		r.fail(workflow.AnnotationShutdownOnTimeout, "%s needs %s", workflow.OnTimeoutKill, workflow.AnnotationShutdownTimeout)
	}
	if r.err != nil {
		return nil, r.err
	}
	return s, nil
}

func (r *reader) command(key string) (args []string) {
	value, present := r.annotations[key]
	if !present {
		return nil
	}
	var items []*string // a plain string would take null for ""
	if err := json.Unmarshal([]byte(value), &items); err != nil || slices.Contains(items, nil) {
		r.fail(key, `%.80q is not a JSON array of strings, such as ["dbctl", "hand-over"]`, value)
		return nil
	}
	if len(items) == 0 || *items[0] == "" {
		r.fail(key, "must start with the program to run")
	}
	for i, item := range items {
		if strings.ContainsRune(*item, 0) {
			r.fail(key, "item %d holds a NUL character, which no program can be given", i)
		}
		args = append(args, *item)
	}
	return args
}

// WaitsForShutdown reports whether any step of spec may shut down safely. It does not allocate.
func WaitsForShutdown(spec *workflow.Spec) bool {
	if waits(spec.PodMetadata) || anyWaits(spec.TemplateDefaults) {
		return true
	}
	for i := range spec.Templates {
		if anyWaits(&spec.Templates[i]) {
			return true
		}
	}
	return false
}

// anyWaits looks at t and at the templates inline in it.
func anyWaits(t *workflow.Template) bool {
	if t == nil {
		return false
	}
	for step := range t.Members() {
		if anyWaits(step.Inline) {
			return true
		}
	}
	return waits(&t.Metadata)
}

func waits(metadata *workflow.Metadata) bool {
	return metadata != nil && metadata.Annotations[workflow.AnnotationShutdown] == workflow.ShutdownWait
}
