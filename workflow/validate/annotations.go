package validate

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const annotationPrefix = "tiphys.io/"

// A place is where an annotation has an effect, in the words of a message.
type place string

const (
	nowhere    place = ""
	onWorkflow place = "the workflow's metadata.annotations, or in spec.workflowMetadata"
	onPod      place = "the metadata.annotations of a container or script template or a container set, " +
		"or for all steps in spec.podMetadata or spec.templateDefaults"
)

var (
	// Without the first of shutdownKeys, the others mean nothing.
	shutdownKeys = []string{
		workflow.AnnotationShutdown, workflow.AnnotationShutdownCommand,
		workflow.AnnotationShutdownTimeout, workflow.AnnotationShutdownOnTimeout,
	}

	places = map[string]place{
		workflow.AnnotationSuspended:         onWorkflow,
		workflow.AnnotationOnDelete:          onWorkflow,
		workflow.AnnotationOnDeleteMode:      onWorkflow,
		workflow.AnnotationOnDeleteTarget:    onWorkflow,
		workflow.AnnotationOnDeleteTimeout:   onWorkflow,
		workflow.AnnotationForceDelete:       onWorkflow,
		workflow.AnnotationConcurrencyGroup:  onWorkflow,
		workflow.AnnotationConcurrencyPolicy: onWorkflow,
		workflow.AnnotationShutdown:          onPod,
		workflow.AnnotationShutdownCommand:   onPod,
		workflow.AnnotationShutdownTimeout:   onPod,
		workflow.AnnotationShutdownOnTimeout: onPod,
	}
)

// checkAnnotations refuses the keys that would silently do nothing here.
func (c *checker) checkAnnotations(path string, annotations map[string]string, here place) {
	for _, key := range sortedKeys(annotations) {
		container, kills := strings.CutPrefix(key, workflow.AnnotationKillCommand)
		switch home, known := places[key]; {
		case kills && here == onPod && !tmpl.HasTag(annotations[key]):
			if _, err := workflow.KillCommand(annotations, container); err != nil {
				c.addGraded(asRisk, path+"."+key, "%v; the container will get SIGTERM instead", err)
			}
		case !known:
			c.checkUnknownKey(path, key)
		case home != here:
			c.add(path+"."+key, "has no effect here; it belongs in %s", home)
		}
	}
}

// checkUnknownKey refuses only what looks like a misspelling of one of our annotations.
func (c *checker) checkUnknownKey(path, key string) {
	name, ours := strings.CutPrefix(key, annotationPrefix)
	if !ours || tmpl.HasTag(name) {
		return
	}
	// The prefix is left out, or it would make any two short names look alike.
	known := namesOf(sortedKeys(places), func(key string) string { return strings.TrimPrefix(key, annotationPrefix) })
	if closest := nearmiss.Closest(name, slices.Values(known)); closest != "" {
		c.add(path+"."+key, "unknown annotation; did you mean %q?", annotationPrefix+closest)
		return
	}
	for _, family := range []string{"on-delete", "shutdown", "suspend", "concurrency"} {
		if strings.HasPrefix(name, family) {
			related := slices.DeleteFunc(known, func(k string) bool { return !strings.HasPrefix(k, family) })
			c.add(path+"."+key, "unknown annotation; after %s comes %s", annotationPrefix, strings.Join(related, " or "))
			return
		}
	}
}

const (
	podMetadataPath      = "spec.podMetadata.annotations"
	defaultsMetadataPath = "spec.templateDefaults.metadata.annotations"
)

// checkSharedAnnotations checks once the keys that every template inherits.
func (c *checker) checkSharedAnnotations() {
	if metadata := c.spec.PodMetadata; metadata != nil {
		c.checkAnnotations(podMetadataPath, metadata.Annotations, onPod)
	}
	if defaults := c.spec.TemplateDefaults; defaults != nil {
		c.checkAnnotations("spec.templateDefaults.annotations", defaults.Annotations, nowhere)
		c.checkAnnotations(defaultsMetadataPath, defaults.Metadata.Annotations, onPod)
	}
}

func (c *checker) checkTemplateAnnotations(t *template) {
	here := nowhere
	if t.Kind().HasContainers {
		here = onPod
		c.checkShutdown(t)
	}
	c.checkAnnotations(t.path+".annotations", t.written.Annotations, nowhere)
	c.checkAnnotations(t.path+".metadata.annotations", t.written.Metadata.Annotations, here)
}

// checkShutdown judges the annotations that t's pod would have.
func (c *checker) checkShutdown(t *template) {
	merged := map[string]string{}
	shared := cmp.Or(c.spec.PodMetadata, &workflow.Metadata{})
	for _, layer := range []map[string]string{shared.Annotations, t.Metadata.Annotations} {
		for _, key := range shutdownKeys {
			if value, ok := layer[key]; ok {
				merged[key] = value
			}
		}
	}
	shutdown, err := annotated.ParseShutdown(merged)
	if bad, ok := errors.AsType[*annotated.Error](err); ok {
		c.addOnPod(t, bad.Key, bad.Message)
		return
	}
	for _, key := range shutdownKeys {
		if _, ok := merged[key]; ok && shutdown == nil {
			c.addOnPod(t, key, "needs "+workflow.AnnotationShutdown+": "+workflow.ShutdownWait+", which "+t.title()+" lacks")
		}
	}
}

// addOnPod reports an annotation of t's pod where it was written, and only once.
func (c *checker) addOnPod(t *template, key, message string) {
	path := podMetadataPath
	if _, own := t.written.Metadata.Annotations[key]; own {
		path = t.path + ".metadata.annotations"
	} else if _, inherited := t.Metadata.Annotations[key]; inherited {
		path = defaultsMetadataPath
	}
	fault := Problem{Field: path + "." + key}
	if strings.HasPrefix(path, t.path) {
		fault.In = c.in
	}
	if !c.reported[fault] {
		lazymap.Set(&c.reported, fault, true)
		c.addIn(fault.In, fault.Field, "%s", message)
	}
}
