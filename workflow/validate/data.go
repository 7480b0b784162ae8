package validate

import (
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func (c *checker) checkData(t *template) {
	path := t.path + ".data"
	c.checkDataSource(path+".source.artifactPaths", t.Data.Source.ArtifactPaths)
	for i, step := range t.Data.Transformation {
		c.checkTransformation(index(path+".transformation", i)+".expression", step.Expression)
	}
	if len(t.Outputs.Artifacts) > 0 {
		c.addGraded(asNote, t.path+".outputs.artifacts", "has no effect: a data step has only a result")
	}
}

func (c *checker) checkDataSource(path string, source *workflow.Artifact) {
	if source == nil {
		c.addGraded(atRunTime, path, "is required: say whose keys to list")
		return
	}
	c.checkLocation(path, &source.ArtifactLocation)
	switch {
	case source.Collector() == workflow.CollectorUnsupported: // checkLocation has refused it
	case !source.Listable() || namesPackage(&source.ArtifactLocation):
		c.addGraded(atRunTime, path, "needs a location whose keys can be listed: s3, gcs, azure, or a plugin that is no package")
	}
}

func (c *checker) checkTransformation(path, expression string) {
	if expression == "" || tmpl.HasTag(expression) || !c.reachable {
		return
	}
	references, err := tmpl.ExpressionReferences(expression)
	if err != nil {
		c.addGraded(atRunTime, path, "%v", err)
	}
	for _, r := range references {
		if root, _, _ := strings.Cut(r.Name, "."); root != workflow.DataVariable {
			c.addGraded(atRunTime, path, "%s: a transformation sees only %s; bring in another value with a {{tag}}",
				r.Name, workflow.DataVariable)
		}
	}
}
