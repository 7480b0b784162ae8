package validate

import (
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func (c *checker) checkPlugin(path string, plugin *workflow.PluginArtifact) {
	if plugin.External() && plugin.Configuration == "" && !tmpl.HasTag(plugin.Name) {
		c.addGraded(asRisk, path+".name", "with no configuration, the artifact is in the repository, whether or not that is "+
			"the plugin %q; the built-in store is %q", plugin.Name, workflow.StoreName)
	}
	if plugin.Name != workflow.StoreName || tmpl.HasTag(plugin.Configuration) {
		return
	}
	isPackage, err := plugin.IsPackage()
	if err != nil {
		c.add(path, "%v", err)
	}
	if isPackage && !tmpl.HasTag(plugin.Key) {
		if _, err := parsePackage(plugin.Key); err != nil {
			c.add(path+".key", "%v", err)
		}
	}
}

// parsePackage reads a key, which means the same in every namespace. It may go on to a path inside the package.
func parsePackage(key string) (storeapi.Ref, error) {
	ref, _, _ := strings.Cut(key, "/")
	return storeapi.ParseRef("default", ref)
}

// namesPackage reports whether l is sure to be a package of the built-in store.
func namesPackage(l *workflow.ArtifactLocation) bool {
	if l.Plugin == nil || l.Plugin.Name != workflow.StoreName {
		return false
	}
	isPackage, _ := l.Plugin.IsPackage() // checkPlugin reports a failure
	return isPackage
}

// checkSource checks a location that an artifact is read from.
func (c *checker) checkSource(path string, l *workflow.ArtifactLocation) {
	if l.Plugin != nil && l.Plugin.Key == "" && l.Plugin.Name == workflow.StoreName && !namesPackage(l) {
		c.add(path+".plugin.key", "is required")
	}
}

// checkPluginDestination checks a location that an artifact is written to, if it is a package.
func (c *checker) checkPluginDestination(path string, l *workflow.ArtifactLocation) {
	switch {
	case namesPackage(l) && !tmpl.HasTag(l.Plugin.Key) && strings.Contains(l.Plugin.Key, "/"):
		c.add(path+".plugin.key", "a package is published whole, in the workflow's namespace, "+
			"so the key is name@version with no '/'")
	case namesPackage(l):
		if ref, err := parsePackage(l.Plugin.Key); err == nil && ref.Version == storeapi.Latest {
			c.add(path+".plugin.key", "publishing a package takes a version, as in %s@1.0.0", ref.Name)
		}
	}
}

// checkPluginFolder checks a template's archiveLocation.
func (c *checker) checkPluginFolder(path string, l *workflow.ArtifactLocation) {
	if namesPackage(l) {
		c.add(path+".plugin", "is a folder for all of a step's outputs, so it cannot be a package")
	}
}
