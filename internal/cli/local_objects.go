//go:build linux

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/workflow"
)

// companions are the objects of some files that run and up load: those that workflows read, such as templates and ConfigMaps.
type companions struct {
	// namespace is that of an object which names none.
	namespace string
	list      []*companion
}

type companion struct {
	document  *manifestfile.Document
	resource  schema.GroupVersionResource
	namespace string // "" if it is cluster-scoped
	manifest  []byte
	// version is the resource version that load has left, or "".
	version string
}

var argoResources = map[string]string{
	workflow.TemplateKind:        workflow.TemplateResource,
	workflow.ClusterTemplateKind: workflow.ClusterTemplateResource,
	workflow.CronKind:            workflow.CronResource,
}

// addArgo adds a template resource or a CronWorkflow.
func (cs *companions) addArgo(d *manifestfile.Document) manifestfile.Problems {
	manifest, err := asNew(d.JSON)
	if err != nil {
		return manifestfile.Problems{d.Problem("", "%v", err)}
	}
	return cs.add(d, workflow.GroupVersion.WithResource(argoResources[d.Kind]), d.Kind == workflow.ClusterTemplateKind, manifest)
}

// addBuiltIn adds the objects of Kubernetes' own kinds, and notes the documents that are neither those nor Argo's.
// It leaves out the controller's config map, which may be nil, since its settings describe another cluster.
func (cs *companions) addBuiltIn(documents []manifestfile.Document, config *manifestfile.Document, notes io.Writer) manifestfile.Problems {
	var problems manifestfile.Problems
	for i := range documents {
		d := &documents[i]
		found, faults := d.Companion()
		problems = append(problems, faults...)
		if found == nil && faults == nil && !d.IsArgo() {
			noteSkipped(notes, d)
		}
		if found == nil || d == config {
			continue
		}
		found.Object.SetResourceVersion("")
		found.Object.SetUID("")
		found.Object.SetManagedFields(nil)
		found.Object.SetOwnerReferences(nil) // The owner is not here, so the object would be collected.
		manifest, err := json.Marshal(found.Object)
		if err != nil {
			return append(problems, d.Problem("", "%v", err))
		}
		problems = append(problems, cs.add(d, found.Resource, found.ClusterScoped, manifest)...)
	}
	return problems
}

// addDefaults adds a config map of the local controller's that has only the workflowDefaults of another, if there is one.
func (cs *companions) addDefaults(config *manifestfile.Document, defaults *workflow.Workflow) manifestfile.Problems {
	if config == nil {
		return nil
	}
	configMap, err := localcluster.ControllerConfig(defaults)
	if err != nil {
		return manifestfile.Problems{config.Problem("", "%v", err)}
	}
	d := *config
	d.Namespace, d.Name = configMap.Namespace, configMap.Name
	manifest, _ := json.Marshal(configMap) // It has only text.
	return cs.add(&d, corev1.SchemeGroupVersion.WithResource("configmaps"), false, manifest)
}

func (cs *companions) add(
	d *manifestfile.Document, resource schema.GroupVersionResource, clusterScoped bool, manifest []byte,
) manifestfile.Problems {
	c := &companion{document: d, resource: resource, manifest: manifest}
	if !clusterScoped {
		c.namespace = cmp.Or(d.Namespace, cs.namespace)
	}
	same := func(other *companion) bool {
		return other.resource == resource && other.namespace == c.namespace && other.document.Name == d.Name && d.Name != ""
	}
	if i := slices.IndexFunc(cs.list, same); i >= 0 {
		return manifestfile.Problems{d.Problem("metadata.name", "%s %q is also defined at %s", d.Kind, d.Name, cs.list[i].document.Place())}
	}
	cs.list = append(cs.list, c)
	return nil
}

// asNew drops what another cluster recorded, so that an exported object starts afresh.
func asNew(manifest []byte) (_ []byte, err error) {
	var old metav1.PartialObjectMetadata
	var fields map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(manifest, &old), json.Unmarshal(manifest, &fields)); err != nil {
		return nil, err
	}
	for _, label := range []string{workflow.LabelCompleted, workflow.LabelPhase, workflow.LabelInstanceID} {
		delete(old.Labels, label)
	}
	delete(fields, "status")
	meta := metav1.ObjectMeta{Name: old.Name, GenerateName: old.GenerateName, Labels: old.Labels, Annotations: old.Annotations}
	if fields["metadata"], err = json.Marshal(meta); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func (c *companion) scope(request *rest.Request) *rest.Request {
	root := dynamic.LegacyAPIPathResolverFunc(c.resource.GroupVersion().WithKind(c.document.Kind))
	return request.AbsPath(root, c.resource.Group, c.resource.Version).
		NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.resource.Resource)
}

// storedVersion returns "" if the cluster has no such object.
func (c *companion) storedVersion(ctx context.Context, core corev1client.CoreV1Interface) (string, error) {
	if c.document.Name == "" {
		return "", nil
	}
	version, err := versionIn(c.scope(core.RESTClient().Get()).Name(c.document.Name).Do(ctx))
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	return version, err
}

func versionIn(result rest.Result) (string, error) {
	if err := result.Error(); err != nil {
		return "", err
	}
	data, _ := result.Raw() // Its error is the one above.
	var object metav1.PartialObjectMetadata
	err := json.Unmarshal(data, &object)
	return object.ResourceVersion, err
}

// load applies the object on the server, which removes the fields that the file has lost and keeps those of the controller.
func (c *companion) load(ctx context.Context, core corev1client.CoreV1Interface) (err error) {
	c.version, err = c.apply(ctx, core, metav1.PatchOptions{})
	return err
}

// rehearse asks whether load would be refused. It creates only the namespace.
func (c *companion) rehearse(ctx context.Context, core corev1client.CoreV1Interface) error {
	_, err := c.apply(ctx, core, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

func (c *companion) apply(ctx context.Context, core corev1client.CoreV1Interface, opts metav1.PatchOptions) (version string, err error) {
	request := core.RESTClient().Post().SetHeader("Content-Type", runtime.ContentTypeJSON) // for a generated name
	if c.document.Name != "" {
		request = core.RESTClient().Patch(types.ApplyPatchType).Name(c.document.Name).Param("fieldManager", "tiphys").Param("force", "true")
	}
	request = request.VersionedParams(&opts, scheme.ParameterCodec)
	if c.namespace != "" {
		err = ensureNamespace(ctx, core, c.namespace)
	}
	if err == nil {
		version, err = versionIn(c.scope(request).SetHeader("Accept", runtime.ContentTypeJSON).Body(c.manifest).Do(ctx))
	}
	if err != nil {
		return "", c.document.Problem("", "%v", err)
	}
	return version, nil
}

// unload deletes the object, unless something has changed it since load.
func (c *companion) unload(ctx context.Context, core corev1client.CoreV1Interface) error {
	if c.version == "" || c.document.Name == "" {
		return nil
	}
	options, _ := json.Marshal(metav1.NewRVDeletionPrecondition(c.version)) // It has only text.
	err := c.scope(core.RESTClient().Delete()).Name(c.document.Name).
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(options).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func ensureNamespace(ctx context.Context, core corev1client.CoreV1Interface, name string) error {
	_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
