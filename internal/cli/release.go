package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/uninstall"
	"github.com/tiphys-io/tiphys/workflow"
)

// releaseWorkers bounds the patches that are in flight at once.
const releaseWorkers = 16

// A release is one run of release-pods.
type release struct {
	connection
	printer
	instanceID                    string
	dryRun, lifecycle, artifactGC bool
	// others counts the objects that have a finalizer but belong to another instanceID.
	others int
}

func newReleaseCommand() *cobra.Command {
	var opts release
	cmd := &cobra.Command{
		Use:   "release-pods",
		Short: "Remove the controller's finalizers, for an uninstall",
		Long: `Remove the finalizer ` + workflow.PodFinalizer + ` from pods, which could
not be deleted otherwise, and ` + workflow.ArchiveFinalizer + ` from workflows.
Stop the controller first. No pod is stopped or deleted, and other finalizers stay.

Workflows that another finalizer holds are listed and left, since releasing one gives up
what it waits for: --workflows gives up cleanups and safe shutdowns, and
--artifact-gc the deletion of artifacts.`,
		Example: `  tiphys release-pods --dry-run
  tiphys release-pods --instance-id canary --workflows`,
		Args: cobra.NoArgs,
		RunE: opts.run,
	}
	opts.addAllNamespacesFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.instanceID, "instance-id", "",
		"the controller's instanceID (default none); what other controllers hold is left alone")
	flags.BoolVar(&opts.dryRun, "dry-run", false, "only say what would be released")
	flags.BoolVar(&opts.lifecycle, "workflows", false,
		"also remove "+workflow.OnDeleteFinalizer+" and "+workflow.ShutdownFinalizer+" from workflows")
	flags.BoolVar(&opts.artifactGC, "artifact-gc", false, "also remove "+workflow.ArtifactGCFinalizer+" from workflows")
	return cmd
}

func (r *release) run(cmd *cobra.Command, _ []string) error {
	r.cmd = cmd
	config, _, err := r.load()
	if err != nil {
		return err
	}
	pods, workflows, err := uninstall.New(config, r.namespace)
	if err != nil {
		return err
	}
	podFinalizer := []string{workflow.PodFinalizer}
	podCount := r.releaseAll("pod", pods, r.find(pods, podFinalizer), podFinalizer)
	workflowCount := r.releaseWorkflows(workflows)
	if r.others > 0 {
		r.note(fmt.Sprintf("Left %s held for another instanceID; choose one with --instance-id.",
			display.Count(r.others, "object")))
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

// find lists the objects of our instanceID that have any of the finalizers.
func (r *release) find(objects *uninstall.Objects, finalizers []string) []*metav1.ObjectMeta {
	found, err := objects.WithFinalizers(r.cmd.Context(), finalizers)
	r.check(err)
	all := len(found)
	found = slices.DeleteFunc(found, func(meta *metav1.ObjectMeta) bool {
		return meta.Labels[workflow.LabelInstanceID] != r.instanceID
	})
	r.others += all - len(found)
	return found
}

func (r *release) releaseWorkflows(workflows *uninstall.Objects) int {
	ours := []string{workflow.OnDeleteFinalizer, workflow.ShutdownFinalizer}
	artifactGC := []string{workflow.ArtifactGCFinalizer}
	chosen := []string{workflow.ArchiveFinalizer} // Argo's controller archives by the label alone
	found := r.find(workflows, slices.Concat(ours, artifactGC, chosen))
	for _, class := range []struct {
		finalizers []string
		chosen     bool
		advice     string
	}{
		{ours, r.lifecycle, "Only Tiphys removes those. " +
			"Delete the workflows while it runs, or give up their cleanups and shutdowns with --workflows."},
		{artifactGC, r.artifactGC, "Argo's controller removes that one too, unless the artifacts are in the built-in store. " +
			"--artifact-gc removes it and leaves the artifacts."},
	} {
		if class.chosen {
			chosen = append(chosen, class.finalizers...)
		} else if r.listKept(found, class.finalizers) {
			r.note(class.advice)
		}
	}
	found = slices.DeleteFunc(found, func(meta *metav1.ObjectMeta) bool {
		return len(uninstall.FinalizersAmong(meta, chosen)) == 0
	})
	if slices.ContainsFunc(found, workflow.HasFinalizer) && r.lifecycle {
		r.note("Their detached objects have no owner. When they are no longer needed: " +
			"kubectl delete pods,poddisruptionbudgets,configmaps,secrets -A -l " + workflow.LabelDetached)
	}
	return r.releaseAll("workflow", workflows, found, chosen)
}

// listKept notes each workflow that keeps one of the finalizers.
func (r *release) listKept(found []*metav1.ObjectMeta, finalizers []string) (listed bool) {
	for _, meta := range found {
		if kept := uninstall.FinalizersAmong(meta, finalizers); len(kept) > 0 {
			listed = true
			r.note(fmt.Sprintf("workflow %s/%s keeps %s", meta.Namespace, meta.Name, strings.Join(kept, " and ")))
		}
	}
	return listed
}

// releaseAll goes on after a failure, and returns how many it released.
func (r *release) releaseAll(noun string, objects *uninstall.Objects, found []*metav1.ObjectMeta, finalizers []string) int {
	released := 0
	workqueue.ParallelizeUntil(r.cmd.Context(), releaseWorkers, len(found), func(i int) {
		meta := found[i]
		var err error
		if !r.dryRun {
			err = objects.RemoveFinalizers(r.cmd.Context(), meta, finalizers)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		name := noun + " " + meta.Namespace + "/" + meta.Name
		if err != nil {
			r.check(fmt.Errorf("%s: %w", name, err))
			return
		}
		released++
		r.print(display.Clean(name + " " + r.outcome()))
	})
	return released
}
