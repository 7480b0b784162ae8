package offload

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tiphys-io/tiphys/workflow"
)

// Resource is that of segments.
var Resource = schema.GroupVersionResource{Group: "tiphys.io", Version: "v1alpha1", Resource: "workflowsegments"}

// Kind is that of segments.
const Kind = "WorkflowSegment"

const (
	// AnnotationBase names the version of the workflow that a segment was written for. See BaseOf.
	AnnotationBase = "tiphys.io/base"
	// AnnotationBytes is the length of a segment's data as it is stored.
	AnnotationBytes = "tiphys.io/bytes"

	idBytes = 16
)

// Segment is a piece of a log. It has no owner reference, or a foreground deletion
// would take the nodes from a workflow that has yet to clean up.
type Segment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Data []byte `json:"data"`
}

// BaseOf identifies one version of a workflow. Only the write that replaces that version can commit the segments
// that were written for it. So a segment that any later version does not name is garbage for good.
func BaseOf(wf *metav1.ObjectMeta) string { return string(wf.UID) + "/" + wf.ResourceVersion }

func newSegment(wf *metav1.ObjectMeta, data []byte) *Segment {
	s := &Segment{
		TypeMeta: metav1.TypeMeta{APIVersion: Resource.GroupVersion().String(), Kind: Kind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: wf.Namespace, Labels: map[string]string{workflow.LabelWorkflow: wf.Name},
			Annotations: map[string]string{AnnotationBase: BaseOf(wf), AnnotationBytes: strconv.Itoa(encodedLen(len(data)))},
		},
		Data: data,
	}
	s.Name = segmentName(wf.Name, s.id())
	return s
}

// id covers the base, so that no write can name a segment that has been found to be garbage.
func (s *Segment) id() string {
	hash := sha256.New()
	hash.Write([]byte(s.Annotations[AnnotationBase] + "\n"))
	hash.Write(s.Data)
	return hex.EncodeToString(hash.Sum(nil)[:idBytes])
}

func segmentName(workflowName, id string) string { return workflowName + "-" + id }

// WorkflowOf returns the name of the only workflow that can name a segment.
func WorkflowOf(segmentName string) string {
	return segmentName[:max(0, strings.LastIndexByte(segmentName, '-'))]
}

func encodedLen(bytes int) int { return base64.StdEncoding.EncodedLen(bytes) }
