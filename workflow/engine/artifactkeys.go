package engine

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// checkOutputName checks a name whose tags are filled in. It becomes part of a key.
func checkOutputName(name string, earlier []workflow.Artifact) error {
	switch {
	case name == "":
		return errors.New("its name is empty once its tags are filled in")
	case strings.Contains(name, "/"):
		return fmt.Errorf("its name becomes %q, and may not hold a '/'", name)
	case workflow.FindArtifact(earlier, name) != nil:
		return fmt.Errorf("its name becomes %q, which another output has", name)
	}
	return nil
}

// checkPath keeps a parameter from leading an artifact's path out of the directory that the template names.
func checkPath(written, expanded string) error {
	climbs := func(text string) bool { return slices.Contains(strings.Split(text, "/"), "..") }
	if climbs(written) || !climbs(expanded) {
		return nil
	}
	fixed, _, _ := strings.Cut(written, "{{")
	dir, _ := path.Split(fixed)
	if dir == "" || strings.HasPrefix(path.Clean(expanded), strings.TrimSuffix(path.Clean(dir), "/")+"/") {
		return nil
	}
	return fmt.Errorf("its path becomes %q, in which '..' leads out of the directory of %q", expanded, written)
}

// fileNames returns the last part of each output's default key. Those are Argo's, except where Argo would store
// two different files under one: then a later output gets its own name in front.
func fileNames(outputs []workflow.Artifact, logs []string) []string {
	names := make([]string, len(outputs))
	for i := range outputs {
		names[i] = fileName(&outputs[i])
	}
	sources := map[string]string{}
	for _, container := range logs {
		sources[container+".log"] = ""
	}
	for i := range outputs {
		output := &outputs[i]
		if output.Key() != "" || output.PlainURL() {
			continue
		}
		source := path.Clean(output.Path) + extension(output.Archive)
		if other, taken := sources[names[i]]; taken && other != source {
			free := output.Name + "-" + names[i]
			for slices.Contains(names, free) || slices.Contains(logs, strings.TrimSuffix(free, ".log")) {
				free = output.Name + "-" + free
			}
			names[i] = free
		}
		sources[names[i]] = source
	}
	return names
}

func fileName(output *workflow.Artifact) string {
	suffix := extension(output.Archive)
	if base := path.Base(path.Join("/", output.Path)); suffix == "" && base != "/" {
		return base
	}
	return output.Name + suffix
}

func extension(archive *workflow.ArchiveStrategy) string {
	switch {
	case archive != nil && archive.None != nil:
		return ""
	case archive != nil && archive.Zip != nil:
		return ".zip"
	}
	return ".tgz"
}

// conditionBucketIgnored names a bucket that a location gave without an endpoint, and that the repository's has replaced.
const conditionBucketIgnored workflow.ConditionType = "ArtifactBucketIgnored"

// noteIgnoredBucket reports the first such bucket of a workflow.
func (p *pass) noteIgnoredBucket(written, used *workflow.ArtifactLocation) {
	warning := written.IgnoredBucket(used)
	if warning != "" && !p.rehearsing() && p.wf.Status.FindCondition(conditionBucketIgnored) == nil {
		p.noteCondition(conditionBucketIgnored, warning)
	}
}
