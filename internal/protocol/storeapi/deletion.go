package storeapi

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
)

const (
	// HeaderMark carries the Mark of an artifact that is uploaded.
	HeaderMark = "Tiphys-Mark"
	// MaxMark is the length of the longest mark, in bytes.
	MaxMark = 128
)

// Mark is kept with each file that a workflow saves, in a bucket or in the store, so that artifact GC can tell
// its files from anyone else's. The key is the artifact's, also for the files of a directory.
func Mark(workflowUID, key string) string {
	sum := sha256.Sum256([]byte(key))
	return workflowUID + "/" + hex.EncodeToString(sum[:8])
}

// MarkedBy reports whether a mark is one of that workflow's.
func MarkedBy(mark, workflowUID string) bool { return strings.HasPrefix(mark, workflowUID+"/") }

// Deletion describes the files of one artifact that is collected.
type Deletion struct {
	Key string `json:"key"`
	// Loose says that the artifact may be a directory, whose files have keys below Key.
	Loose bool   `json:"loose,omitempty"`
	Mark  string `json:"mark"`
	// Argo's executor leaves no mark. A file at Key that has none
	// counts as the artifact's if it was written before UnmarkedUntil.
	UnmarkedUntil time.Time `json:"unmarkedUntil,omitzero"`
	// Private extends that to the files below Key, which is in a folder that is the workflow's alone.
	Private bool `json:"private,omitempty"`
}

// Covers reports whether a file, at Key or below it, is the artifact's.
func (d Deletion) Covers(below bool, mark string, written time.Time) bool {
	if mark != "" {
		return mark == d.Mark
	}
	return (d.Private || !below) && written.Before(d.UnmarkedUntil)
}
