package e2e

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	authnv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	storeclient "github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/store/connect"
)

// On real Kubernetes these pass through the API server's proxy, with a login.
func TestPackagesThroughTheKubeconfig(t *testing.T) {
	h := start(t)
	store, ctx := h.storeClient(), t.Context()
	ref := storeapi.Ref{Namespace: h.namespace, Name: "model", Version: "1.0+b"}
	content := strings.Repeat("<a href='/x'>", 1<<20)
	_, err := store.PutPackage(ctx, ref, strings.NewReader(content), storeclient.Upload{Metadata: storeapi.Metadata{Description: "a & b"}})
	h.must(err)
	if _, err := store.PutPackage(ctx, ref, strings.NewReader("other"), storeclient.Upload{}); !errors.Is(err, storeclient.ErrConflict) {
		t.Errorf("other content: %v", err)
	}
	if p, err := store.UpdateMetadata(ctx, ref, storeapi.MetadataPatch{Contact: new("ops")}); err != nil || p.Description != "a & b" || p.Contact != "ops" {
		t.Errorf("got %+v, %v", p, err)
	}
	download, err := store.GetPackage(ctx, ref)
	h.must(err)
	got, err := io.ReadAll(download)
	h.must(errors.Join(err, download.Close()))
	if string(got) != content {
		t.Errorf("downloaded %d other bytes", len(got))
	}
	h.must(store.DeletePackage(ctx, ref))
	if _, err := store.GetMetadata(ctx, ref); !errors.Is(err, storeclient.ErrNotFound) {
		t.Errorf("after its deletion: %v", err)
	}
}

// The account stands for a person who has a token, and no right but those in one namespace.
func TestStoreFollowsRBAC(t *testing.T) {
	h := start(t)
	request, err := h.kube.CoreV1().ServiceAccounts(h.namespace).CreateToken(t.Context(), "default", &authnv1.TokenRequest{}, metav1.CreateOptions{})
	h.must(err)
	options := connect.Options{Config: rest.AnonymousClientConfig(config), Namespace: os.Getenv("TIPHYS_E2E_CONTROLLER_NAMESPACE")}
	options.Config.BearerToken = request.Status.Token
	if storeAccess != nil {
		options.Access = &storeapi.Access{URL: storeAccess.URL, CA: storeAccess.CA}
	}
	store, err := connect.Open(t.Context(), options)
	h.must(err)
	defer store.Close()

	h.grantAll("tiphys.io", "packages")
	h.eventually("the right counts", func() bool {
		_, err := store.ListPackages(t.Context(), h.namespace)
		return err == nil
	})
	if _, err := store.ListPackages(t.Context(), "default"); err == nil || !strings.Contains(err.Error(), "may not list packages.tiphys.io in namespace default") {
		t.Errorf("in another namespace: %v", err)
	}
}
