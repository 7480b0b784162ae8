package scope

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
)

// Sources supply the values that come from outside the workflow.
type Sources interface {
	ConfigMapValue(ref *corev1.ConfigMapKeySelector) (string, error)
	// PinPackage replaces a package's version `latest`, and leaves any other location as it is.
	PinPackage(location workflow.ArtifactLocation) (workflow.ArtifactLocation, error)
}

// Cluster is the Sources of a real run.
type Cluster struct {
	Workflow *draft.Draft
	Facts    *facts.Reader
}

func (c Cluster) ConfigMapValue(ref *corev1.ConfigMapKeySelector) (string, error) {
	configMap, err := c.Facts.ConfigMap(ref.Name)
	switch {
	case err != nil:
		return "", err
	case configMap == nil:
		return "", fmt.Errorf("%w: ConfigMap %q does not exist", ErrNoValue, ref.Name)
	case configMap.Labels[workflow.LabelConfigMapType] != workflow.ConfigMapOfParameters:
		// The label is the consent of the map's owner: the controller reads it with its own rights.
		return "", fmt.Errorf("%w: ConfigMap %q lacks the label %s=Parameter", ErrNoValue, ref.Name, workflow.LabelConfigMapType)
	}
	value, found := configMap.Data[ref.Key]
	if !found {
		return "", fmt.Errorf("%w: ConfigMap %q has no key %q", ErrNoValue, ref.Name, ref.Key)
	}
	return value, nil
}

// pins are the versions that `latest` stands for. The UID keeps them from applying to a resubmitted copy.
type pins struct {
	UID      string            `json:"uid"`
	Versions map[string]string `json:"versions"`
}

// PinPackage implements Sources with the version that was the newest when the workflow first used the package.
func (c Cluster) PinPackage(location workflow.ArtifactLocation) (workflow.ArtifactLocation, error) {
	if location.Plugin == nil {
		return location, nil
	}
	if isPackage, err := location.Plugin.IsPackage(); err != nil || !isPackage {
		return location, err
	}
	ref, subPath, _ := strings.Cut(location.Key(), "/")
	name, version, versioned := strings.Cut(ref, "@")
	if versioned && version != storeapi.Latest {
		return location, nil
	}
	wf := c.Workflow
	var pinned pins
	err := json.Unmarshal([]byte(wf.Annotations[workflow.AnnotationPackages]), &pinned)
	if err != nil || pinned.UID != string(wf.UID) {
		pinned = pins{UID: string(wf.UID)}
	}
	if pinned.Versions[name] == "" {
		latest, err := c.Facts.LatestVersion(name)
		if err != nil {
			return location, err
		}
		if latest == "" {
			return location, fmt.Errorf("%w: there is no package %q in namespace %q", ErrNoValue, name, wf.Namespace)
		}
		lazymap.Set(&pinned.Versions, name, latest)
		wf.SetAnnotation(workflow.AnnotationPackages, jsontext.Encode(pinned))
	}
	return location.WithKey(path.Join(name+"@"+pinned.Versions[name], subPath)), nil
}
