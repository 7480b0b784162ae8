package validate

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func (c *checker) checkMemoize(path string, memoize *workflow.Memoize) {
	if memoize == nil {
		return
	}
	path += ".memoize"
	switch key := memoize.Key; {
	case key == "":
		c.add(path+".key", "is required")
	case !tmpl.HasTag(key) && (key[0] == '-' || !isWord(key, "-")):
		c.add(path+".key", "%q is not a valid key: use letters, digits and '-', and do not start with '-'", key)
	}
	if cache := memoize.Cache; cache == nil || cache.ConfigMap == nil || cache.ConfigMap.Name == "" {
		c.add(path+".cache.configMap.name", "is required")
	} else if !tmpl.HasTag(cache.ConfigMap.Name) {
		c.checkObjectName(path+".cache.configMap.name", cache.ConfigMap.Name, false)
	}
	c.checkUnitDuration(path, "maxAge", memoize.MaxAge)
}
