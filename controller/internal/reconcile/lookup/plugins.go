package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const (
	pluginSelector = workflow.LabelConfigMapType + "=ExecutorPlugin"
	// pluginSuffix follows a plugin's name in that of its ConfigMap and of its service account.
	pluginSuffix = "-executor-plugin"
	// annotationTokenSecret names a service account's token.
	annotationTokenSecret = "workflows.argoproj.io/service-account-token.name"
)

// unusablePlugin is the error of a plugin that another try would not mend.
type unusablePlugin struct{ error }

// fetchPlugins reads live, since that happens once for each agent pod. The workflow's own plugins replace all others.
func (f *Fetcher) fetchPlugins(ctx context.Context, own []workflow.ExecutorPlugin) (learned bool, err error) {
	plugins := &facts.Plugins{}
	switch {
	case len(own) > 0 && f.WorkflowPlugins:
		err = f.addOwnPlugins(ctx, plugins, own)
	case len(own) > 0:
		plugins.Err = errors.New("spec.executorPlugins needs the controller's flag --workflow-level-executor-plugins")
	case f.ConfigMapPlugins:
		for _, namespace := range slices.Compact([]string{f.Name.Namespace, f.Namespace}) {
			err = cmp.Or(err, f.addInstalledPlugins(ctx, plugins, namespace))
		}
	default:
		plugins.Err = errors.New("a plugin step needs the controller's flag --executor-plugins")
	}
	if err != nil {
		return false, fmt.Errorf("reading the executor plugins: %w", err)
	}
	f.Facts.Plugins = plugins
	return true, nil
}

func (f *Fetcher) addOwnPlugins(ctx context.Context, plugins *facts.Plugins, own []workflow.ExecutorPlugin) error {
	for i := range own {
		err := f.addPlugin(ctx, plugins, own[i].Name, &own[i].Spec.Sidecar)
		if _, unusable := errors.AsType[unusablePlugin](err); unusable {
			plugins.Err = fmt.Errorf("spec.executorPlugins[%d]: %w", i, err)
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// addInstalledPlugins leaves out a plugin that cannot run, so that it keeps no other from running.
func (f *Fetcher) addInstalledPlugins(ctx context.Context, plugins *facts.Plugins, namespace string) error {
	list, err := f.Core.ConfigMaps(namespace).List(ctx, metav1.ListOptions{LabelSelector: pluginSelector})
	if err != nil {
		return err
	}
	for _, configMap := range list.Items {
		name := strings.TrimSuffix(configMap.Name, pluginSuffix)
		if slices.ContainsFunc(plugins.List, func(p facts.Plugin) bool { return p.Name == name }) {
			continue // the workflow's namespace has its own
		}
		var sidecar workflow.PluginSidecar
		sidecar.AutomountServiceAccountToken = strings.TrimSpace(configMap.Data["sidecar.automountServiceAccountToken"]) == "true"
		if err = yaml.UnmarshalStrict([]byte(configMap.Data["sidecar.container"]), &sidecar.Container); err != nil {
			err = unusablePlugin{fmt.Errorf("sidecar.container: %w", err)}
		} else {
			err = f.addPlugin(ctx, plugins, name, &sidecar)
		}
		if _, unusable := errors.AsType[unusablePlugin](err); unusable {
			plugins.Ignored = append(plugins.Ignored, fmt.Sprintf("ConfigMap %s/%s is ignored: %.300s", namespace, configMap.Name, err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (f *Fetcher) addPlugin(ctx context.Context, plugins *facts.Plugins, name string, sidecar *workflow.PluginSidecar) (err error) {
	plugin := facts.Plugin{Name: name, Container: sidecar.Container}
	if err := workflow.CheckPluginContainer(&plugin.Container); err != nil {
		return unusablePlugin{fmt.Errorf("its container %w", err)}
	}
	for _, other := range plugins.List {
		if other.Container.Name == plugin.Container.Name || other.Port() == plugin.Port() {
			return unusablePlugin{fmt.Errorf("its container has the name or the port of plugin %q", other.Name)}
		}
	}
	if sidecar.AutomountServiceAccountToken {
		if plugin.TokenSecret, err = f.tokenSecret(ctx, name+pluginSuffix); err != nil {
			return err
		}
	}
	plugins.List = append(plugins.List, plugin)
	return nil
}

// tokenSecret names the Secret with the token of a service account in the workflow's namespace.
// The account may name one, if the controller has the right to read it.
func (f *Fetcher) tokenSecret(ctx context.Context, accountName string) (string, error) {
	if faults := validation.IsDNS1123Subdomain(accountName); len(faults) > 0 {
		return "", unusablePlugin{fmt.Errorf("%q cannot be its service account: %s", accountName, faults[0])}
	}
	usual := accountName + ".service-account-token"
	switch account, err := f.Core.ServiceAccounts(f.Name.Namespace).Get(ctx, accountName, metav1.GetOptions{}); {
	case apierrors.IsForbidden(err):
		return usual, nil
	case apierrors.IsNotFound(err):
		return "", unusablePlugin{fmt.Errorf("it asks for its service account's token: %w", err)}
	case err != nil:
		return "", err
	case len(account.Secrets) > 0:
		return account.Secrets[0].Name, nil
	default:
		return cmp.Or(account.Annotations[annotationTokenSecret], usual), nil
	}
}

func (f *Fetcher) fetchTaskSet(ctx context.Context) (learned bool, err error) {
	f.Facts.TaskSet, err = f.TaskSets.Read(ctx, f.Name)
	return err == nil, err
}
