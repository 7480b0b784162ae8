package kube

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podPatch has the fields that the controller patches, of which a workflow shares the metadata. A patch with any other is unsupported.
type podPatch struct {
	Metadata struct {
		UID             types.UID          `json:"uid"`
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels"`
		Annotations     map[string]string  `json:"annotations"`
		DropFinalizers  []string           `json:"$deleteFromPrimitiveList/finalizers"`
	} `json:"metadata"`
	Spec struct {
		ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds"`
	} `json:"spec"`
}

func (s *Server) patch(key Key, body []byte) (*Object, error) {
	var patch podPatch
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&patch); err != nil || key.Resource != Pods && key.Resource != Workflows {
		return nil, unsupported("the patch %s of %s", body, key.Resource)
	}
	old, meta := s.objects[key], &patch.Metadata
	switch {
	case old == nil:
		return nil, notFound(key)
	case meta.UID != "" && meta.UID != old.UID:
		return nil, invalid(old, "metadata.uid", "field is immutable")
	}
	pod := old.Copy()
	pod.ResourceVersion = meta.ResourceVersion
	for label, value := range meta.Labels {
		if value == nil {
			delete(pod.Labels, label)
		} else {
			pod.Labels[label] = *value
		}
	}
	for key, value := range meta.Annotations {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	for _, finalizer := range meta.DropFinalizers {
		pod.RemoveFinalizer(finalizer)
	}
	if seconds := patch.Spec.ActiveDeadlineSeconds; seconds != nil {
		spec := *old.PodSpec
		if spec.ActiveDeadlineSeconds != nil && *seconds > *spec.ActiveDeadlineSeconds {
			return nil, invalid(old, "spec.activeDeadlineSeconds", "must be less than or equal to previous value")
		}
		spec.ActiveDeadlineSeconds, pod.PodSpec = seconds, &spec
	}
	return s.Update(pod)
}
