package unittest

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// manifests are what one file holds.
type manifests struct {
	documents []manifestfile.Document
	problems  manifestfile.Problems
}

// A subject is the workflow under test, with all that it may refer to.
type subject struct {
	document *manifestfile.Document
	set      *manifestfile.Set
	config   *config.Config
	// specs has the subject's own, and then those of the template resources that it uses.
	specs []placedSpec
	names *stub.Names
	// unread are the problems of files that are only nearby. One of those may be the library that is missing.
	unread manifestfile.Problems
}

type placedSpec struct {
	*workflow.Spec
	document *manifestfile.Document
}

// read returns what some files hold. It leaves out those that are among seen, and adds the others to it.
func (r *Runner) read(seen map[string]bool, files ...string) (all manifests) {
	for _, file := range files {
		path := absolute(file)
		if seen[path] {
			continue
		}
		seen[path] = true
		one := r.manifests[path]
		if one == nil {
			one = &manifests{}
			one.documents, one.problems = manifestfile.Read(strings.NewReader(""), file)
			lazymap.Set(&r.manifests, path, one)
		}
		all.documents, all.problems = append(all.documents, one.documents...), append(all.problems, one.problems...)
	}
	return all
}

// load reads a suite's workflow, what it names under uses, and the files beside the workflow. Of two equals, the earlier is used.
func (r *Runner) load(s *suite) (*subject, manifestfile.Problems) {
	seen := map[string]bool{}
	own := r.read(seen, s.file)
	named, problems := listAll(s.uses)
	used := r.read(seen, named...)
	if problems = slices.Concat(own.problems, problems, used.problems); problems != nil {
		return nil, problems
	}
	beside, _ := manifestfile.List(filepath.Dir(s.file), false) // if that cannot be listed, nothing is beside it
	nearby := r.read(seen, slices.DeleteFunc(beside, manifestfile.IsTestFile)...)
	documents := slices.Concat(own.documents, used.documents, nearby.documents)
	d, problems := s.choose(documents[:len(own.documents)])
	if problems != nil {
		return nil, problems
	}
	subject := &subject{document: d, set: manifestfile.NewSet(documents), unread: nearby.problems}
	subject.config, problems = manifestfile.FindControllerConfig(documents, d, manifestfile.ControllerConfigMap).ControllerConfig()
	if problems != nil {
		return nil, problems
	}
	subject.set.Defaults, problems = manifestfile.NamespaceDefaults(documents, d, d.Namespace, subject.config.WorkflowDefaults)
	return subject, append(problems, subject.decode()...)
}

func listAll(paths []string) (files []string, problems manifestfile.Problems) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		found, more := manifestfile.List(path, true)
		files, problems = append(files, slices.DeleteFunc(found, manifestfile.IsTestFile)...), append(problems, more...)
	}
	return files, problems
}

// choose returns the one workflow or CronWorkflow among some documents, or else the one template resource.
func (s *suite) choose(documents []manifestfile.Document) (*manifestfile.Document, manifestfile.Problems) {
	var runnable, templates []*manifestfile.Document
	var names []string
	for i := range documents {
		d := &documents[i]
		if !d.IsArgo() {
			continue
		}
		name := cmp.Or(d.Name, d.NewWorkflow(epoch).GenerateName)
		switch names = append(names, name); {
		case s.name != "" && s.name != name:
		case d.IsTemplate():
			templates = append(templates, d)
		default:
			runnable = append(runnable, d)
		}
	}
	if runnable == nil {
		runnable = templates
	}
	switch {
	case len(runnable) == 1:
		return runnable[0], nil
	case len(runnable) > 1:
		return nil, manifestfile.Problems{s.Problem("%s has %s; choose one with workflow: {name: NAME}", s.file, strings.Join(names, ", "))}
	case s.name != "":
		return nil, manifestfile.Problems{s.Problem("%s has no workflow %q%s", s.file, s.name, stub.Choices(s.name, names))}
	}
	return nil, manifestfile.Problems{s.Problem("%s has no workflow, template or cron workflow", s.file)}
}

// decode finds the specs, and returns the faults that no case could mend. The others depend on its parameters and entrypoint.
func (s *subject) decode() (problems manifestfile.Problems) {
	own := s.document.NewWorkflow(epoch)
	s.specs = []placedSpec{{&own.Spec, s.document}}
	// The list grows as references are followed.
	for i := 0; i < len(s.specs); i++ {
		for _, ref := range referencesOf(s.specs[i].Spec) {
			resource, d := s.set.Template(s.document, ref)
			if resource != nil && !slices.ContainsFunc(s.specs, func(p placedSpec) bool { return p.Spec == &resource.Spec }) {
				s.specs = append(s.specs, placedSpec{&resource.Spec, d})
			}
		}
	}
	var specs []*workflow.Spec
	for i, spec := range s.specs {
		specs = append(specs, spec.Spec)
		if i == 0 || spec.document != s.document {
			problems = append(problems, spec.document.CheckFields()...)
		}
	}
	if s.set.Defaults != nil {
		specs = append(specs, &s.set.Defaults.Spec)
	}
	s.names = stub.NamesIn(specs...)
	return problems
}

// referencesOf returns the template resources that a spec names.
func referencesOf(spec *workflow.Spec) (refs []workflow.WorkflowTemplateRef) {
	if spec.WorkflowTemplateRef != nil {
		refs = append(refs, *spec.WorkflowTemplateRef)
	}
	add := func(ref *workflow.TemplateRef) {
		if ref != nil {
			refs = append(refs, ref.Resource())
		}
	}
	addHooks := func(hooks map[string]workflow.Hook) {
		for _, name := range slices.Sorted(maps.Keys(hooks)) {
			add(hooks[name].TemplateRef)
		}
	}
	addHooks(spec.Hooks)
	for i := range spec.Templates {
		eachStep(&spec.Templates[i], "", func(step *workflow.Step, _ string) {
			add(step.TemplateRef)
			addHooks(step.Hooks)
		})
	}
	return refs
}

func (s *subject) template(ref workflow.WorkflowTemplateRef) *workflow.WorkflowTemplate {
	resource, _ := s.set.Template(s.document, ref)
	return resource
}
