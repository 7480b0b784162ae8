package validate

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/protocol/kubectlflags"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

var resourceActions = []string{"get", "create", "apply", "delete", "replace", "patch"}

func (c *checker) checkResource(t *template) {
	r, path := t.Resource, t.path+".resource"
	c.require(path+".action", r.Action)
	c.checkChoice(path, "action", r.Action, resourceActions...)
	if c.reachable && slices.Contains(resourceActions, r.Action) && !slices.ContainsFunc(r.Flags, tmpl.HasTag) {
		if _, err := kubectlflags.Parse(r.Action, r.Flags); err != nil {
			c.add(path+".flags", "%v", err)
		}
	}
	if r.Action == "patch" {
		c.checkChoice(path, "mergeStrategy", r.MergeStrategy, "strategic", "merge", "json")
	}
	c.checkManifest(t, path)
	c.checkCondition(path+".successCondition", r.Action, r.SuccessCondition)
	c.checkCondition(path+".failureCondition", r.Action, r.FailureCondition)
}

func (c *checker) checkManifest(t *template, path string) {
	switch r := t.Resource; {
	case r.Manifest != "" && r.ManifestFrom != nil:
		c.add(path, "has both manifest and manifestFrom; keep one")
	case r.ManifestFrom != nil:
		if from := r.ManifestFrom.Artifact; from == nil || from.Name == "" {
			c.add(path+".manifestFrom.artifact.name", "is required")
		} else if workflow.FindArtifact(t.Inputs.Artifacts, from.Name) == nil && !tmpl.HasTag(from.Name) {
			c.add(path+".manifestFrom.artifact.name", "%s has no input artifact %q", t.title(), from.Name)
		}
	case r.Manifest == "" && (r.Action == "get" || r.Action == "delete"):
		if len(r.Flags) == 0 {
			c.add(path, "needs manifest, manifestFrom, or flags that name the objects")
		}
	case r.Manifest == "" && slices.Contains(resourceActions, r.Action):
		c.add(path, "needs manifest or manifestFrom")
	case !tmpl.HasTag(r.Manifest):
		if _, err := yaml.YAMLToJSON([]byte(r.Manifest)); err != nil {
			c.add(path+".manifest", "is neither YAML nor JSON: %v", err)
		}
	}
}

func (c *checker) checkCondition(path, action, condition string) {
	switch {
	case condition == "" || tmpl.HasTag(condition):
	case action == "delete":
		c.add(path, "cannot be used with the action delete, which leaves no object to look at")
	default:
		if _, err := labels.Parse(condition); err != nil {
			c.add(path, "is not in the form of a label selector, such as status.phase == Succeeded: %v", err)
		}
	}
}

func (c *checker) checkHTTP(t *template, s *scope) {
	request, path := t.HTTP, t.path+".http"
	c.checkURL(path+".url", request.URL)
	if !tmpl.HasTag(request.Method) && !isWord(request.Method, httpToken) {
		c.add(path+".method", "%q is not an HTTP method", request.Method)
	}
	c.checkHeaders(path+".headers", request.Headers)
	checkNotNegative(c, path+".timeoutSeconds", request.TimeoutSeconds)
	s.checkExpression(path+".successCondition", request.SuccessCondition, "request", "response")
}
