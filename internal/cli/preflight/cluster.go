package preflight

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/workflow"
)

// A collection is the objects of one kind.
type collection struct {
	version        schema.GroupVersion
	kind, resource string
}

var (
	configMaps       = collection{schema.GroupVersion{Version: "v1"}, "ConfigMap", "configmaps"}
	deployments      = collection{schema.GroupVersion{Group: "apps", Version: "v1"}, "Deployment", "deployments"}
	workflows        = collection{workflow.GroupVersion, workflow.Kind, workflow.Resource}
	crons            = collection{workflow.GroupVersion, workflow.CronKind, workflow.CronResource}
	templates        = collection{workflow.GroupVersion, workflow.TemplateKind, workflow.TemplateResource}
	clusterTemplates = collection{workflow.GroupVersion, workflow.ClusterTemplateKind, workflow.ClusterTemplateResource}
)

// Cluster checks one namespace of a cluster, or with "" all that the controller would
// manage, and reports each finding. Only the templates are held in memory together.
func Cluster(ctx context.Context, config *rest.Config, namespace string, options Options,
	report func(Finding),
) (Summary, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return Summary{}, err
	}
	s := &clusterChecker{checker: newChecker(options, report), api: core.RESTClient()}
	if err := s.findArgo(ctx); err != nil {
		return s.Summary, err
	}
	if err := s.readConfig(ctx); err != nil {
		return s.Summary, err
	}
	s.applyNamespaced()
	namespace = cmp.Or(namespace, s.config.Namespace)
	err = s.each(ctx, configMaps, namespace, named(repositoriesName), s.checkRepositories)
	if err := s.warnIfForbidden(configMaps, err); err != nil {
		return s.Summary, err
	}
	if err := s.readTemplates(ctx, namespace); err != nil {
		return s.Summary, err
	}
	if err := s.each(ctx, crons, namespace, metav1.ListOptions{}, s.check); err != nil {
		return s.Summary, err
	}
	err = s.each(ctx, workflows, namespace, metav1.ListOptions{LabelSelector: workflow.LabelCompleted + "!=true"}, s.check)
	return s.Summary, err
}

type clusterChecker struct {
	*checker
	api rest.Interface
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// findArgo looks in every namespace or, if that is forbidden, in the controller's.
func (s *clusterChecker) findArgo(ctx context.Context) error {
	configMapsIn := func(namespace string) argoinstall.ConfigMaps {
		return func(name string) (data map[string]string, read bool) {
			err := s.each(ctx, configMaps, namespace, named(name), func(d *manifestfile.Document) {
				if configMap := d.ConfigMap(); configMap != nil {
					data = configMap.Data
				}
			})
			return data, err == nil
		}
	}
	var found []*argoDeployment
	keep := func(d *manifestfile.Document) {
		if a := decodeArgo(d, configMapsIn); a != nil {
			found = append(found, a)
		}
	}
	err := s.each(ctx, deployments, "", metav1.ListOptions{}, keep)
	if apierrors.IsForbidden(err) {
		err = s.each(ctx, deployments, cmp.Or(s.Namespace, defaultNamespace), metav1.ListOptions{}, keep)
	}
	if err := s.warnIfForbidden(deployments, err); err != nil {
		return err
	}
	return s.chooseDeployment(found)
}

func (s *clusterChecker) readConfig(ctx context.Context) error {
	err := s.each(ctx, configMaps, s.Namespace, named(s.ConfigMap), s.checkConfig)
	if err != nil || s.configured {
		return err
	}
	if s.argo == nil {
		err = s.each(ctx, configMaps, s.Namespace, metav1.ListOptions{}, s.checkOtherName)
		if err := s.warnIfForbidden(configMaps, err); err != nil {
			return err
		}
	}
	if s.Checked[configMaps.kind] == 0 {
		s.warn(configMaps.place(s.Namespace, s.ConfigMap),
			"does not exist, so the defaults are assumed; --controller-namespace and --configmap name another")
	}
	return nil
}

// checkOtherName reports a config map that holds Argo's settings, while the controller's own is missing or empty.
func (s *clusterChecker) checkOtherName(d *manifestfile.Document) {
	if configMap := d.ConfigMap(); argoinstall.IsConfigMapName(d.Name) && configMap != nil && len(configMap.Data) > 0 {
		s.report(Finding{Problem: d.Problem("",
			"the controller would not start: this has Argo's settings, and %s has none; "+
				"pass --configmap=%s to both it and this command",
			s.ConfigMap, d.Name)})
	}
}

func (s *clusterChecker) readTemplates(ctx context.Context, namespace string) error {
	var documents []manifestfile.Document
	keep := func(d *manifestfile.Document) { documents = append(documents, *d) }
	if err := s.each(ctx, templates, namespace, metav1.ListOptions{}, keep); err != nil {
		return err
	}
	complete := []string{templates.kind}
	if err := s.each(ctx, clusterTemplates, "", metav1.ListOptions{}, keep); err == nil {
		complete = append(complete, clusterTemplates.kind)
	} else if err := s.warnIfForbidden(clusterTemplates, err); err != nil {
		return err
	}
	s.set = manifestfile.NewSet(documents)
	s.set.Complete = complete
	s.set.Defaults = s.config.WorkflowDefaults
	for i := range documents {
		s.check(&documents[i])
	}
	return nil
}

// warnIfForbidden turns Forbidden into a warning, since the user may administer only one namespace.
func (s *clusterChecker) warnIfForbidden(c collection, err error) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	s.warn(c.resource, "not checked: "+errors.Unwrap(err).Error())
	return nil
}

func (s *clusterChecker) warn(place, message string) {
	s.report(Finding{Problem: manifestfile.Problem{File: place, Message: message}, Warning: true})
}

func (c collection) place(namespace, name string) string {
	return strings.ToLower(c.kind) + " " + path.Join(namespace, name)
}

// each visits the objects as they are stored, since they may not fit our types. A kind that is not installed has none.
func (s *clusterChecker) each(ctx context.Context, c collection, namespace string, options metav1.ListOptions,
	visit func(*manifestfile.Document),
) error {
	root := dynamic.LegacyAPIPathResolverFunc(c.version.WithKind(c.kind))
	request := func() *rest.Request {
		return s.api.Get().AbsPath(root, c.version.String()).NamespaceIfScoped(namespace, namespace != "").Resource(c.resource).
			SetHeader("Accept", runtime.ContentTypeJSON)
	}
	err := apicall.EachItem(ctx, request, options, func(item json.RawMessage) error {
		var head metav1.PartialObjectMetadata
		if err := json.Unmarshal(item, &head); err != nil {
			return err
		}
		visit(&manifestfile.Document{
			File: c.place(head.Namespace, head.Name), APIVersion: c.version.String(), Kind: c.kind,
			Namespace: head.Namespace, Name: head.Name, JSON: item,
		})
		return nil
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("list %s: %w", c.resource, err)
	}
	return nil
}
