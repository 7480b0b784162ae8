package validate

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// checkLocation checks a location that is read, written or both.
func (c *checker) checkLocation(path string, l *workflow.ArtifactLocation) {
	if l.Ambiguous() {
		c.addGraded(asRisk, path, "takes only one of %s", workflow.LocationKindNames)
	}
	l.Check(func(kind string) workflow.LocationChecker { return locationChecker{c, path + "." + kind, kind} })
}

// locationChecker checks the field of a location that is at path.
type locationChecker struct {
	c          *checker
	path, kind string
}

func (l locationChecker) Missing(field string)                   { l.c.add(l.path+"."+field, "is required") }
func (l locationChecker) Plugin(plugin *workflow.PluginArtifact) { l.c.checkPlugin(l.path, plugin) }
func (l locationChecker) Unsupported()                           { l.c.refuse(l.path, "the "+l.kind+" location", "") }

// Request finds only risks: an argument may replace the location, and an optional artifact may never use it.
func (l locationChecker) Request(url string, headers []workflow.HTTPHeader) {
	l.c.graded(asRisk, func() {
		l.c.checkURL(l.path+".url", url)
		l.c.checkHeaders(l.path+".headers", headers)
	})
}

func (c *checker) checkPlugin(path string, plugin *workflow.PluginArtifact) {
	if name := plugin.Name; name != workflow.StoreName {
		if name != "" && !tmpl.HasTag(name) {
			advice := fmt.Sprintf("; the built-in store is %q", workflow.StoreName)
			c.refuse(path+".name", fmt.Sprintf("the artifact plugin %q", name), advice)
		}
		return
	}
	if tmpl.HasTag(plugin.Configuration) {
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

// checkDestination checks a location that an artifact is written to.
func (c *checker) checkDestination(path string, l *workflow.ArtifactLocation) {
	switch {
	case l.ReadOnly():
		c.addGraded(atRunTime, path+"."+l.Kind(), "can only be read; an output goes to s3, http or the built-in store")
	case namesPackage(l) && !tmpl.HasTag(l.Plugin.Key) && strings.Contains(l.Plugin.Key, "/"):
		c.add(path+".plugin.key", "a package is published whole, in the workflow's namespace, "+
			"so the key is name@version with no '/'")
	case namesPackage(l):
		if ref, err := parsePackage(l.Plugin.Key); err == nil && ref.Version == storeapi.Latest {
			c.add(path+".plugin.key", "publishing a package takes a version, as in %s@1.0.0", ref.Name)
		}
	}
}

func (c *checker) checkArchiveLocation(t *template) {
	if t.ArchiveLocation == nil || !t.leaf() {
		return
	}
	path := t.path + ".archiveLocation"
	c.checkLocation(path, t.ArchiveLocation)
	if namesPackage(t.ArchiveLocation) {
		c.add(path+".plugin", "is a folder for all of a step's outputs, so it cannot be a package")
	}
}

// checkURL does not quote the URL, which may hold a password.
func (c *checker) checkURL(path, text string) {
	if tmpl.HasTag(text) {
		return
	}
	if text == "" {
		c.add(path, "is required")
	} else if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		c.add(path, "is not a URL that starts with http:// or https://")
	}
}

func (c *checker) checkHeaders(path string, headers []workflow.HTTPHeader) {
	for i, header := range headers {
		switch {
		case header.Name == "":
			c.add(index(path, i)+".name", "is required")
		case !tmpl.HasTag(header.Name) && !isWord(header.Name, httpToken):
			c.add(index(path, i)+".name", "%q is not the name of a header", header.Name)
		}
		from := header.ValueFrom
		if from != nil && from.SecretKeyRef != nil && (from.SecretKeyRef.Name == "" || from.SecretKeyRef.Key == "") {
			c.add(index(path, i)+".valueFrom.secretKeyRef", "needs both name and key")
		}
	}
}

// httpToken is what HTTP allows in a method or a header's name, beside letters and digits.
const httpToken = "!#$%&'*+-.^_`|~"
