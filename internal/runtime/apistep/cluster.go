package apistep

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
)

const (
	// AccountDir is where Kubernetes mounts the credentials of a pod's service account.
	AccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// AccountDirVariable names another place for them, on a node that cannot mount.
	AccountDirVariable = "TIPHYS_SERVICE_ACCOUNT_DIR"
)

// Cluster is where a resource step acts, and as whom.
type Cluster struct {
	Config *rest.Config
	// Namespace is for the objects that name none.
	Namespace string
}

// InCluster returns the cluster of the pod that the process runs in, with the pod's service account.
func InCluster() (Cluster, error) {
	const advice = "a resource step needs its service account's token, so automountServiceAccountToken must not be false"
	dir := cmp.Or(os.Getenv(AccountDirVariable), AccountDir)
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return Cluster{}, errors.New("the pod is not told where the API server is: " + advice)
	}
	namespace, err := os.ReadFile(filepath.Join(dir, "namespace"))
	if err != nil {
		return Cluster{}, fmt.Errorf("%s: %w", advice, err)
	}
	return Cluster{
		Namespace: strings.TrimSpace(string(namespace)),
		Config: &rest.Config{
			Host: "https://" + net.JoinHostPort(host, port),
			// The client reads the file again from time to time, so a long wait outlives a token.
			BearerTokenFile: filepath.Join(dir, "token"),
			TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(dir, "ca.crt")},
		},
	}, nil
}
