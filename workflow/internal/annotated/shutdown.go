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
	switch value, present := annotations[workflow.AnnotationShutdown]; {
	case !present:
		return nil, nil
	case value != workflow.ShutdownWait:
		return nil, fault(workflow.AnnotationShutdown, "%.80q is not %s, the only value%s", value, workflow.ShutdownWait, hint(value, workflow.ShutdownWait))
	}
	s := &Shutdown{}
	var err error
	if s.Command, err = command(annotations, workflow.AnnotationShutdownCommand); err != nil {
		return nil, err
	}
	if s.Timeout, err = timeout(annotations, workflow.AnnotationShutdownTimeout); err != nil {
		return nil, err
	}
	if s.Kill, err = choose(annotations, workflow.AnnotationShutdownOnTimeout, workflow.OnTimeoutHold, workflow.OnTimeoutKill); err != nil {
		return nil, err
	}
	if s.Kill && s.Timeout == 0 {
		return nil, fault(workflow.AnnotationShutdownOnTimeout, "%s needs %s", workflow.OnTimeoutKill, workflow.AnnotationShutdownTimeout)
	}
	return s, nil
}

func command(annotations map[string]string, key string) ([]string, error) {
	value, present := annotations[key]
	if !present {
		return nil, nil
	}
	var items []*string // a plain string would take null for ""
	if err := json.Unmarshal([]byte(value), &items); err != nil || slices.Contains(items, nil) {
		return nil, fault(key, `%.80q is not a JSON array of strings, such as ["dbctl", "hand-over"]`, value)
	}
	if len(items) == 0 || *items[0] == "" {
		return nil, fault(key, "must start with the program to run")
	}
	args := make([]string, len(items))
	for i, item := range items {
		if strings.ContainsRune(*item, 0) {
			return nil, fault(key, "item %d holds a NUL character, which no program can be given", i)
		}
		args[i] = *item
	}
	return args, nil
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
