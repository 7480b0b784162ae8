package preflight

import (
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// repositoriesName is the ConfigMap that gives a namespace artifact repositories of its own.
const repositoriesName = "artifact-repositories"

// checkConfig reads the controller's config map as the controller would, and uses it for the rest of the check.
func (s *checker) checkConfig(d *manifestfile.Document) {
	configMap := d.ConfigMap()
	if configMap == nil {
		_, problems := d.Companion()
		s.record(d, problems, nil)
		return
	}
	s.configured = len(configMap.Data) > 0
	parsed, findings, err := config.Parse(configMap.Data, s.Waived...)
	if err != nil {
		s.record(d, manifestfile.Problems{d.Problem("data", "the controller would not start: %v", err)}, nil)
		return
	}
	s.config = parsed
	if s.Plan == nil || s.Plan.Release == nil {
		findings = append(findings, parsed.EndpointFindings()...)
	}
	var problems, warnings manifestfile.Problems
	repositoryFault := unsupportedRepository(parsed.ArtifactRepository)
	for _, f := range findings {
		problem := d.Problem("data."+f.Key, "%s", f.Reason)
		if repositoryFault != nil && f.Reason == repositoryFault.Error() {
			problems = append(problems, problem)
		} else {
			warnings = append(warnings, problem)
		}
	}
	if defaults := parsed.WorkflowDefaults; defaults != nil {
		resource := &workflow.WorkflowTemplate{Spec: defaults.Spec}
		resource.Name = "defaults"
		for _, p := range validate.ReviewTemplate(resource, nil).Problems {
			// Any other problem may vanish once the defaults are merged into a workflow.
			if p.Unsupported() {
				problems = append(problems, d.Problem("data.workflowDefaults."+p.Field, "%s", p.Message))
			}
		}
	}
	s.record(d, problems, warnings)
}

func (s *checker) checkRepositories(d *manifestfile.Document) {
	_, problems := d.Companion()
	if configMap := d.ConfigMap(); configMap != nil {
		for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
			repository, err := config.ParseRepository(configMap.Data[key])
			if err == nil {
				err = unsupportedRepository(repository)
			}
			if err != nil {
				problems = append(problems, d.Problem("data."+key, "%v", err))
			}
		}
	}
	s.record(d, problems, nil)
}

// unsupportedRepository accepts one with no location, since the built-in store is then used.
func unsupportedRepository(repository *workflow.Repository) error {
	if !repository.Located() {
		return nil
	}
	_, err := repository.Location()
	return err
}
