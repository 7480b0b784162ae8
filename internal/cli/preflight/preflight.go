// Package preflight says beforehand what Tiphys would not run of an installation
// of Argo Workflows, in files or in a cluster. It only reads.
package preflight

import (
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/workflow"
)

// Options describe the controller that would be installed.
type Options struct {
	// Namespace and ConfigMap name its config map. Where they are empty, Argo's Deployment or else Argo's defaults do.
	Namespace, ConfigMap string
	// Deployment is the name of Argo's Deployment, or empty for any.
	Deployment string
	// Waived are the config map's keys that --waive-config-keys tells it to ignore.
	Waived []string
}

// A Finding is something that would not run or, if it is a warning, would run differently.
type Finding struct {
	manifestfile.Problem
	Warning bool
}

func (f Finding) String() string {
	if f.Warning {
		return f.Place() + ": warning: " + f.Text()
	}
	return f.Place() + ": error: " + f.Text()
}

// Summary counts objects by kind.
type Summary struct {
	Checked, Failed map[string]int
	// Others counts the objects of a controller with another instance ID or namespace.
	Others int
	// Plan is set if Argo's Deployment was found.
	Plan *Plan
}

// A checker collects the findings of one check.
type checker struct {
	Options
	Summary
	report func(Finding)
	config *config.Config
	// configured says that the config map was found, and has a key.
	configured bool
	set        *manifestfile.Set
	// argo is the controller that is to be replaced, or nil.
	argo *argoDeployment
}

func newChecker(options Options, report func(Finding)) *checker {
	return &checker{
		Options: options, report: report, config: &config.Config{},
		Summary: Summary{Checked: map[string]int{}, Failed: map[string]int{}},
	}
}

// Files checks documents that were read from files, and reports each finding.
func Files(documents []manifestfile.Document, options Options, report func(Finding)) (Summary, error) {
	s := newChecker(options, report)
	if err := s.chooseDeployment(argoDeployments(documents)); err != nil {
		return s.Summary, err
	}
	for i := range documents {
		switch d := &documents[i]; {
		case d.Kind != "ConfigMap":
		case d.Name == s.ConfigMap || s.argo == nil && manifestfile.IsControllerConfig(d.Name, s.ConfigMap):
			s.checkConfig(d)
		case d.Name == repositoriesName:
			s.checkRepositories(d)
		}
	}
	s.applyNamespaced()
	s.set = manifestfile.NewSet(documents)
	s.set.Defaults = s.config.WorkflowDefaults
	for i := range documents {
		if d := &documents[i]; d.IsArgo() {
			s.check(d)
		}
	}
	return s.Summary, nil
}

func argoDeployments(documents []manifestfile.Document) (found []*argoDeployment) {
	configMaps := func(string) argoinstall.ConfigMaps {
		return func(name string) (map[string]string, bool) {
			for i := range documents {
				if configMap := documents[i].ConfigMap(); configMap != nil && configMap.Name == name {
					return configMap.Data, true
				}
			}
			return nil, false
		}
	}
	for i := range documents {
		if a := decodeArgo(&documents[i], configMaps); a != nil {
			found = append(found, a)
		}
	}
	return found
}

func (s *checker) record(d *manifestfile.Document, problems, warnings manifestfile.Problems) {
	s.Checked[d.Kind]++
	if len(problems) > 0 {
		s.Failed[d.Kind]++
	}
	for _, problem := range problems {
		s.report(Finding{Problem: problem})
	}
	for _, warning := range warnings {
		s.report(Finding{Problem: warning, Warning: true})
	}
}

func (s *checker) check(d *manifestfile.Document) {
	var head struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   json.RawMessage   `json:"status"`
	}
	_ = json.Unmarshal(d.JSON, &head) // Check reports what does not fit
	if !d.IsTemplate() && !s.manages(&head.Metadata) {
		s.Others++
		return
	}
	var status *workflow.Status
	if d.Kind == workflow.Kind {
		if head.Metadata.Labels[workflow.LabelCompleted] == "true" {
			return
		}
		var err error
		if status, err = statusIfStarted(head.Status); err != nil {
			s.record(d, manifestfile.Problems{d.Problem("", "the status cannot be read: %v", err)}, nil)
			return
		}
	}
	verdict := s.set.CheckStarted(d, status)
	problems := verdict.Problems
	restriction := s.config.WorkflowRestrictions.TemplateReferencing
	switch wf := verdict.Workflow; {
	case wf == nil:
	case status != nil:
		problems = append(problems, s.takeoverProblems(d, wf, status)...)
	case restriction != "" && wf.Spec.WorkflowTemplateRef == nil:
		problems = append(problems, d.Problem("",
			"has no workflowTemplateRef, which workflowRestrictions (%s) requires", restriction))
	}
	s.record(d, problems, slices.Concat(verdict.Unknown, verdict.Unchecked, verdict.Warnings()))
}

// manages reports whether the controller would act on a workflow or a CronWorkflow.
// One that was never stored may get its label and its namespace when it is submitted.
func (s *checker) manages(meta *metav1.ObjectMeta) bool {
	id, labelled := meta.Labels[workflow.LabelInstanceID]
	if id != s.config.InstanceID && (labelled || meta.UID != "") {
		return false
	}
	return s.config.Namespace == "" || meta.Namespace == "" || meta.Namespace == s.config.Namespace
}

func statusIfStarted(raw json.RawMessage) (*workflow.Status, error) {
	if len(raw) == 0 {
		return nil, nil
	}
	status := &workflow.Status{}
	if err := json.Unmarshal(raw, status); err != nil {
		return nil, err
	}
	if err := status.Expand(); err != nil {
		return nil, fmt.Errorf("expand the nodes: %w", err)
	}
	if status.Phase == "" {
		return nil, nil
	}
	return status, nil
}
