package facts

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// Needs are facts that some node is waiting for. A result is valid without them.
type Needs struct {
	// Pods are to be read live, and then are among the input's pods or Gone.
	Pods        []string
	Logs        []LogNeed
	ConfigMaps  []string
	Entrypoints []EntrypointNeed
	Templates   []workflow.WorkflowTemplateRef
	Packages    []string
	// Repository asks for the artifact repository. A zero reference means the default.
	Repository *workflow.ArtifactRepositoryRef
	// Locks are in the order in which the workflow would like them granted.
	Locks       []LockRequest
	Memos       []MemoKey
	TaskResults []string
	Baseline    bool
	Plugins     bool
	// TaskSet is asked for again and again while Argo's agent has steps.
	TaskSet bool

	// AllPods is asked for again and again while the engine waits for a released pod to end or to go.
	AllPods bool
	// Namespace is too, while nothing else would show that it has begun to terminate.
	Namespace bool
}

// LogNeed asks for the last lines that one of a pod's containers wrote.
type LogNeed struct {
	Pod, Container string
	Lines          int64
	// Growing says that the container is still writing them, so that fewer are not yet an answer.
	Growing bool
}

// EntrypointNeed asks what an image runs. The other fields say whose credentials may be used.
type EntrypointNeed struct {
	Image              string
	ServiceAccountName string
	PullSecrets        []string
}

// ErrPending means that a fact is missing and has been asked for.
var ErrPending = errors.New("waiting for the cluster to be read")

// Reader answers from the facts, and adds what they lack to its Needs.
type Reader struct {
	*Facts
	// Pods are the workflow's pods that are not yet released, by name.
	Pods  map[string]*corev1.Pod
	Needs Needs
	// Reads counts the questions, answered or not.
	Reads int
}

// AwaitsValue reports whether a value that a tag may use has been asked for. The error that says so may not have
// reached a handler, since some text stays as it is if it does not expand.
func (r *Reader) AwaitsValue() bool {
	return len(r.Needs.ConfigMaps)+len(r.Needs.Templates)+len(r.Needs.Packages) > 0
}

func lookUp[K comparable, V any](r *Reader, answers map[K]V, needs *[]K, key K) (V, error) {
	r.Reads++
	answer, known := answers[key]
	if known {
		return answer, nil
	}
	if !slices.Contains(*needs, key) {
		*needs = append(*needs, key)
	}
	return answer, ErrPending
}

// ConfirmGone returns nil if a live read has shown that a pod does not exist. Absence from a cache proves nothing.
func (r *Reader) ConfirmGone(pod string) error {
	if r.Gone[pod] {
		return nil
	}
	r.Needs.Pods = append(r.Needs.Pods, pod)
	return ErrPending
}

// ConfigMap returns a ConfigMap of the workflow's namespace, or nil if it does not exist.
func (r *Reader) ConfigMap(name string) (*corev1.ConfigMap, error) {
	fact, err := lookUp(r, r.ConfigMaps, &r.Needs.ConfigMaps, name)
	if fact.Err != nil {
		return nil, fmt.Errorf("reading ConfigMap %q: %w", name, fact.Err)
	}
	return fact.Object, err
}

// Template returns a template resource as it is now.
func (r *Reader) Template(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
	if ref.Name == "" {
		return nil, fmt.Errorf("the reference to a %s has no name", ref.Kind())
	}
	switch fact, err := lookUp(r, r.Templates, &r.Needs.Templates, ref); {
	case err != nil:
		return nil, err
	case fact.Err != nil:
		return nil, fmt.Errorf("reading %s %q: %w", ref.Kind(), ref.Name, fact.Err)
	case fact.Object == nil:
		return nil, fmt.Errorf("%s %q not found", ref.Kind(), ref.Name)
	default:
		return fact.Object, nil
	}
}

// LatestVersion returns the newest version of a package, or "" if it has none.
func (r *Reader) LatestVersion(name string) (string, error) {
	fact, err := lookUp(r, r.Packages, &r.Needs.Packages, name)
	if fact.Err != nil {
		return "", fmt.Errorf("package %q: %w", name, fact.Err)
	}
	return fact.Version, err
}

// Memo returns an entry of a cache.
func (r *Reader) Memo(key MemoKey) (Memo, error) {
	fact, err := lookUp(r, r.Memos, &r.Needs.Memos, key)
	if fact.Err != nil {
		return fact, fmt.Errorf("memoize: %w", fact.Err)
	}
	return fact, err
}

// TaskResult returns what Argo's executor has reported for a node, or nil.
func (r *Reader) TaskResult(nodeID string) (*workflow.Outputs, error) {
	fact, err := lookUp(r, r.TaskResults, &r.Needs.TaskResults, nodeID)
	return fact.Outputs, err
}

// Grant returns the answer to a lock request. Any error but ErrPending says that it can never be granted.
func (r *Reader) Grant(request LockRequest) (Grant, error) {
	r.Reads++
	grant, answered := r.Grants[request.NodeID]
	if !answered {
		r.Needs.Locks = append(r.Needs.Locks, request)
		return grant, ErrPending
	}
	return grant, grant.Err
}

// AskForEntrypoint adds an image to the Needs, once.
func (r *Reader) AskForEntrypoint(need EntrypointNeed) {
	if !slices.ContainsFunc(r.Needs.Entrypoints, func(n EntrypointNeed) bool { return n.Image == need.Image }) {
		r.Needs.Entrypoints = append(r.Needs.Entrypoints, need)
	}
}
