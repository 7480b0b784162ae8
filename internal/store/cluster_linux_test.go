package store_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
)

// A cluster is a real API server.
type cluster struct {
	*testing.T
	config *rest.Config
	kube   kubernetes.Interface
}

func newCluster(t *testing.T) *cluster {
	config := clustertest.Start(t, controlplane.Options{}).Config()
	return &cluster{T: t, config: config, kube: kubernetes.NewForConfigOrDie(config)}
}

// start runs a store on disk, or in the bucket if there is one, with the cluster's admin as its client.
func (c *cluster) start(b *bucket, options store.Options) (h *harness) {
	options.Cluster, options.Namespace = c.config, metav1.NamespaceDefault
	if b == nil {
		h = onDisk(c.T, options)
	} else {
		h = inBucket(c.T, b, options)
	}
	h.admin = h.Client(c, c.config.BearerToken)
	return h
}

func (c *cluster) create(name string) {
	_, err := c.kube.CoreV1().Namespaces().Create(c.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(c, err)
}

func (c *cluster) remove(name string) {
	must(c, c.kube.CoreV1().Namespaces().Delete(c.Context(), name, metav1.DeleteOptions{}))
	eventually(c, "the namespace is gone", func() bool {
		_, err := c.kube.CoreV1().Namespaces().Get(c.Context(), name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func (h *harness) isEmpty() {
	h.Helper()
	latest, err := h.Latest(h.Context(), namespace, "model")
	must(h, err)
	if got := fmt.Sprint(h.names(h.admin.ListPackages(h.Context(), namespace)), h.keys(""), latest); got != "[]" {
		h.Errorf("the namespace sees %s", got)
	}
	_, err = h.download("model@1")
	fails(h, err, client.ErrNotFound, "model@1")
}

func TestNewNamespaceCannotReadWhatADeletedOneStored(t *testing.T) {
	c, b, dir := newCluster(t), newBucket(t), t.TempDir()
	c.create(namespace)
	stores := []*harness{c.start(nil, store.Options{Dir: dir}), c.start(b, store.Options{})}
	for _, h := range stores {
		h.upload("model@1", "secret")
		must(t, h.tryPut("out", "secret"))
	}
	c.remove(namespace)
	for _, h := range stores {
		h.holds("model@1", "secret") // for whoever has rights over the whole cluster
		fails(t, h.tryPut("out", "x"), client.ErrNotFound, "namespace team does not exist")
	}
	c.create(namespace)
	for _, h := range stores {
		h.isEmpty()
		must(t, h.DeleteArtifact(t.Context(), namespace, allAt("out")))
		h.upload("model@1", "its own")
		h.hasFiles(6)
		must(t, h.Close())
	}
	for _, h := range []*harness{c.start(nil, store.Options{Dir: dir}), c.start(b, store.Options{})} {
		h.holds("model@1", "its own")
	}
}

func TestRestoredNamespaceInheritsOnlyIfTheOperatorSaysSo(t *testing.T) {
	c, options := newCluster(t), store.Options{Dir: t.TempDir()}
	h := c.start(nil, options)
	h.upload("model@1", "early") // before there is a namespace, so the first one gets it
	c.create(namespace)
	h.holds("model@1", "early")
	c.remove(namespace)
	c.create(namespace)
	h.isEmpty()
	for _, options.InheritBefore = range []time.Time{time.Now().Add(time.Hour), {}} {
		must(t, h.Close())
		h = c.start(nil, options)
		h.holds("model@1", "early")
	}
}

func TestStoreOfTheFirstReleaseGoesToTheNamespacesThatExistAtTheUpgrade(t *testing.T) {
	c := newCluster(t)
	c.create(namespace)
	h := c.start(nil, store.Options{Dir: releasedStore(t)})
	upgraded := time.Now()
	h.holds("model@2.0", "second\n")
	eventually(t, "a creation time would show as later", func() bool { return time.Now().Unix() > upgraded.Unix() })
	c.create("gone")
	_, err := h.admin.GetMetadata(t.Context(), storeapi.Ref{Namespace: "gone", Name: "model", Version: "1"})
	fails(t, err, client.ErrNotFound, "gone/model@1")
	c.remove(namespace)
	c.create(namespace)
	h.isEmpty()
}

func TestVersionsStayImmutableWithoutConditionalWrites(t *testing.T) {
	c := newCluster(t)
	c.create(namespace)
	for _, service := range []func(http.ResponseWriter, *http.Request) bool{
		func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("If-None-Match"); return false },
		func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("If-Match"); return false },
		func(w http.ResponseWriter, r *http.Request) bool {
			conditional := r.Header.Get("If-None-Match")+r.Header.Get("If-Match") != ""
			if conditional {
				s3test.Refuse(w, http.StatusNotImplemented, "NotImplemented")
			}
			return conditional
		},
	} {
		b := newBucket(t)
		b.Intercept(service)
		one := c.start(b, store.Options{})
		// The other replica tells when it has to ask for a Lease a second time.
		reads := make(chan struct{}, 100)
		watched := *c
		watched.config = rest.CopyConfig(c.config)
		watched.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return leaseReads{next, reads} })
		other := watched.start(b, store.Options{})
		meanwhile := func(change func() error) <-chan error {
			result, ended := make(chan error, 1), make(chan struct{})
			b.beforeRecord(t, func() error {
				for len(reads) > 0 {
					<-reads
				}
				go func() {
					result <- change()
					close(ended)
				}()
				for range 2 {
					select {
					case <-reads:
					case <-ended:
					}
				}
				return nil
			})
			return result
		}

		second := meanwhile(func() error { _, err := other.tryUpload("model@1", "second"); return err })
		one.upload("model@1", "first")
		fails(t, <-second, client.ErrConflict, "other content")
		other.holds("model@1", "first")
		one.hasFiles(2)

		deleted := meanwhile(func() error { return other.admin.DeletePackage(t.Context(), ref("model@1")) })
		_, err := one.admin.UpdateMetadata(t.Context(), ref("model@1"), storeapi.MetadataPatch{Contact: new("ops")})
		must(t, err)
		must(t, <-deleted)
		one.hasFiles(0)
	}
}

type leaseReads struct {
	next  http.RoundTripper
	reads chan<- struct{}
}

func (l leaseReads) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/leases/") {
		select {
		case l.reads <- struct{}{}:
		default:
		}
	}
	return l.next.RoundTrip(r)
}

func TestLeaseOfAReplicaThatDiedRunsOut(t *testing.T) {
	c, b := newCluster(t), newBucket(t)
	c.create(namespace)
	b.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("If-None-Match"); return false })
	h := c.start(b, store.Options{})
	h.upload("model@1", "weights")
	leases := c.kube.CoordinationV1().Leases(metav1.NamespaceDefault)
	list, err := leases.List(t.Context(), metav1.ListOptions{})
	must(t, err)
	if len(list.Items) == 0 {
		t.Fatal("no Lease was taken")
	}
	for _, lease := range list.Items {
		lease.Spec.HolderIdentity, lease.Spec.RenewTime = new("dead"), new(metav1.NewMicroTime(time.Now().Add(-time.Hour)))
		_, err := leases.Update(t.Context(), &lease, metav1.UpdateOptions{})
		must(t, err)
	}
	h.upload("model@2", "weights")
}
