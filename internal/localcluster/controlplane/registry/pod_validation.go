package registry

import (
	"math"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	specPath     = field.NewPath("spec")
	deadlinePath = specPath.Child("activeDeadlineSeconds")

	restartPolicies = []corev1.RestartPolicy{
		corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever,
	}
)

// validatePod checks the mistakes that a workflow's author is likely to make, which is a
// part of what Kubernetes checks.
func validatePod(pod *corev1.Pod) (errs field.ErrorList) {
	spec := &pod.Spec
	volumes := sets.New[string]()
	for i, volume := range spec.Volumes {
		errs = append(errs, validateUniqueName(specPath.Child("volumes").Index(i).Child("name"), volume.Name, volumes)...)
	}
	if len(spec.Containers) == 0 {
		errs = append(errs, field.Required(specPath.Child("containers"), ""))
	}
	names := sets.New[string]()
	for i := range spec.Containers {
		errs = append(errs, validateContainer(specPath.Child("containers").Index(i), &spec.Containers[i], names, volumes)...)
	}
	for i := range spec.InitContainers {
		errs = append(errs,
			validateContainer(specPath.Child("initContainers").Index(i), &spec.InitContainers[i], names, volumes)...)
	}
	if !slices.Contains(restartPolicies, spec.RestartPolicy) {
		errs = append(errs, field.NotSupported(specPath.Child("restartPolicy"), spec.RestartPolicy, restartPolicies))
	}
	if deadline := spec.ActiveDeadlineSeconds; deadline != nil && (*deadline < 1 || *deadline > math.MaxInt32) {
		errs = append(errs, field.Invalid(deadlinePath, *deadline, validation.InclusiveRangeError(1, math.MaxInt32)))
	}
	return errs
}

func validateContainer(path *field.Path, c *corev1.Container, names, volumes sets.Set[string]) field.ErrorList {
	errs := validateUniqueName(path.Child("name"), c.Name, names)
	if c.Image == "" {
		errs = append(errs, field.Required(path.Child("image"), ""))
	} else if c.Image != strings.TrimSpace(c.Image) {
		errs = append(errs, field.Invalid(path.Child("image"), c.Image, "must not have leading or trailing whitespace"))
	}
	for i, env := range c.Env {
		envPath := path.Child("env").Index(i)
		errs = append(errs, invalid(envPath.Child("name"), env.Name, validation.IsRelaxedEnvVarName(env.Name))...)
		if env.Value != "" && env.ValueFrom != nil {
			errs = append(errs, field.Invalid(envPath.Child("valueFrom"), "", "may not be specified when `value` is not empty"))
		}
	}
	for name, request := range c.Resources.Requests {
		requestPath := path.Child("resources", "requests").Key(string(name))
		if request.Sign() < 0 {
			errs = append(errs, field.Invalid(requestPath, request.String(), "must be greater than or equal to 0"))
		}
		if limit, ok := c.Resources.Limits[name]; ok && request.Cmp(limit) > 0 {
			errs = append(errs,
				field.Invalid(requestPath, request.String(), "must be less than or equal to the limit of "+limit.String()))
		}
	}
	return append(errs, validateMounts(path.Child("volumeMounts"), c.VolumeMounts, volumes)...)
}

func validateMounts(path *field.Path, mounts []corev1.VolumeMount, volumes sets.Set[string]) (errs field.ErrorList) {
	targets := sets.New[string]()
	for i, mount := range mounts {
		path := path.Index(i)
		if !volumes.Has(mount.Name) {
			errs = append(errs, field.NotFound(path.Child("name"), mount.Name))
		}
		if mount.MountPath == "" {
			errs = append(errs, field.Required(path.Child("mountPath"), ""))
		} else if targets.Has(mount.MountPath) {
			errs = append(errs, field.Invalid(path.Child("mountPath"), mount.MountPath, "must be unique"))
		}
		targets.Insert(mount.MountPath)
		if filepath.IsAbs(mount.SubPath) || slices.Contains(strings.Split(mount.SubPath, "/"), "..") {
			errs = append(errs, field.Invalid(path.Child("subPath"), mount.SubPath, "must be a relative path without '..'"))
		}
	}
	return errs
}

// validateUniqueName adds name to seen.
func validateUniqueName(path *field.Path, name string, seen sets.Set[string]) field.ErrorList {
	if name == "" {
		return field.ErrorList{field.Required(path, "")}
	}
	if seen.Has(name) {
		return field.ErrorList{field.Duplicate(path, name)}
	}
	seen.Insert(name)
	return invalid(path, name, validation.IsDNS1123Label(name))
}

// validatePodUpdate lets a deadline be set or lowered. With no scheduler to bind pods, it
// also lets a node set the nodeName of a pod that has none.
func validatePodUpdate(pod, old *corev1.Pod) (errs field.ErrorList) {
	if was := old.Spec.ActiveDeadlineSeconds; was != nil {
		if now := pod.Spec.ActiveDeadlineSeconds; now == nil {
			errs = append(errs, field.Invalid(deadlinePath, nil, "must not update from a positive integer to nil value"))
		} else if *now > *was {
			errs = append(errs, field.Invalid(deadlinePath, *now, "must be less than or equal to previous value"))
		}
	}
	rest := pod.Spec
	rest.ActiveDeadlineSeconds = old.Spec.ActiveDeadlineSeconds
	if old.Spec.NodeName == "" && old.DeletionTimestamp == nil {
		rest.NodeName = ""
	}
	if !equality.Semantic.DeepEqual(&rest, &old.Spec) {
		errs = append(errs, field.Forbidden(specPath,
			"pod updates may not change fields other than `spec.activeDeadlineSeconds`, "+
				"or `spec.nodeName` of a pod that has none and is not being deleted"))
	}
	return errs
}

func invalid(path *field.Path, value string, messages []string) (errs field.ErrorList) {
	for _, message := range messages {
		errs = append(errs, field.Invalid(path, value, message))
	}
	return errs
}
