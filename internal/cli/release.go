package cli

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/uninstall"
	"github.com/tiphys-io/tiphys/workflow"
)

// releaseWorkers bounds the patches that are in flight at once.
const releaseWorkers = 16

type releaseOptions struct {
	remote
	instanceID                    string
	dryRun, lifecycle, artifactGC bool
}

func newReleaseCommand() *cobra.Command {
	var opts releaseOptions
	cmd := &cobra.Command{
		Use:   "release-pods",
		Short: "Remove the controller's finalizers, for an uninstall",
		Long: `Remove the finalizer ` + workflow.PodFinalizer + ` from pods, which could
not be deleted otherwise. Stop the controller first. No pod is stopped or deleted,
and other finalizers stay.

Workflows that a finalizer holds are listed and left, since releasing one gives up
what it waits for: --workflows gives up cleanups and safe shutdowns, and
--artifact-gc the deletion of artifacts.`,
		Example: `  tiphys release-pods --dry-run
  tiphys release-pods --instance-id canary --workflows`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return opts.run(cmd) },
	}
	opts.addClusterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.instanceID, "instance-id", "", "the controller's instanceID (default none); what other controllers hold is left alone")
	flags.BoolVar(&opts.dryRun, "dry-run", false, "only say what would be released")
	flags.BoolVar(&opts.lifecycle, "workflows", false, "also remove "+workflow.OnDeleteFinalizer+" and "+workflow.ShutdownFinalizer+" from workflows")
	flags.BoolVar(&opts.artifactGC, "artifact-gc", false, "also remove "+workflow.ArtifactGCFinalizer+" from workflows")
	return cmd
}

// A release is one run of release-pods.
type release struct {
	*releaseOptions
	*batch
	// others counts what is held for another instance ID.
	others int
}

func (o *releaseOptions) run(cmd *cobra.Command) error {
	config, _, err := o.load()
	if err != nil {
		return err
	}
	pods, err := uninstall.Pods(config, o.namespace)
	if err != nil {
		return err
	}
	workflows, err := uninstall.Workflows(config, o.namespace)
	if err != nil {
		return err
	}
	r := &release{releaseOptions: o, batch: &batch{cmd: cmd}}
	podCount := r.releasePods(pods)
	workflowCount := r.releaseWorkflows(workflows)
	if r.others > 0 {
		r.note(fmt.Sprintf("Left %s held for another instanceID; choose one with --instance-id.", display.Count(r.others, "object")))
	}
	r.print(fmt.Sprintf("%s and %s %s", display.Count(podCount, "pod"), display.Count(workflowCount, "workflow"), r.outcome()))
	return r.result()
}

func (r *release) outcome() string {
	if r.dryRun {
		return "would be released"
	}
	return "released"
}

func (r *release) held(objects *uninstall.Objects, finalizers []string) []*metav1.ObjectMeta {
	held, err := objects.Held(r.cmd.Context(), finalizers)
	r.check(err)
	all := len(held)
	held = slices.DeleteFunc(held, func(meta *metav1.ObjectMeta) bool { return meta.Labels[workflow.LabelInstanceID] != r.instanceID })
	r.others += all - len(held)
	return held
}

func (r *release) releasePods(pods *uninstall.Objects) int {
	finalizers := []string{workflow.PodFinalizer}
	return r.releaseAll("pod", pods, r.held(pods, finalizers), finalizers)
}

func (r *release) releaseWorkflows(workflows *uninstall.Objects) int {
	ours, collection := []string{workflow.OnDeleteFinalizer, workflow.ShutdownFinalizer}, []string{workflow.ArtifactGCFinalizer}
	held := r.held(workflows, slices.Concat(ours, collection))
	var chosen []string
	for _, class := range []struct {
		finalizers []string
		chosen     bool
		advice     string
	}{
		{ours, r.lifecycle, "Only Tiphys removes those. Delete the workflows while it runs, or give up their cleanups and shutdowns with --workflows."},
		{collection, r.artifactGC, "Argo's controller removes that one too, unless the artifacts are in the built-in store. --artifact-gc removes it and leaves the artifacts."},
	} {
		if class.chosen {
			chosen = append(chosen, class.finalizers...)
		} else if r.listKept(held, class.finalizers) {
			r.note(class.advice)
		}
	}
	held = slices.DeleteFunc(held, func(meta *metav1.ObjectMeta) bool { return len(uninstall.Among(meta, chosen)) == 0 })
	if slices.ContainsFunc(held, workflow.HasFinalizer) && r.lifecycle {
		r.note("Their detached objects have no owner. When they are no longer needed: kubectl delete pods,poddisruptionbudgets,configmaps,secrets -A -l " + workflow.LabelDetached)
	}
	return r.releaseAll("workflow", workflows, held, chosen)
}

func (r *release) listKept(held []*metav1.ObjectMeta, finalizers []string) (found bool) {
	for _, meta := range held {
		if kept := uninstall.Among(meta, finalizers); len(kept) > 0 {
			found = true
			r.note(fmt.Sprintf("workflow %s/%s keeps %s", meta.Namespace, meta.Name, strings.Join(kept, " and ")))
		}
	}
	return found
}

// releaseAll goes on after a failure, and returns how many it released.
func (r *release) releaseAll(noun string, objects *uninstall.Objects, held []*metav1.ObjectMeta, finalizers []string) (released int) {
	var reporting sync.Mutex
	var workers errgroup.Group
	workers.SetLimit(releaseWorkers)
	for _, meta := range held {
		workers.Go(func() error {
			var err error
			if !r.dryRun {
				err = objects.Release(r.cmd.Context(), meta, finalizers)
			}
			reporting.Lock()
			defer reporting.Unlock()
			if name := noun + " " + meta.Namespace + "/" + meta.Name; err != nil {
				r.check(fmt.Errorf("%s: %w", name, err))
			} else {
				released++
				r.print(display.Clean(name + " " + r.outcome()))
			}
			return nil
		})
	}
	_ = workers.Wait() // Each has reported its own failure.
	return released
}
