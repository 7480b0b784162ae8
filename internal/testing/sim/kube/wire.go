package kube

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

var (
	protobufMagic = []byte("k8s\x00")
	metadataKind  = runtime.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "PartialObjectMetadata"}
)

// format is how one request's objects are sent: custom resources as JSON, and all else as protobuf.
type format struct {
	resource     Resource
	metadataOnly bool
}

func (f format) isJSON() bool { return f.resource.custom() && !f.metadataOnly }

func (f format) contentType() string {
	if f.isJSON() {
		return runtime.ContentTypeJSON
	}
	return runtime.ContentTypeProtobuf
}

func (f format) kind() runtime.TypeMeta {
	if f.metadataOnly {
		return metadataKind
	}
	return kinds[f.resource]
}

// must is for encoding the API's own types, which cannot fail.
func must(data []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return data
}

func envelope(kind runtime.TypeMeta, message []byte) []byte {
	return slices.Concat(protobufMagic, must((&runtime.Unknown{TypeMeta: kind, Raw: message}).Marshal()))
}

// message returns an object as it stands in a list.
func (f format) message(obj *Object) []byte {
	switch kind := f.kind(); {
	case f.isJSON():
		text := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":%s`,
			kind.APIVersion, kind.Kind, must(json.Marshal(&obj.ObjectMeta)))
		if obj.Spec != nil {
			text = slices.Concat(text, []byte(`,"spec":`), obj.Spec)
		}
		if obj.Status != nil {
			text = slices.Concat(text, []byte(`,"status":`), obj.Status)
		}
		if obj.SegmentData != nil {
			text = slices.Concat(text, []byte(`,"data":`), obj.SegmentData)
		}
		return append(text, '}')
	case !f.metadataOnly && obj.PodSpec != nil:
		return must(obj.Pod().Marshal())
	case !f.metadataOnly && obj.Data != nil:
		return must((&corev1.ConfigMap{ObjectMeta: obj.ObjectMeta, Data: obj.Data}).Marshal())
	}
	// Metadata is the first field of every kind.
	return must((&metav1.PartialObjectMetadata{ObjectMeta: obj.ObjectMeta}).Marshal())
}

func (f format) object(obj *Object) []byte {
	if f.isJSON() {
		return f.message(obj)
	}
	return envelope(f.kind(), f.message(obj))
}

func (f format) list(objects []*Object, version string) []byte {
	kind, items := f.kind(), make([][]byte, len(objects))
	kind.Kind += "List"
	for i, obj := range objects {
		items[i] = f.message(obj)
	}
	if f.isJSON() {
		return fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"resourceVersion":%q},"items":[%s]}`,
			kind.APIVersion, kind.Kind, version, bytes.Join(items, []byte(",")))
	}
	const itemsTag = 2<<3 | 2 // the second field of every list, with a length
	message := must((&metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}).Marshal())
	for _, item := range items {
		message = append(binary.AppendUvarint(append(message, itemsTag), uint64(len(item))), item...)
	}
	return envelope(kind, message)
}

func (f format) status(status metav1.Status) []byte {
	status.APIVersion, status.Kind = "v1", "Status"
	if f.isJSON() {
		return must(json.Marshal(&status))
	}
	return envelope(runtime.TypeMeta{APIVersion: status.APIVersion, Kind: status.Kind}, must(status.Marshal()))
}

// event frames an encoded object for a watch.
func (f format) event(eventType watch.EventType, object []byte) []byte {
	if f.isJSON() {
		return slices.Concat([]byte(`{"type":"`+eventType+`","object":`), object, []byte("}\n"))
	}
	event := must((&metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: object}}).Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}

// decode reads a request's body, in either encoding.
func decode(body []byte, into interface{ Unmarshal([]byte) error }) error {
	message, isProtobuf := bytes.CutPrefix(body, protobufMagic)
	if !isProtobuf {
		return json.Unmarshal(body, into)
	}
	var wrapped runtime.Unknown
	if err := wrapped.Unmarshal(message); err != nil {
		return err
	}
	return into.Unmarshal(wrapped.Raw)
}

func decodeObject(resource Resource, body []byte) (*Object, error) {
	switch resource {
	case Pods:
		var pod corev1.Pod
		err := decode(body, &pod)
		return &Object{Resource: resource, ObjectMeta: pod.ObjectMeta, PodSpec: &pod.Spec}, err
	case ConfigMaps:
		var configMap corev1.ConfigMap
		err := decode(body, &configMap)
		return &Object{Resource: resource, ObjectMeta: configMap.ObjectMeta, Data: configMap.Data}, err
	case DisruptionBudgets:
		var pdb policyv1.PodDisruptionBudget
		err := decode(body, &pdb)
		return &Object{Resource: resource, ObjectMeta: pdb.ObjectMeta}, err
	case Workflows, Segments:
		var wf struct {
			Metadata           metav1.ObjectMeta
			Spec, Status, Data json.RawMessage
		}
		err := json.Unmarshal(body, &wf)
		return &Object{Resource: resource, ObjectMeta: wf.Metadata, Spec: wf.Spec, Status: wf.Status, SegmentData: wf.Data}, err
	}
	return nil, unsupported("writing %s", resource)
}
