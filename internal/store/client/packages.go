package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// Upload describes a new version.
type Upload struct {
	storeapi.Metadata

	// Format is api.FormatFile if it is empty.
	Format storeapi.Format
	// Size is unknown unless it is positive. A known one lets a refusal come early.
	Size int64
}

// packageCall checks the names, since they become part of a path.
func packageCall(method string, ref storeapi.Ref, suffix string) (call, error) {
	path := "packages/" + ref.Name + "/" + ref.Version + suffix
	return call{method: method, namespace: ref.Namespace, path: path}, classify(ref.Check())
}

// PutPackage publishes a version. If it exists with the same content and format, it is returned unchanged.
func (c *Client) PutPackage(ctx context.Context, ref storeapi.Ref, content io.Reader, upload Upload) (storeapi.Package, error) {
	call, err := packageCall(http.MethodPut, ref, "")
	if err := cmp.Or(err, classify(upload.Check())); err != nil {
		return storeapi.Package{}, err
	}
	call.query = url.Values{"format": {string(upload.Format)}, "description": {upload.Description}, "contact": {upload.Contact}}
	for name, value := range upload.Properties {
		call.query.Add("property", name+"="+value)
	}
	return put[storeapi.Package](ctx, c, call, content, upload.Size)
}

// GetPackage opens a version's content. The version may be api.Latest.
func (c *Client) GetPackage(ctx context.Context, ref storeapi.Ref) (*Download, error) {
	call, err := packageCall(http.MethodGet, ref, "")
	if err != nil {
		return nil, err
	}
	return c.get(ctx, "package "+ref.String(), call)
}

// GetMetadata describes a version, which may be api.Latest.
func (c *Client) GetMetadata(ctx context.Context, ref storeapi.Ref) (storeapi.Package, error) {
	call, err := packageCall(http.MethodGet, ref, "/metadata")
	if err != nil {
		return storeapi.Package{}, err
	}
	return fetch[storeapi.Package](ctx, c, call)
}

// UpdateMetadata changes what the patch names, and returns the result.
func (c *Client) UpdateMetadata(ctx context.Context, ref storeapi.Ref, patch storeapi.MetadataPatch) (storeapi.Package, error) {
	call, err := packageCall(http.MethodPatch, ref, "/metadata")
	if err != nil {
		return storeapi.Package{}, err
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return storeapi.Package{}, err
	}
	call.body = bytes.NewReader(body)
	return fetch[storeapi.Package](ctx, c, call)
}

// ListPackages returns the latest version of each package, sorted by name.
func (c *Client) ListPackages(ctx context.Context, namespace string) ([]storeapi.Package, error) {
	list, err := fetch[storeapi.List[storeapi.Package]](ctx, c, call{method: http.MethodGet, namespace: namespace, path: "packages"})
	return list.Items, err
}

// ListVersions returns a package's versions, the latest first. One that has none is not found.
func (c *Client) ListVersions(ctx context.Context, namespace, name string) ([]storeapi.Package, error) {
	if err := storeapi.CheckName(name); err != nil {
		return nil, classify(err)
	}
	listing := call{method: http.MethodGet, namespace: namespace, path: "packages/" + name}
	list, err := fetch[storeapi.List[storeapi.Package]](ctx, c, listing)
	return list.Items, err
}

// DeletePackage removes one version, which must be named.
func (c *Client) DeletePackage(ctx context.Context, ref storeapi.Ref) error {
	call, err := packageCall(http.MethodDelete, ref, "")
	if err != nil {
		return err
	}
	return c.remove(ctx, call)
}
