//go:build linux

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/localrun"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// A submission is what some files and flags ask to run: one workflow, the objects that it reads, and what stands in for its steps.
type submission struct {
	// source is the document that was chosen, and document the Workflow or CronWorkflow that runs it.
	source, document *manifestfile.Document
	companions
	inputs []*localrun.Input
	plan   *localrun.Plan
	// scheduledTime is zero if the workflow has none.
	scheduledTime time.Time
}

// readSubmission takes the workflow from the first path, and what it may need from all of them.
// It reports the problems of the files all at once, and on stderr what it skips.
func (o *runOptions) readSubmission(cmd *cobra.Command, paths []string) (*submission, error) {
	documents, problems := manifestfile.Read(cmd.InOrStdin(), paths...)
	source, err := o.chooseDocument(documents, paths[0])
	if err != nil && problems != nil {
		return nil, problems
	} else if err != nil {
		return nil, err
	}
	s := &submission{source: source, document: source}
	s.namespace = cmp.Or(source.Namespace, sharedNamespace(documents), metav1.NamespaceDefault)
	config := manifestfile.FindControllerConfig(documents, source, o.configMap)
	defaults, ofConfig := config.WorkflowDefaults()
	ofConfig = append(ofConfig, s.addDefaults(config, defaults)...)
	defaults, ofNamespace := manifestfile.NamespaceDefaults(documents, source, s.namespace, defaults)
	if problems = slices.Concat(problems, ofConfig, ofNamespace); problems != nil {
		return nil, problems
	}
	if err := checkEntrypoint(source, o.entrypoint); err != nil {
		return nil, err
	}
	if source.IsTemplate() {
		wf := source.NewWorkflow(time.Time{})
		s.document = &manifestfile.Document{File: source.File, Line: source.Line, APIVersion: wf.APIVersion, Kind: wf.Kind}
		s.document.JSON, _ = json.Marshal(wf) // It has only a name and a reference.
	}

	// A fault in the files comes first, since it may be why a flag finds no step.
	flagErr := o.applyFlags(cmd, s, documents, defaults)
	problems = s.check(documents, o.parameters, defaults, cmd.ErrOrStderr())
	if problems = append(problems, s.addBuiltIn(documents, config, cmd.ErrOrStderr())...); problems != nil {
		if _, ofInput := errors.AsType[inputError](flagErr); !ofInput {
			return nil, problems
		}
	}
	return s, flagErr
}

// An inputError is about --artifact. The workflow then lacks that input, which is no fault of its file.
type inputError struct{ error }

// sharedNamespace returns the namespace that the WorkflowTemplates name, if they name just one.
func sharedNamespace(documents []manifestfile.Document) (shared string) {
	for i := range documents {
		if d := &documents[i]; d.Kind == workflow.TemplateKind && d.Namespace != "" {
			if shared != "" && shared != d.Namespace {
				return ""
			}
			shared = d.Namespace
		}
	}
	return shared
}

// applyFlags edits the documents in place, so that they are checked as they will run, and problems keep their lines.
func (o *runOptions) applyFlags(
	cmd *cobra.Command, s *submission, documents []manifestfile.Document, defaults *workflow.Workflow,
) (err error) {
	wf, ok := decodeRunnable(s.document)
	if !ok {
		return nil // check says why
	}
	specs := map[*manifestfile.Document]*workflow.Spec{s.document: &wf.Spec}
	resources := map[workflow.WorkflowTemplateRef]*workflow.Spec{}
	for i := range documents {
		d := &documents[i]
		ref := workflow.WorkflowTemplateRef{Name: d.Name, ClusterScope: d.Kind == workflow.ClusterTemplateKind}
		if !d.IsTemplate() || !ref.ClusterScope && cmp.Or(d.Namespace, s.namespace) != s.namespace {
			continue
		}
		if resource, ok := decodeRunnable(d); ok {
			specs[d], resources[ref] = &resource.Spec, &resource.Spec
		}
	}
	wf.Spec.Entrypoint = cmp.Or(o.entrypoint, wf.Spec.Entrypoint)
	library := localrun.NewLibrary(wf, defaults, resources)
	o.noteMisspelled(&printer{cmd: cmd}, library.Parameters())
	defer func() {
		for d, spec := range specs {
			err = cmp.Or(err, replaceSpecIn(d, spec))
		}
	}()

	s.inputs, err = localrun.ReadInputs(o.artifacts)
	for i := 0; err == nil && i < len(s.inputs); i++ {
		err = s.inputs[i].Attach(library)
	}
	if err = cmp.Or(err, library.MissingInput()); err != nil {
		return inputError{err}
	}
	if s.plan, err = o.standIns.Plan(library); err != nil {
		return err
	}
	s.plan.Pull = o.pull
	library.KeepStubsLocal(s.plan, slices.ContainsFunc(documents, func(d manifestfile.Document) bool {
		return d.Kind == "ConfigMap" && d.Name == "artifact-repositories"
	}))
	s.scheduledTime, err = o.scheduledFor(s.source)
	return cmp.Or(err, library.Check(s.plan))
}

func (o *runOptions) scheduledFor(d *manifestfile.Document) (time.Time, error) {
	switch at := o.scheduledTime; {
	case !at.isSet():
		return time.Time{}, nil
	case d.Kind == workflow.CronKind:
		return at.in(schedule.Summarize(d.JSON, time.Now()).Zone), nil
	case !at.hasZone():
		return time.Time{}, errors.New("--scheduled-time: only a CronWorkflow supplies a zone; write it as in 2030-01-31T04:30:00Z")
	default:
		return at.in(time.UTC), nil
	}
}

// replaceSpecIn changes only those parts of a document's JSON in which a spec differs from the one that it has.
func replaceSpecIn(d *manifestfile.Document, spec *workflow.Spec) (err error) {
	old, _ := decodeRunnable(d)
	if d.Kind == workflow.CronKind {
		asCron := func(spec *workflow.Spec) *workflow.CronWorkflow {
			return &workflow.CronWorkflow{Spec: workflow.CronSpec{WorkflowSpec: *spec}}
		}
		d.JSON, err = storedjson.Rebase(d.JSON, asCron(&old.Spec), asCron(spec))
	} else {
		d.JSON, err = storedjson.Rebase(d.JSON, &workflow.Workflow{Spec: old.Spec}, &workflow.Workflow{Spec: *spec})
	}
	return err
}

// check applies the parameters, and adds the template resources. One that the workflow is not seen to
// use may still be named at run time, so it is left out only if it is faulty.
func (s *submission) check(documents []manifestfile.Document, parameters []manifestfile.Parameter,
	defaults *workflow.Workflow, notes io.Writer,
) manifestfile.Problems {
	set := manifestfile.NewSet(documents)
	set.Overrides, set.Namespace, set.Defaults = parameters, s.namespace, defaults
	set.Complete = []string{workflow.TemplateKind, workflow.ClusterTemplateKind}
	verdict := set.Check(s.document)
	problems := verdict.Faults()
	for _, d := range verdict.Uses {
		problems = append(problems, set.Check(d).Unknown...)
	}
	if len(problems) > 0 {
		return problems
	}
	warn(notes, verdict)
	s.document.JSON = verdict.Manifest
	for i := range documents {
		if d := &documents[i]; d.IsTemplate() && (slices.Contains(verdict.Uses, d) || set.Check(d).Problems == nil) {
			problems = append(problems, s.addArgo(d)...)
		}
	}
	return problems
}

// submit loads the companions, and creates the workflow. After a failed run it gives that one's workflow a new start instead,
// so that the name, the UID and the objects which it owns stay the same.
func (s *submission) submit(
	ctx context.Context, core corev1client.CoreV1Interface, workflows *client.Objects, earlier *keeper,
) (*workflow.Workflow, error) {
	if err := ensureNamespace(ctx, core, s.namespace); err != nil {
		return nil, s.document.Problem("", "%v", err)
	}
	for _, c := range s.list {
		if err := earlier.load(ctx, core, c); err != nil {
			return nil, err
		}
	}
	if s.source.Kind == workflow.CronKind && s.scheduledTime.IsZero() {
		s.scheduledTime = time.Now().Truncate(time.Second)
	}
	wf := s.document.NewWorkflow(s.scheduledTime)
	if !s.scheduledTime.IsZero() {
		metav1.SetMetaDataAnnotation(&wf.ObjectMeta, workflow.AnnotationScheduledTime, s.scheduledTime.Format(time.RFC3339))
	}
	stored, err := earlier.start(ctx, workflows, wf)
	if err != nil {
		return nil, s.document.Problem("", "%v", err)
	}
	return stored.Decode(ctx)
}
