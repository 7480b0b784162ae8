package transfer

import (
	"path"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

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
