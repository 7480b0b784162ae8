package steppod

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/mergepatch"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// argoContainers are in Argo's pods, so patches written for Argo name them. In
// ours such an entry would add a container with no image.
var argoContainers = []string{initContainer, waitContainer, supervisorContainer}

// ownFields are what a patch may say of our containers. The rest, such as an image or arguments, was written for Argo's program.
var ownFields = []string{"resources", "securityContext", "env", "envFrom", "volumeMounts"}

// object is one level of a patch, which has directives that no API type holds.
type object = map[string]json.RawMessage

func (b *builder) applyPatches() {
	if b.Workflow.Spec.PodSpecPatch == "" && b.Template.PodSpecPatch == "" {
		return
	}
	b.attachDeclaredVolumes() // a patch may edit a declared volume, and may supply one that is missing
	b.applyPatch("spec.podSpecPatch", b.Workflow.Spec.PodSpecPatch, b.sharedScope())
	b.applyPatch("podSpecPatch", b.Template.PodSpecPatch, b.Scope)
	if b.mainIsAgent() {
		b.fitActorToPatch()
	}
}

func (b *builder) applyPatch(field, text string, scope tmpl.Scope) {
	patch, err := parsePatch(*expand(b, field, &text, scope))
	b.checkField(field, err)
	if b.err != nil || len(patch) == 0 {
		return
	}
	for _, list := range []string{"initContainers", "containers"} {
		b.checkField(field+": "+list, b.setAsideArgoContainers(patch, list))
	}
	b.checkField(field, merge(&b.pod.Spec, encode(patch)))
}

func parsePatch(text string) (object, error) {
	data := []byte(text)
	if !json.Valid(data) { // YAML lacks some of JSON's escapes
		var err error
		if data, err = yaml.YAMLToJSON(data); err != nil {
			return nil, err
		}
	}
	var patch object
	if json.Unmarshal(data, &patch) != nil {
		return nil, errors.New("want a map of a pod spec's fields")
	}
	// The decoder names a field of the wrong type; the merge would not.
	return patch, json.Unmarshal(data, &corev1.PodSpec{})
}

// setAsideArgoContainers removes their entries from one list of the patch, and
// keeps what applies to our own containers for when those are made.
func (b *builder) setAsideArgoContainers(patch object, list string) error {
	if patch[list] == nil {
		return nil
	}
	var entries, kept []object
	if err := json.Unmarshal(patch[list], &entries); err != nil {
		return err
	}
	for _, entry := range entries {
		var name string
		_ = json.Unmarshal(entry["name"], &name) // left empty if there is none
		usersOwn := list == "initContainers" && findContainer(b.pod.Spec.InitContainers, name) != nil
		switch {
		case name == "" && entry["$patch"] == nil:
			return errors.New("an entry has no name")
		case usersOwn || !slices.Contains(argoContainers, name):
			kept = append(kept, entry)
		case name != supervisorContainer:
			maps.DeleteFunc(entry, func(field string, _ json.RawMessage) bool { return !slices.Contains(ownFields, field) })
			lazymap.Set(&b.patches, name, append(b.patches[name], encode(entry)))
		}
	}
	switch len(kept) {
	case len(entries):
	case 0:
		delete(patch, list)
	default:
		patch[list] = encode(kept)
	}
	return nil
}

// merge replaces *target by a patched copy that shares no memory with it.
func merge[T any](target *T, patch []byte) error {
	patched, err := mergepatch.Merge(target, patch)
	if err == nil {
		*target = *patched
	}
	return err
}

// encode is for values that hold only text or were decoded from JSON, and so always encode.
func encode[T any](v T) []byte {
	data, _ := json.Marshal(v)
	return data
}
