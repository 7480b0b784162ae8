package validate

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// checkOnDelete checks the cleanup on deletion, and makes its templates reachable.
func (c *checker) checkOnDelete(annotations map[string]string) {
	onDelete, err := annotated.ParseOnDelete(c.startingAnnotations(annotations))
	if bad, ok := errors.AsType[*annotated.Error](err); ok {
		c.add(c.annotationField(bad.Key), "%s", bad.Message)
	}
	if onDelete == nil {
		return
	}
	field := c.annotationField(workflow.AnnotationOnDelete)
	if cleanup := c.findTemplate(field, onDelete.Template); cleanup != nil {
		c.checkExitInputs(field, cleanup)
		if onDelete.Target != "" && !cleanup.hasCommand() {
			c.add(field, "%s must be a container or a script with a command, to run in the pod of %s",
				cleanup.title(), workflow.AnnotationOnDeleteTarget)
		} else if waiter := c.findEndlessSuspend(cleanup); waiter != nil {
			c.add(field, "the deletion would never end: %s has a suspend with no duration", waiter.title())
		}
	}
	if onDelete.Target != "" {
		c.checkCleanupTarget(c.annotationField(workflow.AnnotationOnDeleteTarget), onDelete)
	}
}

// startingAnnotations returns the on-delete annotations as they will be once
// spec.workflowMetadata is applied, less those that are only known then.
func (c *checker) startingAnnotations(annotations map[string]string) map[string]string {
	if c.spec.WorkflowMetadata == nil {
		return annotations
	}
	added := c.spec.WorkflowMetadata.Annotations
	merged := defaults.Union(annotations, added) // a copy, unless nothing is added
	for key, value := range added {
		merged[key] = c.withParameters(value)
		if tmpl.HasTag(merged[key]) {
			delete(merged, key)
		}
	}
	targetUnknown := tmpl.HasTag(c.withParameters(added[workflow.AnnotationOnDeleteTarget]))
	if targetUnknown && merged[workflow.AnnotationOnDeleteMode] == workflow.OnDeleteByExec {
		delete(merged, workflow.AnnotationOnDeleteMode) // it will have its target
	}
	return merged
}

// annotationField returns where the workflow's annotation key was written.
func (c *checker) annotationField(key string) string {
	if metadata := c.spec.WorkflowMetadata; metadata != nil {
		if _, ok := metadata.Annotations[key]; ok {
			return "spec.workflowMetadata.annotations." + key
		}
	}
	return "metadata.annotations." + key
}

func (t *template) hasCommand() bool {
	return t.Container != nil && len(t.Container.Command) > 0 || t.Script != nil && len(t.Script.Command) > 0
}

func (c *checker) checkCleanupTarget(field string, onDelete *annotated.OnDelete) {
	target := c.findTemplate(field, onDelete.Target)
	switch {
	case target == nil:
	case !target.hasMain():
		c.add(field, "%s has no pod to run the cleanup in; name a container or a script", target.title())
	case c.isPatched(target): // a patch may add any container
	default:
		if running := target.runningContainers(); !slices.Contains(running, onDelete.Container) {
			hint := c.hint(onDelete.Container, slices.Values(running))
			c.add(field, "%s keeps no container %q running%s", target.title(), onDelete.Container, hint)
		}
	}
}

// runningContainers names main and the containers that run beside it.
func (t *template) runningContainers() []string {
	running := []string{workflow.MainContainer}
	for i := range t.Sidecars {
		running = append(running, t.Sidecars[i].Name)
	}
	for i := range t.InitContainers {
		if policy := t.InitContainers[i].RestartPolicy; policy != nil && *policy == corev1.ContainerRestartPolicyAlways {
			running = append(running, t.InitContainers[i].Name)
		}
	}
	return running
}

// findEndlessSuspend returns the first template that start can reach which waits
// for a person, itself or in an inline template.
func (c *checker) findEndlessSuspend(start *template) *template {
	if defaults := c.spec.TemplateDefaults; defaults != nil && defaults.Suspend != nil && defaults.Suspend.Duration != "" {
		return nil
	}
	queue, seen := []*template{start}, map[*template]bool{start: true}
	for i := 0; i < len(queue); i++ {
		t := queue[i]
		call := func(name string, ref *workflow.TemplateRef) {
			if callee := c.findQuietly(t.library, name, ref); callee != nil && !seen[callee] {
				seen[callee] = true
				queue = append(queue, callee)
			}
		}
		if suspendsForEver(t.Template, call) {
			return t
		}
	}
	return nil
}

// suspendsForEver looks at t and its inline templates, and gives call the names of the others.
func suspendsForEver(t *workflow.Template, call func(name string, ref *workflow.TemplateRef)) bool {
	for step := range t.Members() {
		if step.Inline != nil && suspendsForEver(step.Inline, call) {
			return true
		}
		call(step.Template, step.TemplateRef)
		call(step.OnExit, nil)
		for _, name := range sortedKeys(step.Hooks) {
			call(step.Hooks[name].Template, step.Hooks[name].TemplateRef)
		}
	}
	return t.Suspend != nil && t.Suspend.Duration == ""
}
