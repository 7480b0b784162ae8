package unittest

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// epoch is when a case starts unless it says otherwise.
var epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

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

// read returns what some files hold.
func (r *Runner) read(files ...string) (all manifests) {
	for _, file := range files {
		one := r.manifests[absolute(file)]
		if one == nil {
			one = &manifests{}
			one.documents, one.problems = manifestfile.Read(strings.NewReader(""), file)
			lazymap.Set(&r.manifests, absolute(file), one)
		}
		all.documents, all.problems = append(all.documents, one.documents...), append(all.problems, one.problems...)
	}
	return all
}

// load reads a suite's workflow, what it names under uses, and the files beside the workflow. Of two equals, the earlier is used.
func (r *Runner) load(s *suite) (*subject, manifestfile.Problems) {
	own := r.read(s.file)
	named, problems := listAll(s.uses)
	used := r.read(named...)
	if problems = slices.Concat(own.problems, problems, used.problems); problems != nil {
		return nil, problems
	}
	beside, _ := manifestfile.List(filepath.Dir(s.file), false) // if that cannot be listed, nothing is beside it
	nearby := r.read(slices.DeleteFunc(beside, func(file string) bool { return file == s.file || manifestfile.IsTestFile(file) })...)
	documents := slices.Concat(own.documents, used.documents, nearby.documents)
	d, problems := s.choose(documents[:len(own.documents)])
	if problems != nil {
		return nil, problems
	}
	subject := &subject{document: d, set: manifestfile.NewSet(documents), unread: nearby.problems}
	if subject.config, problems = manifestfile.FindControllerConfig(documents, d, manifestfile.ControllerConfigMap).ControllerConfig(); problems == nil {
		subject.set.Defaults, problems = manifestfile.NamespaceDefaults(documents, d, d.Namespace, subject.config.WorkflowDefaults)
	}
	if problems == nil {
		problems = subject.decode()
	}
	return subject, problems
}

func listAll(paths []string) (files []string, problems manifestfile.Problems) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		found, more := manifestfile.List(path, true)
		files, problems = append(files, found...), append(problems, more...)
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

// A placedTarget is a name that a case uses.
type placedTarget struct {
	manifestfile.Place
	stub.Target
}

func (s *subject) checkTargets(targets []placedTarget) (problems manifestfile.Problems) {
	if s.isPartlyKnown() {
		return nil
	}
	for _, target := range targets {
		if err := s.names.Check(target.Target); err != nil {
			problems = append(problems, target.Problem("%v", err))
		}
	}
	return problems
}

// isPartlyKnown reports whether a library is missing, or is named by a tag. Only a run can then tell which steps there are.
func (s *subject) isPartlyKnown() bool {
	return slices.ContainsFunc(s.specs, func(spec placedSpec) bool {
		return slices.ContainsFunc(referencesOf(spec.Spec), func(ref workflow.WorkflowTemplateRef) bool { return s.template(ref) == nil })
	})
}

// checkGivens finds the names that are misspelt.
func (s *subject) checkGivens(g *givens) manifestfile.Problems {
	var targets []placedTarget
	for _, rule := range g.Stubs {
		targets = append(targets, placedTarget{rule.Place, rule.Target})
	}
	for _, rule := range g.Approvals {
		targets = append(targets, placedTarget{rule.Place, rule.Target})
	}
	problems := s.checkTargets(targets)
	if s.isPartlyKnown() {
		return problems
	}
	templates, parameters, artifacts := s.declared()
	if name := g.entrypoint.text; g.entrypoint.isSet() && !slices.Contains(templates, name) {
		problems = append(problems, g.entrypoint.Problem("there is no template %q%s", name, stub.Choices(name, templates)))
	}
	for _, p := range g.parameters {
		if !slices.Contains(parameters, p.name) && !s.mentionsParameter(p.name) {
			problems = append(problems, p.Problem("the workflow has no parameter %q%s", p.name, stub.Choices(p.name, parameters)))
		}
	}
	for _, a := range g.artifacts {
		if !slices.Contains(artifacts, a.name) {
			problems = append(problems, a.Problem("the workflow has no input artifact %q%s", a.name, stub.Choices(a.name, artifacts)))
		}
	}
	return problems
}

// base returns the specs that the workflow is made of: its own, that of its workflowTemplateRef, and the defaults.
func (s *subject) base() []*workflow.Spec {
	specs := []*workflow.Spec{s.specs[0].Spec}
	if ref := specs[0].WorkflowTemplateRef; ref != nil && s.template(*ref) != nil {
		specs = append(specs, &s.template(*ref).Spec)
	}
	if s.set.Defaults != nil {
		specs = append(specs, &s.set.Defaults.Spec)
	}
	return specs
}

// declared returns the names of the templates that can be an entrypoint, and of the arguments that the workflow or those take.
func (s *subject) declared() (templates, parameters, artifacts []string) {
	add := func(arguments *workflow.Arguments) {
		for _, parameter := range arguments.Parameters {
			parameters = append(parameters, parameter.Name)
		}
		for _, artifact := range arguments.Artifacts {
			artifacts = append(artifacts, artifact.Name)
		}
	}
	for _, spec := range s.base() {
		add(&spec.Arguments)
		for i := range spec.Templates {
			templates = append(templates, spec.Templates[i].Name)
			add(&spec.Templates[i].Inputs)
		}
	}
	slices.Sort(parameters)
	slices.Sort(artifacts)
	return templates, slices.Compact(parameters), slices.Compact(artifacts)
}

// mentionsParameter allows for a template resource that reads a parameter which it leaves its callers to declare.
func (s *subject) mentionsParameter(name string) bool {
	tag := regexp.MustCompile(`workflow\.parameters(\.|\[\\?["'])` + regexp.QuoteMeta(name) + `[^\w-]`)
	return slices.ContainsFunc(s.specs, func(spec placedSpec) bool { return tag.Match(spec.document.JSON) })
}

func (s *subject) template(ref workflow.WorkflowTemplateRef) *workflow.WorkflowTemplate {
	resource, _ := s.set.Template(s.document, ref)
	return resource
}

// setUp lays a case's givens over its suite's.
func (s *subject) setUp(shared *givens, c *testCase) *world.Setup {
	start := cmp.Or(c.at, shared.at, epoch)
	wf := s.document.NewWorkflow(start)
	wf.Name = cmp.Or(wf.Name, wf.GenerateName+"test")
	wf.Namespace = cmp.Or(wf.Namespace, metav1.NamespaceDefault)
	wf.Spec.Entrypoint = cmp.Or(c.entrypoint.text, shared.entrypoint.text, wf.Spec.Entrypoint)
	arguments := &wf.Spec.Arguments
	for _, p := range slices.Concat(shared.parameters, c.parameters) {
		given := workflow.Parameter{Name: p.name, Value: new(workflow.Text(p.text))}
		if old := workflow.FindParameter(arguments.Parameters, p.name); old != nil {
			*old = given
		} else {
			arguments.Parameters = append(arguments.Parameters, given)
		}
	}
	for _, a := range slices.Concat(shared.artifacts, c.artifacts) {
		given := workflow.Artifact{Name: a.name, ArtifactLocation: workflow.ArtifactLocation{Raw: &workflow.RawArtifact{Data: a.text}}}
		arguments.Artifacts = append(slices.DeleteFunc(arguments.Artifacts, func(old workflow.Artifact) bool { return old.Name == a.name }), given)
	}
	packages := map[string]string{}
	maps.Copy(packages, shared.packages)
	maps.Copy(packages, c.packages)
	return &world.Setup{
		Place: c.Place, Workflow: wf, Start: start, Config: s.config, Defaults: s.set.Defaults, Template: s.template,
		Packages: packages, Own: c.Set, Shared: shared.Set, Actions: c.actions,
		ConfigMap: func(namespace, name string) *corev1.ConfigMap {
			if namespace == wf.Namespace {
				namespace = s.document.Namespace // which goes with any, if it is ""
			}
			return withKeys(s.set.ConfigMap(s.document, namespace, name).ConfigMap(), name, shared.configMaps[name], c.configMaps[name])
		},
	}
}

// withKeys adds keys to a ConfigMap, and makes one if that is nil.
func withKeys(configMap *corev1.ConfigMap, name string, layers ...map[string]string) *corev1.ConfigMap {
	for _, keys := range layers {
		if keys != nil && configMap == nil {
			labels := map[string]string{workflow.LabelConfigMapType: workflow.ConfigMapOfParameters}
			configMap = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
		}
		for key, value := range keys {
			lazymap.Set(&configMap.Data, key, value)
		}
	}
	return configMap
}

// flagAdvice is the validator's, for a flag that a test does not have.
var flagAdvice = regexp.MustCompile(`pass -p (\S+)=VALUE`)

// explainInvalid places the faults for which the engine has refused a workflow.
func (s *subject) explainInvalid(setup *world.Setup, message string) manifestfile.Problems {
	problems := s.set.CheckRun(s.document, setup.Workflow)
	if problems == nil {
		return manifestfile.Problems{setup.Problem("%s", message)}
	}
	for i := range problems {
		problems[i].User = ""
		problems[i].Message = flagAdvice.ReplaceAllString(problems[i].Message, "give the case parameters: {$1: VALUE}")
	}
	return problems
}
