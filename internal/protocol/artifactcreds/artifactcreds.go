// Package artifactcreds owns the volume that brings credentials to the containers that
// move artifacts. It links no driver, so whatever builds a pod can import it.
package artifactcreds

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	volumeName = "tiphys-access"
	mountPath  = "/var/run/tiphys-access"
	tokenName  = "store-token"
	// tokenSeconds is the shortest life that Kubernetes allows. The kubelet renews the file.
	tokenSeconds = 600
)

// ErrNoSecret says that a Secret, or a key in it, does not exist.
var ErrNoSecret = errors.New("no such Secret or key")

// Volume returns the volume with the credentials of the locations, and false if they need none.
func Volume(locations ...*workflow.ArtifactLocation) (corev1.Volume, bool) {
	var selectors []*corev1.SecretKeySelector
	for _, location := range locations {
		selectors = append(selectors, location.Secrets()...)
	}
	volume, needed := SecretVolume(selectors...)
	inStore := func(l *workflow.ArtifactLocation) bool { return l.Plugin != nil && !l.Plugin.External() }
	if !slices.ContainsFunc(locations, inStore) {
		return volume, needed
	}
	token := &corev1.ServiceAccountTokenProjection{
		Audience: storeapi.Audience, ExpirationSeconds: new(int64(tokenSeconds)), Path: tokenName,
	}
	volume.Projected.Sources = append(volume.Projected.Sources, corev1.VolumeProjection{ServiceAccountToken: token})
	return volume, true
}

// SecretVolume returns the volume with those keys, and false if there are none. Each is
// optional, so that a missing one fails the step by name rather than keeping its pod Pending.
func SecretVolume(selectors ...*corev1.SecretKeySelector) (corev1.Volume, bool) {
	var sources []corev1.VolumeProjection
	byName := map[string]*corev1.SecretProjection{}
	for _, selector := range selectors {
		if selector == nil || selector.Name == "" || selector.Key == "" {
			continue
		}
		secret := byName[selector.Name]
		if secret == nil {
			secret = &corev1.SecretProjection{LocalObjectReference: selector.LocalObjectReference, Optional: new(true)}
			byName[selector.Name] = secret
			sources = append(sources, corev1.VolumeProjection{Secret: secret})
		}
		item := corev1.KeyToPath{Key: selector.Key, Path: secretPath(selector.Name, selector.Key)}
		if !slices.Contains(secret.Items, item) {
			secret.Items = append(secret.Items, item)
		}
	}
	source := corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: sources}}
	return corev1.Volume{Name: volumeName, VolumeSource: source}, len(sources) > 0
}

// Mount returns the mount of Volume. It belongs in the agent's containers and in no other.
func Mount() corev1.VolumeMount {
	return corev1.VolumeMount{Name: volumeName, MountPath: mountPath, ReadOnly: true}
}

// Dir is where a container finds the volume: Mount's path, as its arguments give it.
type Dir string

// StoreTokenFile returns the path of the token for the built-in store.
func (d Dir) StoreTokenFile() string { return path.Join(string(d), tokenName) }

// ReadSecret returns the value of a Secret's key.
func (d Dir) ReadSecret(name, key string) ([]byte, error) {
	value, err := os.ReadFile(path.Join(string(d), secretPath(name, key)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoSecret
	}
	return value, err
}

// StoreKey returns a workflow's key as the built-in store has it: clean, and with no slash at either end.
func StoreKey(key string) string {
	key = path.Clean(strings.TrimLeft(key, "/"))
	if key == "." {
		return ""
	}
	return key
}

func secretPath(name, key string) string { return fmt.Sprintf("secrets/%s/%s", name, key) }
