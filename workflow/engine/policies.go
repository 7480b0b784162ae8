package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// policies are the parts of a spec that other loops than the engine act on, from the stored workflow alone.
type policies struct {
	PodGC      *workflow.PodGC              `json:"podGC"`
	ArtifactGC *workflow.WorkflowArtifactGC `json:"artifactGC"`
}

// pinPolicies replaces their tags by values.
func (p *pass) pinPolicies() error {
	spec := &p.wf.Spec
	written := policies{spec.PodGC, spec.ArtifactGC}
	if written == (policies{}) || !strings.Contains(marshal(written), "{{") {
		return nil
	}
	pinned, err := tmpl.ExpandAll(&written, p.globals)
	if err != nil {
		return invalidSpec{fmt.Errorf("spec: %w", err)}
	}
	if strings.Contains(marshal(pinned.PodGC), "{{") || pinned.ArtifactGC != nil && strings.Contains(pinned.ArtifactGC.Strategy, "{{") {
		return invalidSpec{errors.New("spec.podGC and spec.artifactGC may use only the workflow's own variables")}
	}
	spec.PodGC, spec.ArtifactGC, p.specChanged = pinned.PodGC, pinned.ArtifactGC, true
	if p.based() {
		p.wf.Status.StoredSpec = new(*spec)
	}
	return p.checkSpec() // only now can the values be judged
}
