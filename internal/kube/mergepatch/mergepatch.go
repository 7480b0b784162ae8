// Package mergepatch applies users' strategic merge patches, which the library cannot be trusted with alone.
package mergepatch

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// Merge returns a patched copy of base that shares no memory with it. It rounds large numbers in raw JSON.
func Merge[T any](base *T, patch []byte) (merged *T, err error) {
	// The library panics on some malformed directives, such as "$retainKeys: [{}]".
	defer func() {
		if cause := recover(); cause != nil {
			merged, err = nil, fmt.Errorf("not a valid strategic merge patch: %v", cause)
		}
	}()
	original, err := json.Marshal(base)
	if err != nil {
		return nil, err
	}
	merged = new(T)
	data, err := strategicpatch.StrategicMergePatch(original, patch, *merged)
	if err != nil {
		return nil, err
	}
	return merged, json.Unmarshal(data, merged)
}
