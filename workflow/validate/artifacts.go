package validate

import (
	"cmp"
	"compress/gzip"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const inputArtifacts = ".inputs.artifacts"

// checkArtifacts checks the rules of any list of artifacts, and calls more with the path of each for those of this list.
func (c *checker) checkArtifacts(parent, list string, artifacts []workflow.Artifact, more func(string, *workflow.Artifact)) {
	seen := map[string]bool{}
	for i := range artifacts {
		a, field := &artifacts[i], index(parent+list, i)
		c.checkValueName(field+".name", a.Name, seen[a.Name], list != inputArtifacts)
		seen[a.Name] = true
		c.graded(asRisk, func() { c.checkArtifactOptions(field, a) })
		leftOut := a.Optional && a.PlainURL() && a.Blank()
		if !leftOut {
			c.checkLocation(field, &a.ArtifactLocation)
		}
		more(field, a)
	}
}

func (c *checker) checkArtifactOptions(path string, a *workflow.Artifact) {
	if a.From != "" && a.FromExpression != "" {
		c.add(path, "has both from and fromExpression; keep one")
	}
	if a.Mode != nil && (*a.Mode < 0 || *a.Mode > 0o7777) {
		c.add(path+".mode", "%d is not a file mode: write it in octal, as in 0755", *a.Mode)
	}
	archive := cmp.Or(a.Archive, &workflow.ArchiveStrategy{})
	if count(archive.Tar != nil, archive.Zip != nil, archive.None != nil) > 1 {
		c.add(path+".archive", "takes only one of tar, zip and none")
	}
	if tar := archive.Tar; tar != nil && tar.CompressionLevel != nil {
		if level := *tar.CompressionLevel; level < gzip.HuffmanOnly || level > gzip.BestCompression {
			c.add(path+".archive.tar.compressionLevel", "%d is not a level of gzip: use 0 to 9", level)
		}
	}
	c.checkArtifactGC(path, a.ArtifactGC)
}

func (c *checker) checkArtifactGC(path string, gc *workflow.ArtifactGC) {
	if gc != nil {
		c.checkChoice(path, "artifactGC.strategy", gc.Strategy,
			workflow.ArtifactGCOnCompletion, workflow.ArtifactGCOnDeletion, workflow.ArtifactGCNever)
	}
}

// checkArtifactArguments checks the artifacts that a workflow, a step or a hook passes.
func (c *checker) checkArtifactArguments(path string, artifacts []workflow.Artifact, ofWorkflow bool) {
	c.checkArtifacts(path, ".artifacts", artifacts, func(field string, a *workflow.Artifact) {
		switch {
		case a.Kind() != "":
			c.checkSource(field, &a.ArtifactLocation)
		case a.From != "" || a.FromExpression != "" || a.Optional, ofWorkflow && c.partial:
		default:
			c.add(field, "artifact %q has no source: set from, fromExpression or a location such as s3, http, git or raw", a.Name)
		}
	})
}

func (c *checker) checkInputArtifacts(t *template) {
	var taken []string
	c.checkArtifacts(t.path, inputArtifacts, t.Inputs.Artifacts, func(field string, a *workflow.Artifact) {
		if a.From != "" {
			c.add(field+".from", "has no effect on an input; set it on the argument of the step or task")
		}
		c.checkSource(field, &a.ArtifactLocation)
		if !t.Kind().HasFiles {
			return
		}
		place := path.Clean(a.Path)
		switch mount := t.mountAt(place); {
		case a.Path == "":
			c.add(field+".path", "is required: say where the step finds the artifact")
		case mount != nil:
			c.addGraded(atRunTime, field+".path", "the volume %q is mounted at %q; choose a path inside it", mount.Name, a.Path)
		case slices.Contains(taken, place):
			c.addGraded(atRunTime, field+".path", "%q is also the path of another input", a.Path)
		}
		taken = append(taken, place)
	})
}

// mountAt returns the main container's mount at a clean path, or nil.
func (t *template) mountAt(place string) *corev1.VolumeMount {
	var mounts []corev1.VolumeMount
	switch {
	case t.Container != nil:
		mounts = t.Container.VolumeMounts
	case t.Script != nil:
		mounts = t.Script.VolumeMounts
	case t.ContainerSet != nil:
		mounts = t.ContainerSet.VolumeMounts
	}
	for i := range mounts {
		if path.Clean(mounts[i].MountPath) == place {
			return &mounts[i]
		}
	}
	return nil
}

func (c *checker) checkOutputArtifacts(t *template, s *scope) {
	c.checkArtifacts(t.path, ".outputs.artifacts", t.Outputs.Artifacts, func(field string, a *workflow.Artifact) {
		switch {
		case t.Kind().HasFiles && a.Path == "":
			c.add(field+".path", "is required: say where the step leaves the artifact")
		case t.Kind().HasFiles:
			c.checkDestination(field, &a.ArtifactLocation)
		case t.Kind().CallsTemplates() && a.Path != "" && a.From == "" && a.FromExpression == "":
			c.add(field+".path", "a steps or dag template has no files; "+
				"take the artifact from one of its members with from or fromExpression")
		case t.Kind().CallsTemplates() && a.From == "" && a.FromExpression == "" && a.Kind() == "":
			c.addGraded(asNote, field, "has no effect: it has neither from nor fromExpression")
		}
		c.checkGlobalName(field, a.GlobalName)
		checkTags(s, field, a)
		c.guarded(a.Optional, func() { s.checkExpression(field+".fromExpression", a.FromExpression) })
		c.noteTaking(taking{scope: *s, origin: c.origin, paths: []string{field}, artifacts: []workflow.Artifact{*a}})
	})
}

// checkArtifactInputs reports the first artifact of callee that a call leaves with no source.
func (c *checker) checkArtifactInputs(path string, callee *template, arguments []workflow.Artifact) {
	if hasTaggedArtifact(arguments) {
		return
	}
	for _, name := range callee.requiredArtifacts {
		if workflow.FindArtifact(arguments, name) == nil {
			c.add(path, "input artifact %q of %s has no source: "+
				"pass an argument of that name, or give the input a location or optional: true", name, callee.title())
			return
		}
	}
}

// checkArgumentExpressions checks the fromExpression of each artifact that is passed.
func (s *scope) checkArgumentExpressions(path string, artifacts []workflow.Artifact) {
	for i := range artifacts {
		field := index(path+".arguments.artifacts", i) + ".fromExpression"
		s.guarded(artifacts[i].Optional, func() { s.checkExpression(field, artifacts[i].FromExpression) })
	}
}

// hasTaggedArtifact reports whether any name may be among the artifacts.
func hasTaggedArtifact(artifacts []workflow.Artifact) bool {
	return slices.ContainsFunc(artifacts, func(a workflow.Artifact) bool { return tmpl.HasTag(a.Name) })
}
