package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// Upload describes a new version.
type Upload struct {
	storeapi.Metadata

	// Format is storeapi.FormatFile if it is empty.
	Format storeapi.Format
	// Size is unknown unless it is positive. A known one lets a refusal come early.
	Size int64
}

func packageCall(method string, ref storeapi.Ref, suffix string) call {
	call := callIn(method, ref.Namespace, "packages/"+ref.Name+"/"+ref.Version+suffix)
	call.invalid = ref.Check()
	return call
}

// PutPackage publishes a version. If it exists with the same content and format, it is returned unchanged.
func (c *Client) PutPackage(ctx context.Context, ref storeapi.Ref, content io.Reader, upload Upload) (storeapi.Package, error) {
	call := packageCall(http.MethodPut, ref, "")
	call.invalid = cmp.Or(call.invalid, upload.Check())
	call.query = url.Values{"format": {string(upload.Format)}, "description": {upload.Description}, "contact": {upload.Contact}}
	for name, value := range upload.Properties {
		call.query.Add("property", name+"="+value)
	}
	return put[storeapi.Package](ctx, c, call, content, upload.Size)
}

// GetPackage opens a version's content. The version may be storeapi.Latest.
func (c *Client) GetPackage(ctx context.Context, ref storeapi.Ref) (*Download, error) {
	return c.get(ctx, "package "+ref.String(), packageCall(http.MethodGet, ref, ""))
}

// GetMetadata describes a version, which may be storeapi.Latest.
func (c *Client) GetMetadata(ctx context.Context, ref storeapi.Ref) (storeapi.Package, error) {
	return fetch[storeapi.Package](ctx, c, packageCall(http.MethodGet, ref, "/metadata"))
}

// UpdateMetadata changes what the patch names, and returns the result.
func (c *Client) UpdateMetadata(ctx context.Context, ref storeapi.Ref, patch storeapi.MetadataPatch) (storeapi.Package, error) {
	body, _ := json.Marshal(patch) // strings always encode
	call := packageCall(http.MethodPatch, ref, "/metadata")
	call.body = bytes.NewReader(body)
	return fetch[storeapi.Package](ctx, c, call)
}

// ListPackages returns the latest version of each package, sorted by name.
func (c *Client) ListPackages(ctx context.Context, namespace string) ([]storeapi.Package, error) {
	return list[storeapi.Package](ctx, c, callIn(http.MethodGet, namespace, "packages"))
}

// ListVersions returns a package's versions, the latest first. One that has none is not found.
func (c *Client) ListVersions(ctx context.Context, namespace, name string) ([]storeapi.Package, error) {
	call := callIn(http.MethodGet, namespace, "packages/"+name)
	call.invalid = cmp.Or(storeapi.CheckName(name), call.invalid)
	return list[storeapi.Package](ctx, c, call)
}

// DeletePackage removes one version, which must be named.
func (c *Client) DeletePackage(ctx context.Context, ref storeapi.Ref) error {
	return c.do(ctx, packageCall(http.MethodDelete, ref, ""))
}

// Logout ends the login whose token the client has.
func (c *Client) Logout(ctx context.Context) error {
	return c.do(ctx, call{method: http.MethodDelete, path: "/v1/login"})
}

// Keys travel in the query, because proxies clean and re-encode paths.
func artifactCall(method, namespace, key string) call {
	call := callIn(method, namespace, "artifact")
	call.query = url.Values{"key": {key}}
	return call
}

// Marking returns a client that gives the artifacts it stores a storeapi.Mark.
func (c *Client) Marking(mark string) *Client {
	marking := *c
	marking.mark = mark
	return &marking
}

// Granted returns a client that reads what a signed storeapi.Grant names.
func (c *Client) Granted(grant string) *Client {
	granted := *c
	granted.grant = grant
	return &granted
}

// PutArtifact stores what r holds under a key, in place of what was there. A size
// that is not positive means unknown; a known one lets a refusal come early.
func (c *Client) PutArtifact(ctx context.Context, namespace, key string, r io.Reader, size int64) (storeapi.Artifact, error) {
	return put[storeapi.Artifact](ctx, c, artifactCall(http.MethodPut, namespace, key), r, size)
}

// GetArtifact opens the artifact at exactly that key.
func (c *Client) GetArtifact(ctx context.Context, namespace, key string) (*Download, error) {
	return c.get(ctx, fmt.Sprintf("artifact %q", key), artifactCall(http.MethodGet, namespace, key))
}

// ListArtifacts returns, sorted by key, all that is below a prefix. That is a
// directory, with or without its last slash; the empty one holds everything.
func (c *Client) ListArtifacts(ctx context.Context, namespace, prefix string) ([]storeapi.Artifact, error) {
	call := callIn(http.MethodGet, namespace, "artifacts")
	call.query = url.Values{"prefix": {prefix}}
	return list[storeapi.Artifact](ctx, c, call)
}
