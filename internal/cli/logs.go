package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/progress"
	"github.com/tiphys-io/tiphys/internal/cli/steplog"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

type logsOptions struct {
	cluster                         clusterFlags
	container                       string
	follow, timestamps, prefix, raw bool
	tail                            int64
	since                           durationFlag
}

func newLogsCommand() *cobra.Command {
	var opts logsOptions
	cmd := &cobra.Command{
		Use:     "logs NAME [STEP...]",
		Aliases: []string{"log"},
		Short:   "Print the output of a workflow's steps",
		Long: `Print the output of a workflow's steps, in the order in which they started.
A STEP is a name as get shows it, such as test, build.test or "each(3)", or the
name of a pod or a template. It takes in all that is inside it.
Once a pod has gone, its log comes from the history, or from archiveLogs.`,
		Example: `  tiphys logs @latest -f
  tiphys logs nightly build --tail 50
  tiphys logs nightly test -c database`,
		Args:              nameAndSteps,
		ValidArgsFunction: completeNameAndSteps(&opts.cluster, nil, steps.Names),
		RunE: opts.cluster.with(func(b *batch, args []string) {
			b.each(args[:1], func(stored *client.Stored) {
				r := &logReader{logsOptions: &opts, batch: b, steps: args[1:]}
				b.checkFor(stored.Summary, r.run(b.decode(stored)))
			})
		}),
	}
	opts.cluster.connection.addFlags(cmd)
	opts.cluster.addArchiveFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&opts.follow, "follow", "f", false, "go on, with the steps that start later too, until they have finished")
	flags.StringVarP(&opts.container, "container", "c", "", "only this container of each pod, such as main (default all)")
	flags.Int64Var(&opts.tail, "tail", -1, "only so many of the last lines of each container; -1 is all")
	flags.Var(&opts.since, "since", "only lines newer than this, as in 5m")
	flags.BoolVar(&opts.timestamps, "timestamps", false, "begin each line with its time")
	flags.BoolVar(&opts.prefix, "prefix", true, "put the step's name before each line, unless one pod is asked for")
	flags.BoolVar(&opts.raw, "raw", false, "keep colours and control characters as the steps wrote them")
	return cmd
}

// A logReader is one run of logs.
type logReader struct {
	*logsOptions
	batch *batch
	steps []string

	console *display.Console
	pods    corev1client.PodInterface
	output  *steplog.Follower
	// first is the workflow when the command began, and choice has its latest state.
	first  *workflow.Workflow
	choice atomic.Pointer[stepChoice]
	// begun holds the pods that had started when the command began, to which --tail applies.
	begun map[types.UID]bool
	// single is the one step that is asked for, if no other can match later.
	single *workflow.Node

	mu sync.Mutex
	// seen holds the pods of which a log was read, by name.
	seen     map[string]bool
	failures []error
	// sought says of each pod whose saved logs were looked for whether it has any,
	// and containers holds the names that any pod has had.
	sought, containers map[string]bool
}

// A stepChoice is a state of the workflow, and the steps that are asked for in it.
type stepChoice struct {
	wf        *workflow.Workflow
	selectors []steps.Selector
	// sets has the IDs of the container sets of which a member is asked for.
	sets map[string]bool
}

func (c *stepChoice) includes(nodeName string) bool {
	return len(c.selectors) == 0 || anyContains(c.selectors, nodeName)
}

// member returns a container's own node, which it has in a container set.
func (c *stepChoice) member(pod *corev1.Pod, container string) *workflow.Node {
	node, _ := c.wf.Status.Nodes.Find(c.wf.Name, nodename.Member(pod.Annotations[workflow.AnnotationNodeName], container))
	return node
}

// blocksMember reports whether a container is one of the user's, such as an init container, that has failed the set of a chosen member.
func (c *stepChoice) blocksMember(pod *corev1.Pod, container string) bool {
	set, _ := c.wf.Status.Nodes.Find(c.wf.Name, pod.Annotations[workflow.AnnotationNodeName])
	if set == nil || !c.sets[set.ID] || c.member(pod, container) != nil {
		return false
	}
	failed, _ := reason.ExitedContainer(set.Message)
	return failed == container && !workflow.IsHelperContainer(container)
}

func (r *logReader) choose(wf *workflow.Workflow) {
	choice := &stepChoice{wf: wf, sets: map[string]bool{}}
	for _, step := range r.steps {
		choice.selectors = append(choice.selectors, steps.Select(wf, step))
	}
	for _, node := range wf.Status.Nodes {
		if node.Type == workflow.NodeContainer && choice.includes(node.Name) {
			choice.sets[node.BoundaryID] = true
		}
	}
	r.choice.Store(choice)
}

func (r *logReader) run(wf *workflow.Workflow) error {
	ctx, cancel := context.WithCancelCause(r.batch.ctx)
	defer cancel(nil)
	r.follow = r.follow && !wf.Status.Phase.Finished()
	if err := r.checkSteps(wf); err != nil {
		return err
	}
	r.first = wf
	r.seen, r.sought, r.containers = map[string]bool{}, map[string]bool{}, map[string]bool{}
	r.console = display.NewConsole(r.batch.cmd.OutOrStdout(), cancel)
	defer r.console.Close()
	r.choose(wf)
	r.pods = r.batch.core.Pods(wf.Namespace)
	r.output = steplog.NewFollower(r.pods, wf, r.wanted, r.print)

	pods, err := r.podsByNode(ctx)
	if err != nil {
		return err
	}
	for _, node := range steps.Ordered(wf, func(n *workflow.Node) bool { return pods[n.Name] != nil || steplog.RunsPod(n) }) {
		switch pod := pods[node.Name]; {
		case pod == nil:
			r.printSaved(ctx, node)
		case r.follow:
			r.output.Add(ctx, pod)
		default:
			for _, status := range steplog.StartedContainers(pod) {
				if r.wanted(pod, status.Name) {
					r.print(ctx, pod, status.Name)
				}
			}
		}
	}
	if r.follow {
		err = r.followSteps(ctx)
	}
	if err == nil {
		r.printMissed(ctx, pods)
	}
	if err := causeOr(ctx, err); err != nil {
		return err
	}
	return r.reportMissing(pods)
}

// checkSteps refuses a step that the workflow does not have, unless it may be yet to come.
func (r *logReader) checkSteps(wf *workflow.Workflow) error {
	for _, step := range r.steps {
		found, err := steps.Find(wf, step)
		if err != nil && (!r.follow || !steps.Declares(wf, step)) {
			return err
		}
		if len(r.steps) != 1 || len(found) != 1 {
			continue
		}
		if _, mayRepeat := nodename.Repeated("", found[0].Name); !r.follow || !mayRepeat {
			r.single = found[0]
		}
	}
	return nil
}

func (r *logReader) podsByNode(ctx context.Context) (map[string]*corev1.Pod, error) {
	list, err := r.output.ListPods(ctx)
	if err != nil {
		return nil, err
	}
	byNode := map[string]*corev1.Pod{}
	r.begun = map[types.UID]bool{}
	for i := range list.Items {
		if pod := &list.Items[i]; steplog.InCurrentRun(pod, r.first) {
			byNode[pod.Annotations[workflow.AnnotationNodeName]] = pod
			r.begun[pod.UID] = pod.Status.Phase != corev1.PodPending
			for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
				r.containers[c.Name] = true
			}
		}
	}
	return byNode, nil
}

func (r *logReader) wanted(pod *corev1.Pod, container string) bool {
	return steplog.InCurrentRun(pod, r.first) && r.chosen(pod, container)
}

func (r *logReader) chosen(pod *corev1.Pod, container string) bool {
	if r.container != "" && container != r.container {
		return false
	}
	choice := r.choice.Load()
	name := pod.Annotations[workflow.AnnotationNodeName]
	if member := choice.member(pod, container); member != nil {
		name = member.Name
	}
	return choice.includes(name) || choice.blocksMember(pod, container)
}

func (r *logReader) print(ctx context.Context, pod *corev1.Pod, container string) {
	r.printFrom(ctx, pod, container, r.begun[pod.UID], func(opts corev1.PodLogOptions, line func(string)) error {
		return r.output.Read(ctx, pod, opts, line)
	})
}

// A logSource passes each line of a container's log to line.
type logSource func(opts corev1.PodLogOptions, line func(string)) error

func (r *logReader) printFrom(ctx context.Context, pod *corev1.Pod, container string, hadBegun bool, read logSource) {
	opts := corev1.PodLogOptions{Container: container, Follow: r.follow, Timestamps: r.timestamps}
	if r.tail >= 0 && hadBegun {
		opts.TailLines = &r.tail
	}
	if r.since > 0 {
		opts.SinceTime = new(metav1.NewTime(time.Now().Add(-time.Duration(r.since))))
	}
	name := progress.ContainerName(r.first, pod, container)
	var prefix string
	if r.prefixes(pod, container) {
		prefix = r.console.Step(name+" |") + " "
	}
	err := read(opts, func(line string) {
		if !r.raw { // Even in a pipe, since that often ends at a terminal.
			line = display.Clean(line)
		}
		r.console.Print(prefix + line)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil || ctx.Err() != nil:
		r.seen[pod.Name] = true
	case !errors.Is(err, steplog.ErrGone) && !errors.Is(err, steplog.ErrNotStarted):
		r.failures = append(r.failures, fmt.Errorf("%s: %w", name, err))
	}
}

// prefixes reports whether a container's lines begin with its name. By default they do, unless it alone is asked for.
func (r *logReader) prefixes(pod *corev1.Pod, container string) bool {
	if r.batch.cmd.Flags().Changed("prefix") || r.single == nil {
		return r.prefix
	}
	alone := r.container != "" || container == workflow.MainContainer && r.choice.Load().member(pod, container) == nil
	if r.single.Type == workflow.NodeContainer {
		return r.container == "" && r.choice.Load().blocksMember(pod, container)
	}
	return !r.single.Type.HasPod() || !alone
}

// followSteps returns once the workflow, or the single step, has finished and its output is printed.
func (r *logReader) followSteps(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go r.output.Run(ctx)
	over := func(wf *workflow.Workflow) bool {
		stepSettled := r.single != nil && wf.Status.Nodes[r.single.ID] != nil && wf.Status.Nodes[r.single.ID].Phase.Settled()
		return stepSettled || wf.Status.Phase.Finished()
	}
	if !over(r.first) {
		err := r.batch.objects(r.first).Follow(ctx, &r.first.ObjectMeta, func(stored *client.Stored) bool {
			wf := stored.DecodeOrSummary(ctx)
			r.choose(wf)
			return over(wf)
		})
		if err != nil {
			return err
		}
	}
	return r.output.Finish(ctx)
}

// reportMissing reports the steps whose output was asked for and not shown.
func (r *logReader) reportMissing(pods map[string]*corev1.Pod) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	choice := r.choice.Load()
	wf := choice.wf
	for _, step := range r.steps {
		if _, err := steps.Find(wf, step); err != nil {
			return err
		}
	}
	if len(r.failures) > 0 {
		return r.failures[0]
	}
	if r.container != "" && len(r.seen) == 0 && len(r.containers) > 0 && !r.containers[r.container] {
		return fmt.Errorf("no pod has a container %q; there are %s",
			r.container, strings.Join(slices.Sorted(maps.Keys(r.containers)), ", "))
	}
	gone := steps.Ordered(wf, func(n *workflow.Node) bool {
		pod := workflow.PodName(&wf.ObjectMeta, n)
		present := pods[n.Name] != nil || r.sought[pod]
		// A pod that lacks the container may have come and gone unseen.
		return steplog.RunsPod(n) && r.asksFor(n) && !r.seen[pod] && !present && (r.container == "" || !r.follow) &&
			errors.Is(steplog.WhyNoPod(wf, n), steplog.ErrGone)
	})
	switch {
	case len(gone) > 0 && len(r.seen) == 0:
		return fmt.Errorf("no output of %s: %w", stepList(wf, gone), steplog.WhyNoPod(wf, gone[0]))
	case len(gone) > 0:
		r.batch.note(fmt.Sprintf("note: no output of %s: %v", stepList(wf, gone), steplog.WhyNoPod(wf, gone[0])))
	case len(r.seen) == 0 && r.container != "":
		r.batch.note(fmt.Sprintf("The container %s has not started. To see why: %s", r.container, r.batch.hints.Command("why", wf)))
	case len(r.seen) == 0:
		r.batch.note("No container has started. To see why: " + r.batch.hints.Command("why", wf))
	}
	return nil
}
