package validate

import (
	"net/url"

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
func (l locationChecker) Risk(message string)                    { l.c.addGraded(asRisk, l.path, "%s", message) }

func (l locationChecker) Unsupported(route string) {
	l.c.refuse(l.path, "the "+l.kind+" location", ": "+route)
}

func (l locationChecker) URL(field, url string) {
	l.c.graded(asRisk, func() { l.c.checkURL(l.path+"."+field, url) })
}

// Request finds only risks: an argument may replace the location, and an optional artifact may never use it.
func (l locationChecker) Request(url string, headers []workflow.HTTPHeader) {
	l.c.graded(asRisk, func() {
		l.c.checkURL(l.path+".url", url)
		l.c.checkHeaders(l.path+".headers", headers)
	})
}

// checkDestination checks a location that an artifact is written to.
func (c *checker) checkDestination(path string, l *workflow.ArtifactLocation) {
	if l.ReadOnly() {
		c.addGraded(atRunTime, path+"."+l.Kind(), "can only be read; an output goes to s3, gcs, azure, artifactory, http or plugin")
		return
	}
	c.checkPluginDestination(path, l)
}

func (c *checker) checkArchiveLocation(t *template) {
	if t.ArchiveLocation == nil || !t.leaf() {
		return
	}
	path := t.path + ".archiveLocation"
	c.checkLocation(path, t.ArchiveLocation)
	c.checkPluginFolder(path, t.ArchiveLocation)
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
