package argoguard

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
)

// refuseEmptyConfig returns an error if Argo has settings for our workflows, such as their service account and
// restrictions, in a config map that we do not read.
func (g *Guard) refuseEmptyConfig(ctx context.Context) error {
	theirs, answered := untilAnswered(ctx, g, g.findConfigMap)
	if !answered || theirs.Name == "" {
		return nil
	}
	remedy := "pass --configmap=" + theirs.Name
	if theirs.Namespace != g.self.Namespace {
		remedy = "install Tiphys in that namespace"
	}
	return fmt.Errorf("config map %s/%s is missing or empty, and Argo's settings are in %s: %s "+
		"(`tiphys check` prints the commands), "+
		`or give the first the key config: "{}" to run with no settings`, g.self.Namespace, g.self.ConfigMap, theirs, remedy)
}

// findConfigMap returns the config map of an Argo whose workflows we would run, whether it is scaled down or not.
func (g *Guard) findConfigMap(ctx context.Context) (cache.ObjectName, error) {
	candidates, err := g.candidates(ctx)
	if err != nil {
		return cache.ObjectName{}, err
	}
	judged := map[string]bool{g.self.ConfigMap: true}
	for _, c := range candidates {
		r, err := g.judge(ctx, c)
		if err != nil {
			return cache.ObjectName{}, err
		}
		if r == nil {
			noConfigMaps := func(string) (map[string]string, bool) { return nil, false }
			if install := argoinstall.Read(c.namespace, c.spec, noConfigMaps); install.Home() == g.self.Namespace {
				judged[install.ConfigMap()] = true
			}
			continue
		}
		name := cache.NewObjectName(r.install.Home(), r.install.ConfigMap())
		if lost, err := g.wouldLoseSettings(ctx, r, name); lost || err != nil {
			return name, err
		}
	}
	return g.findLeftOver(ctx, judged)
}

func (g *Guard) wouldLoseSettings(ctx context.Context, r *rival, name cache.ObjectName) (bool, error) {
	switch {
	case r.configRead && len(r.config) == 0 || r.only != "":
		return false, nil
	case name.Namespace == g.self.Namespace:
		return name.Name != g.self.ConfigMap, nil
	case !r.sameInstance:
		return false, nil
	}
	// An installation that has led from a namespace of its own before has replaced that Argo, and is only restarting.
	_, err := g.leases.Leases(g.self.Namespace).Get(ctx, g.self.Lease, metav1.GetOptions{})
	if err == nil {
		g.log.WithField("argo", name.String()).Warn("The configuration is empty, and the settings in Argo's config map do not apply")
		return false, nil
	}
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return true, nil
	}
	return false, fmt.Errorf("reading the lease: %w", err)
}

// findLeftOver goes by name, for a config map in our namespace whose Deployment was deleted or may not be read.
func (g *Guard) findLeftOver(ctx context.Context, judged map[string]bool) (found cache.ObjectName, err error) {
	err = apicall.Pages(metav1.ListOptions{}, func(options metav1.ListOptions) (string, error) {
		page, err := g.core.ConfigMaps(g.self.Namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for _, item := range page.Items {
			_, overlaps := argoinstall.ScopeOf(item.Data).SharedNamespace(g.self.Scope)
			if argoinstall.IsConfigMapName(item.Name) && !judged[item.Name] && len(item.Data) > 0 && overlaps {
				found = cache.NewObjectName(item.Namespace, item.Name)
			}
		}
		return page.Continue, nil
	})
	if err != nil && !apierrors.IsForbidden(err) {
		return found, fmt.Errorf("listing config maps: %w", err)
	}
	return found, nil
}
