package engine_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// fakeCluster is what the cluster holds besides the workflow and its pods.
type fakeCluster struct {
	templates  map[workflow.WorkflowTemplateRef]*workflow.WorkflowTemplate
	repository *workflow.RepositoryStatus
	packages   map[string]string
	// slots is how many of each lock's slots other workflows leave to this one. The default is one.
	slots map[string]int
	// granted holds the locks of each grant in Facts.Grants.
	granted     map[string][]string
	memos       map[facts.MemoKey]facts.Memo
	taskResults map[string]facts.TaskResult
	baseline    facts.Baseline
	// unprovided is the API server's answer to every claim and budget, if it is not nil.
	unprovided *facts.CreateError
}

func newFakeCluster() fakeCluster {
	return fakeCluster{
		templates: map[workflow.WorkflowTemplateRef]*workflow.WorkflowTemplate{}, packages: map[string]string{}, slots: map[string]int{},
		memos: map[facts.MemoKey]facts.Memo{}, taskResults: map[string]facts.TaskResult{},
	}
}

func (w *world) forgetPassing() {
	known := &w.in.Facts
	known.AllPods, known.Repository, known.Baseline = nil, &facts.Repository{Status: w.repository}, nil
	known.Templates, known.Packages = map[workflow.WorkflowTemplateRef]facts.TemplateResource{}, map[string]facts.Package{}
	known.Grants, known.Memos = map[string]facts.Grant{}, map[facts.MemoKey]facts.Memo{}
	w.granted = map[string][]string{}
	known.Provided, known.TaskResults = map[reference.Object]*facts.CreateError{}, map[string]facts.TaskResult{}
}

// consult answers the needs that a controller answers within one pass, and reports whether there were any.
func (w *world) consult() bool {
	needs, known := w.last.Needs, &w.in.Facts
	if needs.Baseline {
		known.Baseline = &w.baseline
	}
	for _, ref := range needs.Templates {
		known.Templates[ref] = facts.TemplateResource{Object: w.templates[ref]}
	}
	for _, name := range needs.Packages {
		known.Packages[name] = facts.Package{Version: w.packages[name]}
	}
	for _, key := range needs.Memos {
		known.Memos[key] = w.memos[key]
	}
	for _, id := range needs.TaskResults {
		known.TaskResults[id] = w.taskResults[id]
	}
	w.grant(needs.Locks)
	provided := len(known.Provided)
	for _, claim := range w.last.Before.Claims {
		known.Provided[reference.Object{Kind: reference.PersistentVolumeClaim, Name: claim.Name}] = w.unprovided
	}
	if budget := w.last.Before.DisruptionBudget; budget != nil {
		known.Provided[reference.Object{Kind: reference.PodDisruptionBudget, Name: budget.Name}] = w.unprovided
	}
	return needs.Baseline || len(known.Provided) > provided ||
		len(needs.Templates)+len(needs.Packages)+len(needs.Memos)+len(needs.TaskResults)+len(needs.Locks) > 0
}

func (w *world) size(lock string) int {
	if size, set := w.slots[lock]; set {
		return size
	}
	return 1
}

// grant counts a slot as taken until the write that gives it back is stored.
func (w *world) grant(claims []facts.LockRequest) {
	used := map[string]int{}
	for _, holding := range w.status().Synchronization.Holdings() {
		used[holding.Lock]++
	}
	for _, locks := range w.granted {
		for _, lock := range locks {
			used[lock]++
		}
	}
	for _, claim := range claims {
		grant := facts.Grant{Granted: true}
		if i := slices.IndexFunc(claim.Locks, func(lock string) bool { return used[lock] >= w.size(lock) }); i >= 0 {
			grant = facts.Grant{Lock: claim.Locks[i], Message: "Waiting for " + claim.Locks[i]}
			if w.size(grant.Lock) < 0 {
				grant.Err = errors.New("there is no semaphore " + grant.Lock)
			}
		}
		if grant.Granted {
			w.granted[claim.NodeID] = claim.Locks
			for _, lock := range claim.Locks {
				used[lock]++
			}
		}
		w.in.Facts.Grants[claim.NodeID] = grant
	}
}

// keep carries out what comes with a write, and reports whether a lock may have come free.
func (w *world) keep() bool {
	for _, memory := range w.last.Before.Memoize {
		w.memos[memory.MemoKey] = facts.Memo{Outputs: memory.Outputs, CreatedAt: w.in.Now}
	}
	for _, object := range w.last.Before.Discard {
		w.onNote("discard " + string(object.Kind) + " " + object.Name)
	}
	for _, sample := range w.last.After.Samples {
		if sample.Since.IsZero() {
			w.onNote(fmt.Sprint("sample ", sample.Metric.Name, sample.Metric.Labels, " ", sample.Value))
		}
	}
	return len(w.last.After.LockRequests) > 0
}

func (w *world) checkLocks(wf *workflow.Workflow) {
	for _, node := range wf.Status.Nodes {
		locks := templateOf(wf, node).Synchronization
		if node.Type == workflow.NodePod && locks != nil && !node.IsAttempt() && !node.Phase.Settled() && node.Synchronization == nil && node.Daemoned == nil &&
			!strings.HasPrefix(node.Message, "running in pod ") && // a cleanup may run under its target's
			!slices.ContainsFunc(wf.Status.Synchronization.Holdings(), func(h workflow.Holding) bool { return strings.HasSuffix(h.Holder, "/"+node.ID) }) {
			w.fatal(wf, "%s runs without its lock", node.Name)
		}
	}
	for _, holding := range wf.Status.Synchronization.Holdings() {
		_, id, _ := strings.Cut(strings.TrimPrefix(holding.Holder, wf.Namespace+"/"), "/")
		if node := wf.Status.Nodes[id]; id == "" && wf.Status.Phase != workflow.Running || id != "" && (node == nil || node.Phase.Settled()) {
			w.fatal(wf, "%s keeps %s after its end", holding.Holder, holding.Lock)
		}
	}
}

// checkWaiters allows only a node that is under way, or a workflow that has not begun, a place in a queue.
func (w *world) checkWaiters(result engine.Result) {
	wf := result.Workflow
	for _, claim := range result.After.LockRequests {
		node := wf.Status.Nodes[claim.NodeID]
		if claim.NodeID == "" && wf.Status.Phase.Finished() || claim.NodeID != "" && (node == nil || node.Phase.Settled()) {
			w.fatal(wf, "%q waits for %v after its end", claim.NodeID, claim.Locks)
		}
	}
}

// platformCommand reports whether the verb is one of its own.
func (s *story) platformCommand(verb string, args []string) bool {
	decode := func(words []string, into any) { s.must(yaml.UnmarshalStrict([]byte(strings.Join(words, " ")), into)) }
	switch verb {
	case "template", "clustertemplate":
		ref := workflow.WorkflowTemplateRef{Name: args[0], ClusterScope: verb == "clustertemplate"}
		if delete(s.templates, ref); len(args) > 1 {
			s.templates[ref] = &workflow.WorkflowTemplate{}
			decode(args[1:], &s.templates[ref].Spec)
		}
	case "settings":
		decode(args, &s.in.Settings)
	case "repository":
		s.repository = &workflow.RepositoryStatus{Default: true}
		decode(args, &s.repository.Repository)
		s.forgetPassing()
	case "package":
		s.packages[args[0]] = args[1]
	case "slots":
		size, err := strconv.Atoi(args[1])
		s.must(err)
		s.slots[args[0]] = size
	case "baseline":
		decode(args, &s.baseline)
	case "unprovided":
		if s.unprovided = nil; len(args) > 0 {
			s.unprovided = &facts.CreateError{Permanent: args[0] == "permanently", Message: strings.Join(args[1:], " ")}
		}
	case "taskresult":
		var result facts.TaskResult
		decode(args[1:], &result.Outputs)
		s.taskResults[workflow.NodeID(s.in.Workflow.Name, args[0])] = result
	case "edit":
		s.edit(func(wf *workflow.Workflow) { decode(args, wf) })
	case "show":
		s.settle()
		s.show(args)
	default:
		return false
	}
	return true
}

func (s *story) show(names []string) {
	wf := s.in.Workflow
	for _, name := range names {
		node, _ := wf.Status.Nodes.Find(wf.Name, name)
		fields := map[string]any{
			"deadline": wf.Spec.ActiveDeadlineSeconds, "stored": slices.Sorted(maps.Keys(wf.Status.StoredTemplates)), "volumes": wf.Status.PersistentVolumeClaims,
			"labels": wf.Labels, "conditions": wf.Status.Conditions, "estimate": wf.Status.EstimatedDuration, "podGC": wf.Spec.PodGC,
		}
		if node != nil {
			fields[name] = node
		}
		s.output = append(s.output, name+": "+s.encode(fields[name]))
	}
}

// finishOthers ends the containers besides main: a set's members with it, and the agent having saved all it was given.
func finishOthers(pod *corev1.Pod, end corev1.ContainerStateTerminated) {
	for _, container := range pod.Spec.Containers {
		if container.Name == workflow.MainContainer {
			continue
		}
		state := end
		if container.Name == "tiphys-report" {
			state.ExitCode, state.Message = 0, ""
		}
		if container.Name == "wait" {
			state.ExitCode = 0
			state.Message, _ = execapi.Encode(&execapi.Report{Saved: slices.Repeat([]bool{true}, 8)}, "", 4096)
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: container.Name, State: corev1.ContainerState{Terminated: &state}})
	}
}

// disown makes a pod look as Argo's controller would have made it.
func disown(pod *corev1.Pod) {
	maps.DeleteFunc(pod.Labels, func(key, _ string) bool { return strings.HasPrefix(key, "tiphys.io/") })
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "tiphys.io/") })
	pod.Spec.Containers = []corev1.Container{{Name: workflow.MainContainer, Command: []string{"/var/run/argo/argoexec", "emissary"}}, {Name: "wait"}}
}

func describeLocks(wf *workflow.Workflow) (lines []string) {
	for _, holding := range wf.Status.Synchronization.Holdings() {
		holder := "the workflow"
		if node := wf.Status.Nodes[holding.Holder[strings.LastIndexByte(holding.Holder, '/')+1:]]; node != nil && strings.Count(holding.Holder, "/") == 2 {
			holder = node.Name
		}
		lines = append(lines, holder+" holds "+holding.Lock)
	}
	return lines
}

func describeArtifacts(title string, artifacts []workflow.Artifact) string {
	var text strings.Builder
	for _, a := range artifacts {
		where := a.Kind() + ":" + a.Key()
		if a.S3 != nil && a.S3.Bucket != "" {
			where = "s3://" + a.S3.Bucket + "/" + a.Key()
		} else if a.HTTP != nil {
			where = a.HTTP.URL
		}
		fmt.Fprintf(&text, " %s.%s=<%s>", title, a.Name, strings.TrimSuffix(where, ":"))
	}
	return text.String()
}
