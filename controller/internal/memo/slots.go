package memo

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// annotationShared, set to "true" on a cache, lets each namespace use what the others have saved in it.
const annotationShared = "tiphys.io/shared"

// slot returns the key of the map under which a namespace has its entry for a key.
//
// That is the key itself, where Argo looks, unless another namespace has taken it. An entry
// that names no namespace is Argo's, and serves all. No key of a workflow's has a dot.
func slot(cache *corev1.ConfigMap, namespace, key string) string {
	if cache.Annotations[annotationShared] == "true" {
		return key
	}
	own := namespace + "." + key
	if len(own) > validation.DNS1123SubdomainMaxLength {
		own = fmt.Sprintf("%s.%x.sha256", namespace, sha256.Sum256([]byte(key)))
	}
	var first struct {
		Namespace string `json:"namespace"`
	}
	_ = json.Unmarshal([]byte(cache.Data[key]), &first) // a malformed entry is nobody's
	if _, has := cache.Data[own]; has || first.Namespace != "" && first.Namespace != namespace {
		return own
	}
	return key
}
