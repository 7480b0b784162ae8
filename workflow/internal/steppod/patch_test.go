package steppod

import "testing"

// A patch is the user's text, handed to a merge that was written for valid input.
func TestMalformedPatchesGiveAnErrorOrAWholePod(t *testing.T) {
	for _, patch := range []string{
		"null", "containers: null", "containers: [null]", "containers: [null, {name: main}]", "$patch: replace", "$patch: delete",
		"containers: [{name: null}]", "containers: [{name: main, env: [null]}]", "containers: [{name: main, args: [null]}]",
		"$retainKeys: [{}]", "$retainKeys: 1", "$setElementOrder/containers: [1]", "$setElementOrder/containers: [null]",
		"{$setElementOrder/containers: [{name: {}}, {name: {}}], containers: [{name: main}]}",
		"$deleteFromPrimitiveList/containers: [{}]", "initContainers: [{name: init, resources: null, securityContext: null}]",
	} {
		t.Run(patch, func(t *testing.T) {
			r := request(t, "", "container: {image: i, command: [c], args: [a], env: [{name: A}]}")
			r.Template.PodSpecPatch, r.CaptureResult = patch, true
			if pod, err := Build(r); err == nil && (len(pod.Spec.Containers) != 2 || named(t, pod, "main").Image != "i") {
				t.Errorf("containers = %+v", pod.Spec.Containers)
			}
		})
	}
}
