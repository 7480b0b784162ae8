package lookup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const (
	// RepositoriesMap is the ConfigMap that holds a namespace's artifact repositories.
	RepositoriesMap = "artifact-repositories"
	// AnnotationDefaultRepository names the key to use when a workflow names none.
	AnnotationDefaultRepository = "workflows.argoproj.io/default-artifact-repository"
)

// NewRepositories takes the cache of each namespace's RepositoriesMap, with an index by namespace.
func NewRepositories(core corev1client.ConfigMapsGetter, configMaps cache.Indexer) *WatchedConfigMaps {
	return newWatchedConfigMaps(core, configMaps, metav1.ListOptions{FieldSelector: "metadata.name=" + RepositoriesMap})
}

func (f *Fetcher) fetchRepository(ctx context.Context, ref workflow.ArtifactRepositoryRef) (learned bool, err error) {
	var found *facts.Repository
	if ref.ConfigMap == "" || ref.ConfigMap == RepositoriesMap {
		found, err = f.namespaceRepository(ctx, ref.Key)
	}
	switch {
	case found != nil || err != nil:
	case ref == workflow.ArtifactRepositoryRef{}:
		found = f.defaultRepository()
	default:
		found, err = f.readRepository(ctx, ref)
	}
	f.Facts.Repository = found
	return err == nil, err
}

// namespaceRepository returns nil if the workflow's namespace has no RepositoriesMap with the key.
func (f *Fetcher) namespaceRepository(ctx context.Context, key string) (*facts.Repository, error) {
	find := func(configMaps []*corev1.ConfigMap) *facts.Repository {
		if len(configMaps) == 0 {
			return nil
		}
		return repositoryIn(configMaps[0], key)
	}
	configMaps, err := f.Repositories.get(ctx, f.Name.Namespace, func(configMaps []*corev1.ConfigMap) bool {
		found := find(configMaps)
		return found == nil || found.Err == nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the namespace's artifact repositories: %w", err)
	}
	return find(configMaps), nil
}

// defaultRepository is the config map's, or else the built-in store.
func (f *Fetcher) defaultRepository() *facts.Repository {
	repository := f.Settings.Get().ArtifactRepository
	if !repository.Located() && f.Packages != nil {
		repository = &workflow.Repository{
			ArchiveLogs: cmp.Or(repository, &workflow.Repository{}).ArchiveLogs,
			Plugin:      &workflow.PluginRepository{Name: workflow.StoreName},
		}
	}
	if repository == nil {
		return &facts.Repository{}
	}
	return &facts.Repository{Status: &workflow.RepositoryStatus{Default: true, Repository: repository}}
}

// readRepository looks live in the workflow's namespace, and then in the controller's.
func (f *Fetcher) readRepository(ctx context.Context, ref workflow.ArtifactRepositoryRef) (*facts.Repository, error) {
	name := cmp.Or(ref.ConfigMap, RepositoriesMap)
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return &facts.Repository{Err: fmt.Errorf("%q is not the name of a ConfigMap: %s", name, faults[0])}, nil
	}
	namespaces := slices.Compact([]string{f.Name.Namespace, f.Namespace})
	for _, namespace := range namespaces {
		configMap, err := f.Core.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
		switch {
		case err == nil:
			if found := repositoryIn(configMap, ref.Key); found != nil {
				if found.Err != nil && namespace != f.Name.Namespace { // the parser may quote a map that the author cannot read
					f.Log().WithError(found.Err).Warn("Cannot read an artifact repository")
					found.Err = fmt.Errorf("that key of ConfigMap %s/%s does not describe one; the controller's log says why",
						namespace, name)
				}
				return found, nil
			}
		case apierrors.IsForbidden(err):
			return &facts.Repository{Err: err}, nil
		case !apierrors.IsNotFound(err):
			return nil, fmt.Errorf("reading the artifact repositories in ConfigMap %s/%s: %w", namespace, name, err)
		}
	}
	key := fmt.Sprintf("the key %q", ref.Key)
	if ref.Key == "" {
		key = "a key that its annotation " + AnnotationDefaultRepository + " names"
	}
	err := fmt.Errorf("no ConfigMap %q with %s is in namespace %s", name, key, strings.Join(namespaces, " or "))
	return &facts.Repository{Err: err}, nil
}

// repositoryIn returns nil if the map lacks the key. An empty key means the map's default.
func repositoryIn(configMap *corev1.ConfigMap, key string) *facts.Repository {
	key = cmp.Or(key, configMap.Annotations[AnnotationDefaultRepository])
	text, ok := configMap.Data[key]
	if !ok {
		return nil
	}
	repository, err := config.ParseRepository(text)
	if err != nil {
		return &facts.Repository{Err: fmt.Errorf("key %q of ConfigMap %s/%s: %w", key, configMap.Namespace, configMap.Name, err)}
	}
	return &facts.Repository{Status: &workflow.RepositoryStatus{
		ArtifactRepositoryRef: workflow.ArtifactRepositoryRef{ConfigMap: configMap.Name, Key: key},
		Namespace:             configMap.Namespace, Repository: repository,
	}}
}
