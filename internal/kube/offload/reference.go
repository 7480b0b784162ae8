// Package offload stores the nodes of a workflow that is too large for one object.
//
// The nodes are a log of changes. Its end is in the Workflow, and all before that is in immutable
// WorkflowSegments which the Workflow names by their hashes. A segment counts from the conditional write
// of the Workflow that names it, so there is still one commit point. docs/large-workflows.md has the format.
package offload

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Field is the field of the status that holds the reference. Argo's clients keep it, and do not edit the nodes while it is set.
const Field = "offloadNodeStatusVersion"

const (
	// prefix tells our references from Argo's, which are keys in its database.
	prefix        = "tiphys/"
	formatVersion = "v1"

	// maxSegments bounds the calls that a crafted reference can make a reader send.
	maxSegments = 4096
)

// IsReference reports whether a value of Field is ours, in any version of the format.
func IsReference(value string) bool { return strings.HasPrefix(value, prefix) }

// reference is a parsed value of Field. The log is the data of sealed, then that of open, then tail.
type reference struct {
	size         int
	sealed, open []string
	tail         []byte
}

func (r *reference) String() string {
	return strings.Join([]string{
		prefix + formatVersion, strconv.Itoa(r.size), strings.Join(r.sealed, ","), strings.Join(r.open, ","),
		base64.StdEncoding.EncodeToString(r.tail),
	}, ":")
}

func parseReference(value string) (*reference, error) {
	parts := strings.SplitN(strings.TrimPrefix(value, prefix), ":", 5)
	if parts[0] != formatVersion {
		return nil, fmt.Errorf("its format is %.20q, and this release of Tiphys reads only %s", parts[0], formatVersion)
	}
	if len(parts) != 5 {
		return nil, fmt.Errorf("it has %d parts, not 5", len(parts))
	}
	r := &reference{}
	var errs [4]error
	r.size, errs[0] = strconv.Atoi(parts[1])
	r.sealed, errs[1] = parseIDs(parts[2])
	r.open, errs[2] = parseIDs(parts[3])
	r.tail, errs[3] = base64.StdEncoding.DecodeString(parts[4])
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("%.200s", err.Error())
	}
	if len(r.sealed)+len(r.open) > maxSegments {
		return nil, fmt.Errorf("it names more than %d segments", maxSegments)
	}
	return r, nil
}

func parseIDs(list string) ([]string, error) {
	if list == "" {
		return nil, nil
	}
	ids := strings.Split(list, ",")
	for _, id := range ids {
		if hash, err := hex.DecodeString(id); err != nil || len(hash) != idBytes {
			return nil, fmt.Errorf("%q is not the ID of a segment", id)
		}
	}
	return ids, nil
}

// Referenced returns the names of the segments that a workflow needs, given its value of Field.
func Referenced(workflowName, value string) ([]string, error) {
	if !IsReference(value) {
		return nil, nil
	}
	r, err := parseReference(value)
	if err != nil {
		return nil, err
	}
	names := slices.Concat(r.sealed, r.open)
	for i, id := range names {
		names[i] = segmentName(workflowName, id)
	}
	return names, nil
}
