package validate

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/workflow"
)

// overridable are the fields that a restricted author may set: none of them says what runs, or with whose rights.
var overridable = []string{
	"activeDeadlineSeconds", "archiveLogs", "arguments", "artifactGC", "entrypoint", "metrics", "podGC", "priority",
	"shutdown", "suspend", "ttlStrategy", "volumeClaimGC", "workflowMetadata", "workflowTemplateRef",
}

// Restricted names the fields of a spec that the controller's templateReferencing keeps from authors, if it sets any.
func Restricted(spec *workflow.Spec, templateReferencing string) error {
	fields := fieldsOf(spec)
	if fields == nil {
		return errors.New("spec cannot be encoded")
	}
	refused := sets.List(sets.KeySet(fields).Delete(overridable...))
	if gc := spec.ArtifactGC; gc != nil && (gc.PodSpecPatch != "" || gc.ServiceAccountName != "" || gc.PodMetadata != nil) {
		refused = append(refused, "the pod settings of artifactGC")
	}
	if len(refused) == 0 {
		return nil
	}
	return fmt.Errorf("spec may not set %s, since the controller's templateReferencing is %s",
		strings.Join(refused, ", "), templateReferencing)
}
