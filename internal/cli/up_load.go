//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
)

// readObjects returns what up loads from some paths, or all the problems of those files.
func (o *upOptions) readObjects(cmd *cobra.Command, paths []string) (*companions, error) {
	objects := &companions{namespace: o.namespace}
	if len(paths) == 0 {
		return objects, nil
	}
	documents, problems := manifestfile.Read(cmd.InOrStdin(), paths...)
	config := manifestfile.FindControllerConfig(documents, &manifestfile.Document{File: paths[0]}, o.configMap)
	defaults, faults := config.WorkflowDefaults()
	problems = slices.Concat(problems, faults, objects.addDefaults(config, defaults))
	problems = append(problems, objects.addBuiltIn(documents, config, cmd.ErrOrStderr())...)

	// A reference may be to what the cluster has already, so the set is not complete.
	set := manifestfile.NewSet(documents)
	set.Namespace = o.namespace
	var crons []*manifestfile.Document
	for i := range documents {
		d := &documents[i]
		switch {
		case !d.IsArgo():
			continue
		case d.Kind == workflow.Kind:
			note(cmd.ErrOrStderr(), d.Problem("", "skipped a Workflow, which submit starts"))
			continue
		}
		set.Defaults, faults = manifestfile.NamespaceDefaults(documents, d, cmp.Or(d.Namespace, o.namespace), defaults)
		verdict := set.Check(d)
		warn(cmd.ErrOrStderr(), verdict)
		if faults = append(faults, verdict.Faults()...); faults != nil {
			problems = append(problems, faults...)
		} else if d.IsTemplate() {
			problems = append(problems, objects.addArgo(d)...)
		} else {
			crons = append(crons, d)
		}
	}
	for _, d := range crons { // last, since one may start a workflow at once
		problems = append(problems, objects.addArgo(d)...)
	}
	switch {
	case problems != nil:
		return nil, problems
	case len(objects.list) == 0:
		return nil, fmt.Errorf("nothing to load in %s", strings.Join(paths, ", "))
	}
	return objects, nil
}

// load says of each object what has become of it.
func (cs *companions) load(ctx context.Context, cmd *cobra.Command, config *rest.Config) error {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	for _, c := range cs.list {
		err = errors.Join(err, c.rehearse(ctx, core))
	}
	if err != nil {
		return err
	}
	for _, c := range cs.list {
		before, err := c.storedVersion(ctx, core)
		if err == nil {
			err = c.load(ctx, core)
		}
		if err != nil {
			return err
		}
		outcome := "updated"
		switch before {
		case "":
			outcome = "created"
		case c.version:
			outcome = "unchanged"
		}
		name := strings.ToLower(c.document.Kind) + "/" + c.document.Name
		if c.namespace != "" && c.namespace != metav1.NamespaceDefault {
			name += " in " + c.namespace
		}
		cmd.PrintErrln(display.Clean(name + " " + outcome))
	}
	return nil
}
