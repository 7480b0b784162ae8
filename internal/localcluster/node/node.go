// Package node is the kubelet and the scheduler of the embedded cluster. It runs each pod once, as
// sandboxed processes of this machine, and reports the status that a kubelet would. It talks to
// nothing but the API server and what pods ask it to probe, and leaves registries to package images.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

const (
	nodeName          = "local"
	defaultMaxRunning = 48
	address           = "127.0.0.1" // Pods share the host's network.
)

// Options configures a Node.
type Options struct {
	// Dir holds volumes, logs and what containers write. Containers never see it.
	Dir string
	// Hide lists further paths of the host that containers must not see.
	Hide []string
	// Unconfined runs containers as plain processes, for machines where sandbox.Check fails.
	Unconfined bool
	// Images are the images that the node supplies itself, by name.
	Images map[string]Image
	// Pull supplies all other images. If it is nil, the host's programs stand in for them.
	Pull *images.Store
	// Loader lets a copy of one of the host's programs run in pulled images. It may be nil.
	Loader *sandbox.Loader
	// WholeLogs keeps all that containers print. Otherwise their logs are rotated.
	WholeLogs bool
	// StandIn, if set, is asked about each new pod, and returns nil for one that is to run. It may block until its context ends.
	StandIn func(context.Context, *corev1.Pod) *Ending
	// maxRunning is how many pods run at once; the rest stay Pending. Tests lower it from defaultMaxRunning.
	maxRunning int
}

// Image is an image that the node supplies itself: the host's programs and a few extra files.
type Image struct {
	// Programs maps a path in the image to the absolute path of a file on the host.
	Programs map[string]string
	// Entrypoint is the command of a container that names none.
	Entrypoint []string
	// User is the ID of the image's user and of its group.
	User uint32
}

// Node runs pods.
type Node struct {
	opts     Options
	programs hostPrograms
	server   *url.URL // The API server's address. Run sets it and ca before any pod runs.
	ca       string
	logs     logStore
	slots    chan struct{} // Holds one element for each running pod.

	mu      sync.Mutex
	workers map[types.UID]*worker
}

// New prepares the node's directory. It leaves sandbox.Check to the caller, who decides what a
// failure means.
func New(opts Options) (*Node, error) {
	if opts.Dir == "" {
		return nil, errors.New("the node needs a directory")
	}
	opts.Hide = append([]string{opts.Dir}, opts.Hide...)
	for i, path := range opts.Hide {
		abs, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		opts.Hide[i] = abs
	}
	opts.Dir = opts.Hide[0]
	n := &Node{
		opts:    opts,
		logs:    logStore{open: map[string]*logFile{}},
		slots:   make(chan struct{}, cmp.Or(opts.maxRunning, defaultMaxRunning)),
		workers: map[types.UID]*worker{},
	}
	if !opts.WholeLogs {
		n.logs.maxSize = maxLogSize
	}
	err := errors.Join(os.MkdirAll(n.podsDir(), 0o700), os.MkdirAll(n.claimsDir(), 0o700))
	if err == nil {
		n.programs, err = findHostPrograms(filepath.Join(opts.Dir, "bin"))
	}
	if err != nil {
		return nil, fmt.Errorf("prepare the node's directory: %w", err)
	}
	return n, nil
}

// Run runs pods until ctx ends, and returns when every process is gone. If the API server is still
// up by then, the pods that were cut short are marked Failed; otherwise the next Run does that.
func (n *Node) Run(ctx context.Context, config *rest.Config) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("set up the node's client: %w", err)
	}
	if n.server, err = url.Parse(config.Host); err != nil {
		return fmt.Errorf("read the API server's address: %w", err)
	}
	n.ca = string(config.CAData)
	var tasks sync.WaitGroup
	onPod := func(obj any) {
		if w := n.dispatch(obj.(*corev1.Pod), client); w != nil {
			tasks.Go(func() { w.run(ctx) })
		}
	}
	onDependency := func(any) { n.wakeBlocked() }
	onClaimGone := func(uid types.UID) { remove(n.claimDir(uid)) }

	const all = metav1.NamespaceAll
	pods := coreinformers.NewPodInformer(client, all, 0, nil)
	claims := coreinformers.NewPersistentVolumeClaimInformer(client, all, 0, nil)
	configMaps := coreinformers.NewConfigMapInformer(client, all, 0, nil)
	secrets := coreinformers.NewSecretInformer(client, all, 0, nil)
	if err := errors.Join(
		handle(pods, onPod, n.forget),
		handle(claims, onDependency, onClaimGone),
		handle(configMaps, onDependency, func(types.UID) {}),
		handle(secrets, onDependency, func(types.UID) {}),
	); err != nil {
		return err
	}
	for dir, owners := range map[string]cache.SharedInformer{n.podsDir(): pods, n.claimsDir(): claims} {
		// Listed before anything runs, so that every entry is from an earlier run.
		entries, err := os.ReadDir(dir)
		if err != nil {
			logrus.WithError(err).Warn("Cannot look for files left by an earlier run")
		}
		tasks.Go(func() { sweep(ctx, dir, entries, owners) })
	}
	for _, informer := range []cache.SharedInformer{pods, claims, configMaps, secrets} {
		tasks.Go(func() { informer.RunWithContext(ctx) })
	}
	tasks.Wait()
	return nil
}

// dispatch hands pod to its worker. For a pod new to the node, it returns a worker to be run.
func (n *Node) dispatch(pod *corev1.Pod, client kubernetes.Interface) *worker {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w, ok := n.workers[pod.UID]; ok {
		w.pod.Store(pod)
		notify(w.podChanged)
		return nil
	}
	if isOnOtherNode(pod) {
		return nil
	}
	n.workers[pod.UID] = newWorker(n, client, pod)
	return n.workers[pod.UID]
}

func isOnOtherNode(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Spec.NodeName != nodeName
}

// ClaimsDir returns the directory that has the files of PersistentVolumeClaims, for a node with that Options.Dir.
func ClaimsDir(dir string) string { return filepath.Join(dir, "claims") }

func (n *Node) forget(uid types.UID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w, ok := n.workers[uid]; ok {
		close(w.gone)
		delete(n.workers, uid)
	}
}

// wakeBlocked lets the pods that wait for a ConfigMap, a Secret or a PersistentVolumeClaim check again.
func (n *Node) wakeBlocked() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range n.workers {
		notify(w.dependencyChanged)
	}
}

// notify signals a channel of capacity one, on which signals merge.
func notify(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
