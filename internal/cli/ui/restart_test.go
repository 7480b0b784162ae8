package ui

import (
	"strings"

	"github.com/go-rod/rod"

	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
)

// clusterRestarts does to a cluster of its own what stopping and starting `tiphys up` does: a new port, CA, token and store.
func clusterRestarts(s *site, browser *rod.Browser) {
	options := localcluster.Options{Dir: s.TempDir(), Unconfined: true, History: true}
	var local *localcluster.Cluster
	start := func() {
		started, err := localcluster.Start(s.Context(), options)
		must(s, err)
		local, s.namespace = started, "default"
		s.workflows, err = clienttest.New(local.Config(), s.namespace)
		must(s, err)
	}
	start()
	s.Cleanup(func() { must(s, local.Close()) })
	context, err := kubeconfig.Load(kubeconfig.Choice{Kubeconfig: local.Kubeconfig()})
	must(s, err)
	config, err := context.Follow()
	must(s, err)
	s.serve(config)

	// Its log is read from the store, once the pod has gone.
	s.submit("name: before", `
  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}
  templates: [{name: main, initContainers: [{name: rig, image: busybox, command: [sh, -c, "echo a torn sail; exit 5"]}], `+shell(":")+`}]`)
	list := openTab(s, browser, s.server.URL(""))
	list.sees("a[data-state=failed]", "before")
	s.awaitNoPods()
	step := openTab(s, browser, s.server.URL("before")+"&step=before")
	step.sees(".log pre", "a torn sail")
	step.sees(".why", "failed")
	step.lacks(".why", "cannot be shown")

	must(s, local.Close())
	step.sees("#link", "Disconnected")
	must(s, list.page.Reload())
	list.sees(".blank", "The cluster does not answer")
	start()
	s.submit("name: after", waitingSpec)
	list.sees("a.workflow-row", "after")
	list.sees(".namespace select", "tiphys")
	step.sees("#link", "Live")
	step.sees("#cluster", strings.TrimPrefix(local.Config().Host, "https://"))
	must(s, step.page.Reload())
	step.sees(".log pre", "a torn sail")
}
